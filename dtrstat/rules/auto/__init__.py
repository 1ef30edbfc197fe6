"""The `auto` rule class."""
