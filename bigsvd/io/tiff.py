"""Reads TIFF and GeoTIFF files in place through tifffile, a strip or a tile at a time.

The dimensions are any pages, then ``y`` and ``x``, then ``channel`` if there are several bands.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bigsvd.blocks.flattened import Box, Stored, chunk_pieces, edges_of_chunks
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, length
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.faults import library
from bigsvd.io.limits import check_shape, chunk_counts
from bigsvd.io.pictures import labelled_picture, read_picture
from bigsvd.io.scratch import require_room
from bigsvd.io.stamps import FileStamp
from bigsvd.io.variables import choose_variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_STRIP_BYTES = 1_000_000
_PAGE_BYTES = 3_000
"""The memory that tifffile takes to describe one page."""
_ORIENTATION, _GEO_KEYS, _METADATA, _NODATA = 274, 34735, 42112, 42113  # tags
_GREY, _RGB, _YCBCR = 1, 2, 6  # photometric interpretations
_ALPHAS = (1, 2)  # kinds of extra band that hold opacity
_LERC = 34887  # a compression


class TiffArray(Stored):
    """The stored pixels of ``series``, images of one shape. A segment is a strip or a tile."""

    def __init__(self, path: DataPath, series: Sequence[Any]) -> None:
        page, self.path = series[0].keyframe, path
        self.file_stamp, self.page_offset = FileStamp.of(path.name, path), page.offset
        # Bands are stored either as separate planes, or as samples within each pixel.
        planes, depth, height, width, samples = page.shaped
        self.pages, self.dtype = _page_shape(series), page.dtype
        self.banded = planes * samples > 1
        self.shape = (*self.pages, height, width, *([planes * samples] if self.banded else []))
        check_shape(path.name, self.shape, path.size())
        if depth > 1 or any(x is None or x.parent is not page.parent for s in series for x in s):
            raise InputError(
                f"{path.name} is a volume, or has pages that are absent or in other files; "
                "save it as one file of plain pages"
            )
        # Uncompressed pixels can be cut into strips anywhere, however the file has cut them.
        self.contiguous = len(series) == 1 and series[0].dataoffset is not None
        self.file_dtype = self.dtype.newbyteorder(page.parent.byteorder)
        row_bytes = width * samples * self.dtype.itemsize
        segment = (page.tilelength or page.rowsperstrip, page.tilewidth or width)
        if self.contiguous:
            segment = (min(max(_STRIP_BYTES // row_bytes, 1), height), width)
        self.chunks = (*[1] * len(self.pages), *segment, *([samples] if self.banded else []))
        counts = chunk_counts((height, width), segment)
        check_shape(path.name, self.shape, path.size(), prod((*self.pages, planes, *counts)))
        self.chunk_edges = edges_of_chunks(self.shape, self.chunks)
        if self.contiguous:
            tops = np.arange(0, height, segment[0])
            # The planes of all pages lie end to end, so count each strip's first row across them.
            starts = np.add.outer(np.arange(prod(self.pages) * planes) * height, tops).ravel()
            sizes = np.diff(starts, append=prod(self.pages) * planes * height) * row_bytes
            offsets = series[0].dataoffset + starts * row_bytes
        else:
            offsets = np.array([x.dataoffsets for s in series for x in s])
            sizes = np.array([x.databytecounts for s in series for x in s])
        if (offsets + sizes).max() > path.size():
            raise InputError(f"{path.name} is cut short: it is too small for its pixels")
        # The offset and the size of each segment, shape (*pages, planes, down, across, 2).
        self.segments = np.stack([offsets, sizes], -1).reshape(*self.pages, planes, *counts, 2)
        self.jpeg_tables = [] if self.contiguous else [x.jpegtables for s in series for x in s]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_page"}

    @cached_property
    def _page(self) -> Any:
        """The page that decodes segments. It is parsed once, since it lists every segment."""
        tifffile = library("tifffile", "pictures")
        with self.path.open() as file, tifffile.TiffFile(file) as tiff:
            tiff.filehandle.seek(self.page_offset)
            page = tifffile.TiffPage(tiff, 0)
            _ = page.decode  # tifffile builds this on first use, and may need the file for that
        return page

    def read(self, box: Box) -> Array:
        out = np.empty([length(span) for span in box], self.dtype)
        with self.file_stamp.reading(), self.path.open() as file:
            page = self._page
            for index, inside, target in chunk_pieces(box, self.chunks):
                pixels = self._segment(file, page, index if self.banded else (*index, 0))
                out[target] = page.nodata if pixels is None else pixels[inside[len(self.pages) :]]
        return out

    def footprint(self, box: Box) -> int:
        return self.nbytes(box) + 4 * prod(self.chunks) * self.dtype.itemsize

    def _segment(self, file: Any, page: Any, index: tuple[int, ...]) -> Array | None:
        """Return the pixels of one segment, or None where a sparse file leaves it out."""
        *pages, down, across, plane = index
        offset, size = self.segments[(*pages, plane, down, across)].tolist()
        if not size:
            return None
        file.seek(offset)
        content = file.read(size)
        if self.contiguous:
            pixels = np.frombuffer(content, self.file_dtype).reshape(-1, *page.shaped[3:])
        else:
            position = np.ravel_multi_index((plane, down, across), self.segments.shape[-4:-1])
            tables = self.jpeg_tables[np.ravel_multi_index(pages, self.pages) if pages else 0]
            decoded = page.decode(content, int(position), jpegtables=tables)[0]
            pixels = decoded[0]  # its shape is (depth, height, width, samples), and depth is 1
            if page.compression == _LERC and self.dtype.kind == "f":
                # LERC keeps its NaNs in a mask of its own, which tifffile leaves out.
                valid = library("imagecodecs", "pictures").lerc_decode(content, masks=True)[1]
                if valid is not None:
                    pixels = np.where(valid.reshape(*pixels.shape[:2], -1), pixels, np.nan)
        return pixels if self.banded else pixels[..., 0]


class Bands(Stored):
    """A TIFF's pixels as GDAL reads them: gaps masked, and each band then scaled and offset."""

    def __init__(self, stored: Stored, page: Any, path: DataPath, mask: Stored | None) -> None:
        """``stored`` has the bands along its last dimension, unless ``page`` has only one."""
        self.stored, self.mask, self.name = stored, mask, path.name
        self.shape, self.chunk_edges = stored.shape, stored.chunk_edges
        self.count = page.samplesperpixel
        metadata = _band_metadata(page, path)

        def numbers(key: str, default: float) -> Array:
            return np.array([float(band.get(key, default)) for band in metadata])

        self.scale, self.offset = numbers("scale", 1), numbers("offset", 0)
        self.nodata = numbers("nodatavalue", page.tags.valueof(_NODATA) or np.nan)
        self.scaled = bool((self.scale != 1).any() or self.offset.any())
        self.dtype, self.stored_dtype = float_dtype(stored.dtype, path.name), stored.dtype
        if stored.dtype.kind == "f":  # the marker is written in decimal, and may be rounded
            largest = float(np.finfo(stored.dtype).max)
            extreme = np.isclose(abs(self.nodata), largest, rtol=1e-5)
            self.nodata[extreme] = np.copysign(largest, self.nodata[extreme])
            with np.errstate(over="ignore"):
                self.nodata = self.nodata.astype(stored.dtype)
        has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS
        # As in GDAL, opacity is the mask only where nothing else marks the gaps.
        marked = bool(mask or not np.isnan(self.nodata).all())
        self.transparent = has_alpha and _is_geotiff(page) and self.count in (2, 4) and not marked
        self.needed = marked or self.scaled or self.transparent
        """Whether the values differ from the stored ones at all."""
        colours = "RGB" if page.photometric in (_RGB, _YCBCR) else "L"
        letters = colours + "A" if has_alpha else colours
        self.names: list[Any] = [band.get("description") for band in metadata]
        if not all(self.names) or len(set(self.names)) < self.count:
            self.names = list(letters if len(letters) == self.count else range(1, self.count + 1))

    def read(self, box: Box) -> Array:
        pixels, bands = (box[:-1], box[-1]) if self.count > 1 else (box, slice(0, 1))
        raw = self.stored.read(box)
        gaps = raw == self.nodata[bands]
        if self.mask:
            hidden = self.mask.read(box[: len(self.mask.shape)]) == 0
            gaps |= hidden[..., None] if hidden.ndim < gaps.ndim else hidden
        if self.transparent:
            hidden = self.stored.read((*pixels, slice(self.count - 1, self.count))) == 0
            gaps |= hidden & (np.arange(self.count)[bands] < self.count - 1)
        raw[gaps] = 0  # a marker need not fit a float
        values = as_floats(raw, self.dtype, self.name)
        if self.scaled:
            values *= self.scale[bands]
            values += self.offset[bands]
        values[gaps] = np.nan
        return values

    def footprint(self, box: Box) -> int:
        masking = self.mask.footprint(box[: len(self.mask.shape)]) if self.mask else 0
        return self.stored.footprint(box) + 2 * self.nbytes(box) + masking


