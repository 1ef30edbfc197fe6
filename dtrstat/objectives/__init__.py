"""Surrogates, the surrogate value, least squares and margin losses."""
