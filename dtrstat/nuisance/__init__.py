"""Imputation, and the models of treatment, dropout and outcome."""
