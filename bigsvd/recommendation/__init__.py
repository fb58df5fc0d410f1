"""Predictions and rankings from a matrix of ratings."""
