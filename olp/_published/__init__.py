"""OLP and OAM, to the letter."""
