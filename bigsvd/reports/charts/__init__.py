"""Each function draws one figure from numbers that are already in hand."""
