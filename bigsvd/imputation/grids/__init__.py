"""Fills series of maps, and other wide matrices, from neighbouring cells and neighbouring days."""
