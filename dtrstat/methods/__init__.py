"""Ways to learn a regime, one a file."""
