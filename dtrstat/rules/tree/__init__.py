"""The `tree` rule class."""
