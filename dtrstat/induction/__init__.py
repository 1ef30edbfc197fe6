"""Steps with their fitted nuisance models, and backward induction over them."""
