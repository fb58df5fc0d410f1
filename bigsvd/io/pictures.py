"""Pictures, through Pillow. A colour picture has a grid of x and channel as its columns."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from bigsvd.blocks.folded import InMemory
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.io.faults import library
from bigsvd.io.grids import unfolded_shape
from bigsvd.io.output import densified, drain, in_rows
from bigsvd.io.places import Place
from bigsvd.io.scratch import require_room
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

_KEPT_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_BRIGHTEST = 255


def read_picture(place: Place, options: ReadOptions) -> Labelled:
    pillow = library("PIL.Image", "pictures")
    with place.open() as file, pillow.open(file) as picture:
        if (frames := getattr(picture, "n_frames", 1)) > 1 and picture.format != "MPO":
            raise InputError(
                f"{place.name} holds {frames} pictures; save each as a file of its own"
            )
        require_room(picture.width * picture.height * 12, place.name)
        upright = library("PIL.ImageOps", "pictures").exif_transpose(picture)
        if upright.mode not in _KEPT_MODES:
            colour = "RGBA" if upright.has_transparency_data else "RGB"
            upright = upright.convert("L" if upright.mode == "1" else colour)
        cells, bands = np.asarray(upright), upright.getbands()
    coords = {"channel": Coordinate(("channel",), np.array(bands))} if cells.ndim == 3 else {}
    variable = Variable(InMemory(cells), ("y", "x", "channel")[: cells.ndim])
    data = as_labelled(variable, options, place.name, coords)
    if options.rows:
        return data
    rows = Axis(len(cells), grid=Grid(("y",), cells.shape[:1]))
    columns = data.columns if coords else Axis(cells.shape[1], grid=Grid(("x",), cells.shape[1:]))
    return replace(data, rows=rows, columns=columns)


def write_png(data: Labelled, path: Path) -> None:
    """Cells are rounded and clipped to 0-255, and gaps are black.

    A grey picture is 16-bit if its cells are far brighter than rebuilding an 8-bit one leaves them.
    """
    pillow, source = library("PIL.Image", "pictures"), densified(data.source)
    shape = unfolded_shape(data.rows, data.columns)
    if len(shape) > 3 or (len(shape) == 3 and shape[2] > 4):
        raise InputError(f"{data.name} has the shape {shape}, which is no picture's")
    require_room(8 * source.shape[0] * source.shape[1], f"a PNG of {data.name}")
    cells = np.empty(source.shape, np.uint16)

    def store(rows: slice, block: Array) -> None:
        cells[rows] = np.rint(np.clip(np.nan_to_num(block.astype(np.float32)), 0, 2**16 - 1))

    drain(in_rows(source), store, f"writing {data.name}", copies=3)
    pixels = cells.reshape(shape[:2] if shape[2:] == (1,) else shape)
    if pixels.ndim == 3 or pixels.max(initial=0) <= 2 * _BRIGHTEST:
        pixels = pixels.clip(0, _BRIGHTEST).astype(np.uint8)
    pillow.fromarray(pixels).save(path, "PNG")
