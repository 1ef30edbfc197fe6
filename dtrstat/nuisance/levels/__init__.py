"""Random effects for the levels of large factors, which are never expanded into indicators."""
