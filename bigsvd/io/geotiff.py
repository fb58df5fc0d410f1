"""What GDAL notes about the bands of a TIFF: nodata, masks, scales, offsets and names."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree

import numpy as np

from bigsvd.blocks.flattened import Box, Stored
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array
from bigsvd.io.paths import DataPath

_GEO_KEYS, _METADATA, _NODATA = 34735, 42112, 42113
_COLOURED, _ALPHAS = (2, 6), (1, 2)
"""The codes of RGB and YCbCr pixels, and of extra bands that hold opacity."""


class Bands(Stored):
    """The values of a TIFF's bands. Gaps are masked first, and the rest is then scaled."""

    def __init__(self, stored: Stored, page: Any, place: DataPath, mask: Stored | None) -> None:
        """``stored`` has the bands along its last dimension, unless ``page`` has only one."""
        self.stored, self.mask, self.name = stored, mask, place.name
        self.shape, self.chunk_edges, self.count = (
            stored.shape,
            stored.chunk_edges,
            page.samplesperpixel,
        )
        notes = _notes(page, place)

        def numbers(key: str, default: float) -> Array:
            return np.array([float(band.get(key, default)) for band in notes])

        self.scale, self.offset = numbers("scale", 1), numbers("offset", 0)
        self.nodata = numbers("nodatavalue", page.tags.valueof(_NODATA) or np.nan)
        self.scaled = bool((self.scale != 1).any() or self.offset.any())
        self.dtype = float_dtype(stored.dtype, place.name)
        self.stored_dtype = stored.dtype
        if stored.dtype.kind == "f":  # the marker is written in decimal, and may be rounded
            largest = float(np.finfo(stored.dtype).max)
            extreme = np.isclose(abs(self.nodata), largest, rtol=1e-5)
            self.nodata[extreme] = np.copysign(largest, self.nodata[extreme])
            with np.errstate(over="ignore"):
                self.nodata = self.nodata.astype(stored.dtype)
        has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS
        # As in GDAL, opacity is the mask only where nothing else marks the gaps.
        marked = bool(mask or not np.isnan(self.nodata).all())
        self.transparent = has_alpha and is_geotiff(page) and self.count in (2, 4) and not marked
        self.needed = marked or self.scaled or self.transparent
        """Whether the values differ from the stored ones at all."""
        letters = ("RGB" if page.photometric in _COLOURED else "L") + "A" * has_alpha
        self.names: list[Any] = [band.get("description") for band in notes]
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


def is_geotiff(page: Any) -> bool:
    return any(code in page.tags for code in (_GEO_KEYS, _METADATA, _NODATA))


def _notes(page: Any, place: DataPath) -> list[dict[str, str]]:
    """Each band's notes, from GDAL's tag and from the ``.aux.xml`` file that overrules it."""
    notes: list[dict[str, str]] = [{} for _ in range(page.samplesperpixel)]
    for item in ElementTree.fromstring(page.tags.valueof(_METADATA) or "<none/>"):
        if {"sample", "role"} <= set(item.attrib) and item.text:
            notes[int(item.attrib["sample"])][item.attrib["role"]] = item.text
    beside = place.sibling(f"{place.fs_path.rpartition('/')[2]}.aux.xml")
    if place.local and beside.exists():
        for band in ElementTree.fromstring(beside.read()).iter("PAMRasterBand"):
            notes[int(band.attrib["band"]) - 1] |= {x.tag.lower(): x.text for x in band if x.text}
    return notes
