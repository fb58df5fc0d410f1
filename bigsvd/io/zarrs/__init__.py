"""Reads any zarr store, and writes matrices, models and compressed matrices as zarr stores."""
