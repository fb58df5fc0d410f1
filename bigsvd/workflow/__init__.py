"""Pipelines: their files, their runs and their published results."""
