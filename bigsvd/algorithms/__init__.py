"""Kernels, and the drivers that sweep them over a source."""
