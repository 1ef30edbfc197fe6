"""The objects that users hold; they delegate, and estimate nothing."""
