"""The `boundary` rule class."""
