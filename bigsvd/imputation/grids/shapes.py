"""Tells, from the labels alone, whether a matrix holds maps."""

from bigsvd.blocks.labels import Labelled

SMALLEST_MAP = 200
"""Fewer cells than this are served as well by a model that relates each of them to every other."""
_SPATIAL = ("lat", "latitude", "rlat", "y", "lon", "longitude", "rlon", "x")


def holds_maps(data: Labelled) -> bool:
    """Say whether each row is a map, or all the rows together are the lines of one."""
    rows, columns = data.rows.grid, data.columns.grid
    if columns is None or data.source.layout.sparse:
        return False
    dims = (*rows.dims, *columns.dims[:1]) if rows else ()
    if len(dims) == 2 and all(dim.lower() in _SPATIAL for dim in dims):
        return True
    return sum(size > 1 for size in columns.shape) > 1 and data.columns.size > SMALLEST_MAP
