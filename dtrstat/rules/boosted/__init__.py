"""The `boosted` rule class."""
