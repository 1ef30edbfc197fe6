"""Checks that refuse data from which a fit would be wrong."""
