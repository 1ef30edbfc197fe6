"""Numerical routines that know nothing of regimes."""
