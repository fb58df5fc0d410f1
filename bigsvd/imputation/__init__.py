"""Fills the gaps of a matrix with one of several interchangeable models, chosen on hidden cells.

Start at ``fitting`` for the steps of an imputation, at ``wrappers`` for what tables, dates and
grids add to those, or at ``model`` to add a model. A gap is NaN in a dense block, and an absent
entry in a sparse one.
"""
