"""Keeps a pipeline's results as generations: locks, stores, publishes and prunes them."""
