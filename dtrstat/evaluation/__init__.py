"""Cross-fitted values, the bootstrap and external validation."""
