"""Runs pipeline files and publishes their results. ``runner.py`` is the way in."""
