"""The adaptive basis of the default nuisance models, and the search for it."""
