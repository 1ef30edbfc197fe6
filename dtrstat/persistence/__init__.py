"""Saved files: an explicit schema, one codec, and migrations."""
