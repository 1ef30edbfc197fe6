"""Pseudo-outcomes and doubly robust scores, as functions of plain arrays."""
