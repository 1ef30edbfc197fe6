"""Budgets and limits on a mean, and the regime that is optimal under them."""
