"""Turns the user's rows into equal steps of time for an ordered model, and its results back.

Start at ``arranging``. It finds each row's time (``dates``) and series (``series``), measures the
step (``clock``), gives each row a step (``placing``), and builds lazy ``views`` in both directions.
"""
