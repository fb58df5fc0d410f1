"""Lets any model of numbers use a table's categories, and fill them.

``survey`` finds the categories among the labels, and ``indicators`` appends them to the matrix as
columns of 0 and 1. ``category`` turns the model's expected values back into levels, and ``views``
gives the result in the user's own columns. ``wrappers/categories.py`` runs these steps.
"""
