"""Measurements of regret, coverage and speed."""
