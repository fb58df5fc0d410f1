"""Constants of a saved model, which is a zarr group that plain xarray can open."""

VERSION = 1
"""The version of the stored form. A model of a later version is refused."""
COLUMN = ("column",)
"""The dimensions of an array with one value for each column of the input."""
