"""The `neural` rule class."""
