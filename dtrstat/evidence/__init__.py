"""Whether tailoring helps, for whom, and what else a regime changes."""
