"""The results of a regime that has a dose stage."""
