"""Measures the observed cells, finds the wild ones, and standardises the rest for a model.

``profile`` takes the statistics, from which ``measuring`` decides the ``Units``.
"""
