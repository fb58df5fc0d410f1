"""Chooses a row model on hidden cells of a sample, and fits it. Start at ``train``."""
