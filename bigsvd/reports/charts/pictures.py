"""Shows a picture beside the version that a decomposition rebuilds."""

from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.output import gathered
from bigsvd.matrix import Matrix
from bigsvd.reports.charts.canvas import data_url, new_chart, styled

SIDE = 1024
"""A larger picture is thinned to at most this many pixels along each side."""


def is_picture(data: Labelled) -> bool:
    """Return whether ``data`` has the axes with which a picture file is read."""
    grid = data.columns.grid
    return grid is not None and grid.dims in (("x",), ("x", "channel")) and not data.rows.labelled


def original_and_rebuilt(model: Decomposition, x: Matrix, budget: Budget) -> tuple[Array, Array]:
    """Return the picture and its reconstruction as RGB from 0 to 1, shape (height, width, 3)."""
    original, rebuilt = _pixels(x.data, budget), _pixels(model.reconstruct(x).data, budget)
    peak = np.nanmax(original)
    white = next((level for level in (1, 255) if peak <= level), peak)
    return (original / white).clip(0, 1), (rebuilt / white).clip(0, 1)


@styled
def picture(model: Decomposition, x: Matrix, budget: Budget) -> Figure:
    if x.data.columns.grid and not is_picture(x.data):
        raise InputError(f"{x.data.name} is a grid, not a picture; plot its loadings instead")
    pair = original_and_rebuilt(model, x, budget)
    height, width, _ = pair[0].shape
    figure, sides = new_chart(0.4 + 4.5 * min(height / width, 2), 9.2, ncols=2)
    for axes, pixels, title in zip(sides, pair, ("original", f"rank {model.rank}"), strict=True):
        axes.imshow(pixels)
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def photograph(pixels: Array) -> str:
    """Return the pixels as a JPEG data URL, at a quality whose own losses do not show."""
    buffer = BytesIO()
    imsave(buffer, pixels, format="jpeg", pil_kwargs={"quality": 93})
    return data_url("image/jpeg", buffer.getvalue())


def _pixels(data: Labelled, budget: Budget) -> Array:
    height, grid = data.rows.size, data.columns.grid
    width = grid.shape[0] if grid else data.columns.size
    step = -(-max(height, width) // SIDE)
    cells = np.arange(data.columns.size).reshape(width, -1)[::step]
    thinned = Selected(data.source, range(0, height, step), cells.ravel())
    pixels = np.nan_to_num(gathered(thinned, data.name, budget)).reshape(-1, *cells.shape)
    return pixels[..., [0, 1, 2] if cells.shape[1] >= 3 else [0, 0, 0]]
