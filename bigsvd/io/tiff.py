"""TIFF and GeoTIFF files, read in place through tifffile, a strip or a tile at a time.

The dimensions are any pages, then ``y`` and ``x``, then ``channel`` if there are several bands.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Box, Stored, chunk_pieces, edges_of_chunks
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, length
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.datasets import choose, no_such_variable
from bigsvd.io.faults import library
from bigsvd.io.geotiff import Bands, is_geotiff
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.paths import DataPath
from bigsvd.io.pictures import labelled_picture, read_picture
from bigsvd.io.scratch import require_room
from bigsvd.io.stamps import FileStamp
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions

_STRIP_BYTES = 1_000_000
_PAGE_BYTES = 3_000
"""The memory that tifffile takes to describe one page."""
_GREY, _RGB = 1, 2
_LERC, _ORIENTATION = 34887, 274


class TiffArray(Stored):
    """The images of ``series``, which have one shape. A segment is a strip or a tile."""

    def __init__(self, place: DataPath, series: Sequence[Any]) -> None:
        page, self.place = series[0].keyframe, place
        self.file_stamp, self.page_offset = FileStamp.of(place.name, place), page.offset
        planes, depth, height, width, samples = page.shaped
        self.pages, self.dtype = _page_shape(series), page.dtype
        self.banded = planes * samples > 1
        self.shape = (*self.pages, height, width, *[planes * samples] * self.banded)
        check_shape(place.name, self.shape, place.size())
        if depth > 1 or any(x is None or x.parent is not page.parent for s in series for x in s):
            raise InputError(
                f"{place.name} is a volume, or has pages that are absent or in other files; "
                "save it as one file of plain pages"
            )
        # Uncompressed pixels can be cut into strips anywhere, however the file has cut them.
        self.raw = len(series) == 1 and series[0].dataoffset is not None
        self.stored_dtype = self.dtype.newbyteorder(page.parent.byteorder)
        row_bytes = width * samples * self.dtype.itemsize
        segment = (page.tilelength or page.rowsperstrip, page.tilewidth or width)
        if self.raw:
            segment = (min(max(_STRIP_BYTES // row_bytes, 1), height), width)
        self.chunks = (*[1] * len(self.pages), *segment, *[samples] * self.banded)
        counts = chunk_counts((height, width), segment)
        check_shape(place.name, self.shape, place.size(), prod((*self.pages, planes, *counts)))
        self.chunk_edges = edges_of_chunks(self.shape, self.chunks)
        if self.raw:
            tops = np.arange(0, height, segment[0])
            rows = np.add.outer(np.arange(prod(self.pages) * planes) * height, tops).ravel()
            sizes = np.diff(rows, append=prod(self.pages) * planes * height) * row_bytes
            offsets = series[0].dataoffset + rows * row_bytes
        else:
            offsets = np.array([x.dataoffsets for s in series for x in s])
            sizes = np.array([x.databytecounts for s in series for x in s])
        if (offsets + sizes).max() > place.size():
            raise InputError(f"{place.name} is cut short: it is too small for its pixels")
        self.segments = np.stack([offsets, sizes], -1).reshape(*self.pages, planes, *counts, 2)
        self.jpeg_tables = [] if self.raw else [x.jpegtables for s in series for x in s]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_page"}

    @cached_property
    def _page(self) -> Any:
        """The page that decodes segments. It is parsed once, since it lists every segment."""
        tifffile = library("tifffile", "pictures")
        with self.place.open() as file, tifffile.TiffFile(file) as tiff:
            tiff.filehandle.seek(self.page_offset)
            page = tifffile.TiffPage(tiff, 0)
            _ = page.decode  # tifffile builds this on first use, and may need the file for that
        return page

    def read(self, box: Box) -> Array:
        out = np.empty([length(span) for span in box], self.dtype)
        with self.file_stamp.reading(), self.place.open() as file:
            page = self._page
            for index, inside, place in chunk_pieces(box, self.chunks):
                pixels = self._segment(file, page, index if self.banded else (*index, 0))
                out[place] = page.nodata if pixels is None else pixels[inside[len(self.pages) :]]
        return out

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 4 * prod(self.chunks) * self.dtype.itemsize

    def _segment(self, file: Any, page: Any, index: tuple[int, ...]) -> Array | None:
        """The pixels of one segment, or None where a sparse file leaves it out."""
        *number, down, across, plane = index
        offset, size = self.segments[(*number, plane, down, across)].tolist()
        if not size:
            return None
        file.seek(offset)
        content = file.read(size)
        if self.raw:
            pixels = np.frombuffer(content, self.stored_dtype).reshape(-1, *page.shaped[3:])
        else:
            position = np.ravel_multi_index((plane, down, across), self.segments.shape[-4:-1])
            tables = self.jpeg_tables[np.ravel_multi_index(number, self.pages) if number else 0]
            pixels = page.decode(content, int(position), jpegtables=tables)[0][0]
            if page.compression == _LERC and self.dtype.kind == "f":
                # LERC keeps its NaNs in a mask of its own, which tifffile leaves out.
                valid = library("imagecodecs", "pictures").lerc_decode(content, masks=True)[1]
                if valid is not None:
                    pixels = np.where(valid.reshape(*pixels.shape[:2], -1), pixels, np.nan)
        return pixels if self.banded else pixels[..., 0]


def read_tiff(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with place.open() as file, library("tifffile", "pictures").TiffFile(file) as tiff:
        require_room(len(tiff.pages) * _PAGE_BYTES, f"the list of pages of {place.name}", budget)
        _check_whole(tiff, place.name)
        series = _chosen(tiff, options.variable, place.name)
        page = series[0].keyframe
        if len(tiff.pages) == 1 and _needs_rendering(page):
            return read_picture(place, options, budget)
        array = TiffArray(place, series)
        bands = Bands(array, page, place, None if array.pages else _mask(tiff, array))
    dims = [f"page_{n}" for n in range(len(array.pages))] if array.pages[1:] else ["page"]
    dims = [*dims[: len(array.pages)], "y", "x", *["channel"] * array.banded]
    variable = Variable(bands if bands.needed else array, tuple(dims))
    return labelled_picture(variable, bands.names, options, place.name)


def _mask(tiff: Any, array: TiffArray) -> TiffArray | None:
    """The image that is zero where ``array`` has gaps, from the same file or a ``.msk`` file."""
    place = array.place
    if masks := [x for x in tiff.series if x.keyframe.is_mask and x.shape == array.shape[:2]]:
        return TiffArray(place, masks[:1])
    beside = replace(place, fs_path=f"{place.fs_path}.msk", name=f"{place.name}.msk")
    if not place.local or not beside.exists():
        return None
    with library("tifffile", "pictures").TiffFile(beside.fs_path) as other:
        return TiffArray(beside, other.series[:1])


def _chosen(tiff: Any, variable: str | None, name: str) -> list[Any]:
    """The series to read: all if they are alike, else one. Masks and previews are not data."""
    found = [x for x in tiff.series if not (x.keyframe.is_mask or x.keyframe.is_reduced)]
    found = found or tiff.series[:1]
    if not variable and len({(x.shape, x.keyframe.hash) for x in found}) == 1:
        return list(found)
    names = [f"image_{number}" for number in range(len(found))]
    if (variable := variable or choose(names, name)) not in names:
        raise no_such_variable(variable, names, name)
    return [found[names.index(variable)]]


def _page_shape(series: Sequence[Any]) -> tuple[int, ...]:
    """The dimensions along which the pages lie, such as time and depth; none for one page."""
    shape = series[0].shape
    count = prod(shape) // series[0].keyframe.size
    sizes = list(accumulate(shape, mul))
    inner = shape[: sizes.index(count) + 1] if count in sizes else (count,)
    return tuple(size for size in (len(series), *inner) if size > 1)


def _check_whole(tiff: Any, name: str) -> None:
    """tifffile gives the pages that it can find, without an error, if the file ends too soon."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    # The last page links to no other, except in ScanImage's files, where tifffile stops early.
    broken = any(tiff.filehandle.read(tiff.tiff.offsetsize)) and not tiff.is_scanimage
    stacked = tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > 1
    if broken or (stacked and tiff.series[0].ndim == 2):
        raise InputError(f"{name} is cut short: some of its pages are absent")


def _needs_rendering(page: Any) -> bool:
    """Whether this is a picture whose stored values are not what is shown, as with a palette."""
    plain = page.photometric in (_GREY, _RGB) and page.bitspersample > 1
    upright = page.tags.valueof(_ORIENTATION, 1) == 1
    deep = page.bitspersample > 8 and page.samplesperpixel > 1  # Pillow would narrow it
    return not (plain and upright) and not deep and not is_geotiff(page)
