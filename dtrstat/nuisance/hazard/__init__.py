"""Hazard models of censoring and of events, for survival outcomes."""
