"""Predicts single cells of a matrix of ratings, and ranks each row's unrated columns."""
