"""Models as zarr groups: arrays that plain xarray opens, and the rest as attributes."""

VERSION = 1
COLUMN = ("column",)
