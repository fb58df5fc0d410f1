"""Predicts single ratings, ranks each user's unseen items, and finds similar items."""
