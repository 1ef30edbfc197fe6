"""Errors, array types, linear algebra, files and parallel work."""
