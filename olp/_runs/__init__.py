"""Training and scoring on files, apart from the command's arguments and printing."""
