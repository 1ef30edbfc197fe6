"""Stages whose treatment is a continuous dose: their models, rules and held-out values."""
