"""Training and scoring on files: what the command does, as Python can call it."""
