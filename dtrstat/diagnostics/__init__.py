"""Balance, positivity, weights and convergence, with findings about them."""
