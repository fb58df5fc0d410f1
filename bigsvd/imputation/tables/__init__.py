"""Fits or applies an imputer to a table: its numbers, its categories, and the gaps it keeps."""
