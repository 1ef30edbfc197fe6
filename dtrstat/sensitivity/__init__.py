"""Bounds on values and gains under the marginal sensitivity model."""
