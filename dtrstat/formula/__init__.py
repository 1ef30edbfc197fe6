"""Formulas and conditions, from text to design matrices."""
