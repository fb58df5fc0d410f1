"""Reads pictures through Pillow, and writes PNG. Rows are y, and columns x, or x and channel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from bigsvd.blocks.flattened import InMemory, Stored
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.io.faults import library
from bigsvd.io.grids import unfolded_shape
from bigsvd.io.output import densified, drain
from bigsvd.io.scratch import require_room
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

Pixels = tuple[Array, Sequence[str]]
"""An array of shape (y, x) or (y, x, channel), and the names of its channels."""
_KEPT_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_BRIGHTEST = 255
_ORIENTATION = 274
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
"""The axes that each EXIF orientation reverses, after those from 5 on have swapped the two."""


def read_picture(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    pillow = library("PIL.Image", "pictures")
    with path.open() as file, pillow.open(file) as picture:
        if (frames := getattr(picture, "n_frames", 1)) > 1 and picture.format != "MPO":
            raise InputError(f"{path.name} holds {frames} pictures; save each as a file of its own")
        require_room(picture.width * picture.height * 12, path.name, budget)
        cells, bands = _deep_pixels(picture, file, path.name, budget) or _pixels(picture)
    return labelled_picture(InMemory(cells), (), bands, options, path.name)


def labelled_picture(
    array: Stored, pages: Sequence[str], bands: Sequence[Any], options: ReadOptions, name: str
) -> Labelled:
    """Return pixels (*pages, y, x) or (*pages, y, x, channel) as a matrix that keeps its grids.

    ``pages`` names the leading dimensions, and ``bands`` the channels.
    """
    shape = array.shape
    dims = (*pages, "y", "x", "channel")[: len(shape)]
    coords = {"channel": Coordinate(("channel",), np.array(bands))} if "channel" in dims else {}
    data = as_labelled(Variable(array, dims, coords=coords), options, name)
    if options.rows:
        return data
    rows = Axis(shape[0], grid=Grid(dims[:1], shape[:1]))
    columns = data.columns if dims[2:] else Axis(shape[1], grid=Grid(dims[1:], shape[1:]))
    return replace(data, rows=rows, columns=columns)


def _pixels(picture: Any) -> Pixels:
    """Return the pixels as they are shown: upright, and with a palette's colours."""
    upright = library("PIL.ImageOps", "pictures").exif_transpose(picture)
    if upright.mode not in _KEPT_MODES:
        colour = "RGBA" if upright.has_transparency_data else "RGB"
        upright = upright.convert("L" if upright.mode == "1" else colour)
    return np.asarray(upright), upright.getbands()


def _deep_pixels(picture: Any, file: IO[bytes], name: str, budget: Budget) -> Pixels | None:
    """Return the pixels if they have more than 8 bits, which Pillow would narrow or rescale."""
    codec, _, offset, details = picture.tile[0] if picture.tile else ("", (), 0, "")
    shape = (picture.height, picture.width, len(picture.getbands()))
    if picture.format == "PNG" and details in ("RGB;16B", "RGBA;16B", "LA;16B"):
        bands = details.partition(";")[0]
        require_room(24 * picture.width * picture.height, name, budget)
        file.seek(0)
        cells = library("imagecodecs", "pictures").png_decode(file.read())[..., : len(bands)]
        turn = picture.getexif().get(_ORIENTATION, 1)
        cells = cells.swapaxes(0, 1) if turn > 4 else cells
        return np.flip(cells, _FLIPS.get(turn, ())), list(bands)
    if codec in ("ppm", "ppm_plain") and isinstance(details, tuple) and details[-1] > _BRIGHTEST:
        file.seek(offset)
        raw = file.read()
        cells = np.frombuffer(raw, ">u2") if codec == "ppm" else np.fromstring(raw, "u2", sep=" ")
        return cells.reshape(shape if shape[2] > 1 else shape[:2]), picture.getbands()
    return None


def write_png(data: Labelled, path: Path, budget: Budget) -> None:
    """Write the cells rounded and clipped to 0-255, with gaps black.

    A grey picture is 16-bit if its cells are far brighter than rebuilding an 8-bit one leaves them.
    """
    pillow, source = library("PIL.Image", "pictures"), densified(data.source)
    shape = unfolded_shape(data.rows, data.columns)
    if len(shape) > 3 or (len(shape) == 3 and shape[2] > 4):
        raise InputError(f"{data.name} has the shape {shape}, which is no picture's")
    require_room(8 * source.shape[0] * source.shape[1], f"a PNG of {data.name}", budget)
    cells = np.empty(source.shape, np.uint16)

    def store(rows: slice, block: Array) -> None:
        cells[rows] = np.rint(np.clip(np.nan_to_num(block.astype(np.float32)), 0, 2**16 - 1))

    drain(by_rows(source, budget, copies=3), store, budget, f"writing {data.name}", copies=3)
    pixels = cells.reshape(shape[:2] if shape[2:] == (1,) else shape)
    if pixels.ndim == 3 or pixels.max(initial=0) <= 2 * _BRIGHTEST:
        pixels = pixels.clip(0, _BRIGHTEST).astype(np.uint8)
    pillow.fromarray(pixels).save(path, "PNG")
