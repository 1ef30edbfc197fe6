"""Classes of decision functions, one a file."""
