"""The `kernel` rule class."""
