"""Fitted decompositions and imputers, and their stored form."""
