"""The search for regions of the history in which an arm has no support."""
