"""The analysis and the design of sequentially randomised trials."""
