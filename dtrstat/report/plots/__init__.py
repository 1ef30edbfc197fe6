"""Plots of plain tables; each takes `ax=None` and returns the axes."""