def read_tiff(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with path.open() as file, library("tifffile", "pictures").TiffFile(file) as tiff:
        require_room(len(tiff.pages) * _PAGE_BYTES, f"the list of pages of {path.name}", budget)
        _check_whole(tiff, path.name)
        series = _chosen(tiff, options.variable, path.name)
        page = series[0].keyframe
        if len(tiff.pages) == 1 and _needs_rendering(page):
            return read_picture(path, options, budget)
        array = TiffArray(path, series)
        bands = Bands(array, page, path, None if array.pages else _mask(tiff, array))
    pages = ["page"] if len(array.pages) == 1 else [f"page_{n}" for n in range(len(array.pages))]
    return labelled_picture(
        bands if bands.needed else array, pages, bands.names, options, path.name
    )


def _mask(tiff: Any, array: TiffArray) -> TiffArray | None:
    """Return the image that is zero where ``array`` has gaps, from its file or a ``.msk`` file."""
    path = array.path
    if masks := [x for x in tiff.series if x.keyframe.is_mask and x.shape == array.shape[:2]]:
        return TiffArray(path, masks[:1])
    beside = replace(path, fs_path=f"{path.fs_path}.msk", name=f"{path.name}.msk")
    if not path.local or not beside.exists():
        return None
    with library("tifffile", "pictures").TiffFile(beside.fs_path) as other:
        return TiffArray(beside, other.series[:1])


def _chosen(tiff: Any, variable: str | None, name: str) -> list[Any]:
    """Return the series to read: all if they are alike, else one. Skip masks and previews."""
    found = [x for x in tiff.series if not (x.keyframe.is_mask or x.keyframe.is_reduced)]
    found = found or tiff.series[:1]
    if not variable and len({(x.shape, x.keyframe.hash) for x in found}) == 1:
        return list(found)
    names = [f"image_{number}" for number in range(len(found))]
    return [found[names.index(choose_variable(variable, names, name))]]


def _page_shape(series: Sequence[Any]) -> tuple[int, ...]:
    """Return the sizes of the dimensions that pages lie along, such as time; none for one page."""
    shape = series[0].shape
    count = prod(shape) // series[0].keyframe.size
    sizes = list(accumulate(shape, mul))  # the leading dimensions multiply to the count of pages
    inner = shape[: sizes.index(count) + 1] if count in sizes else (count,)
    return tuple(size for size in (len(series), *inner) if size > 1)


def _check_whole(tiff: Any, name: str) -> None:
    """Refuse a file that ends too soon, of which tifffile would give the pages it can find."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    # The last page links to no other, except in ScanImage's files, where tifffile stops early.
    broken = any(tiff.filehandle.read(tiff.tiff.offsetsize)) and not tiff.is_scanimage
    stacked = tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > 1
    # Of an ImageJ stack that is cut short, tifffile gives the first page alone.
    if broken or (stacked and tiff.series[0].ndim == 2):
        raise InputError(f"{name} is cut short: some of its pages are absent")


def _needs_rendering(page: Any) -> bool:
    """Tell whether a picture's stored values are not what is shown, as with a palette."""
    plain = page.photometric in (_GREY, _RGB) and page.bitspersample > 1
    upright = page.tags.valueof(_ORIENTATION, 1) == 1
    deep = page.bitspersample > 8 and page.samplesperpixel > 1  # Pillow would narrow it
    return not (plain and upright) and not deep and not _is_geotiff(page)


def _is_geotiff(page: Any) -> bool:
    return any(code in page.tags for code in (_GEO_KEYS, _METADATA, _NODATA))


def _band_metadata(page: Any, path: DataPath) -> list[dict[str, str]]:
    """Return each band's entries in GDAL's tag, and in the ``.aux.xml`` file that overrules it."""
    metadata: list[dict[str, str]] = [{} for _ in range(page.samplesperpixel)]
    for item in ElementTree.fromstring(page.tags.valueof(_METADATA) or "<none/>"):
        if {"sample", "role"} <= set(item.attrib) and item.text:
            metadata[int(item.attrib["sample"])][item.attrib["role"]] = item.text
    beside = path.sibling(f"{path.fs_path.rpartition('/')[2]}.aux.xml")
    if path.local and beside.exists():
        for band in ElementTree.fromstring(beside.read()).iter("PAMRasterBand"):
            entries = {x.tag.lower(): x.text for x in band if x.text}
            metadata[int(band.attrib["band"]) - 1] |= entries
    return metadata
