"""Tells, from the labels alone, whether a matrix holds maps."""

from bigsvd.blocks.labels import Labelled

SMALLEST_MAP = 200
"""Fewer cells than this are served as well by a model that relates each of them to every other."""
_SPATIAL = ("lat", "latitude", "rlat", "y", "lon", "longitude", "rlon", "x")


def is_one_map(data: Labelled) -> bool:
    """Say whether the rows are the lines of a single map or picture."""
    rows, columns = data.rows.grid, data.columns.grid
    dims = (*rows.dims, *columns.dims[:1]) if rows and columns else ()
    return len(dims) == 2 and all(dim.lower() in _SPATIAL for dim in dims)


def holds_maps(data: Labelled) -> bool:
    """Say whether each row is a map, or all the rows together are one."""
    if (grid := data.columns.grid) is None or data.source.layout.sparse:
        return False
    in_each_row = sum(size > 1 for size in grid.shape) > 1 and data.columns.size > SMALLEST_MAP
    return in_each_row or is_one_map(data)
