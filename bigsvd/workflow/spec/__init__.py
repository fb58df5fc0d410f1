"""Reads and checks a pipeline file."""
