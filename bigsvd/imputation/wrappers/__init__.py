"""Turns the user's data into a plain matrix of equal steps for a model, and the result back.

Each wrapper has a function that fits and one that applies, and calls the next: ``tables``,
``categories``, ``adjusted``, ``series``, and last ``fit_imputer`` or ``apply_imputer``.
"""
