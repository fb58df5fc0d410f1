"""Decodes a zarr chunk straight into a block, and writes one straight from a block.

This spares the copies that zarr's own reading makes. ``benchmarks.formats`` compares the two.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import google_crc32c
import numcodecs
import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array
from bigsvd.io.raw import read_into
from bigsvd.paths import DataPath

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")
_UNTOUCHED = np.frombuffer(bytes.fromhex("9d3be1c754a86f02"), np.uint8)
"""Left at the end of a buffer, it shows a codec that filled only part of it."""


@dataclass(frozen=True)
class SimpleCodecs:
    """A chain of codecs that is just the array's bytes, perhaps compressed and checksummed."""

    compressor: str | None
    checksum: bool

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> Self | None:
        """Return the codecs that an array's metadata names, or None if they are not so simple."""
        if metadata["zarr_format"] == 2:
            if metadata["filters"] or metadata["order"] != "C":
                return None
            names = [metadata["compressor"]["id"]] if metadata["compressor"] else []
        else:
            first, *rest = metadata["codecs"]
            if first["name"] != "bytes" or first.get("configuration", {}).get("endian") == "big":
                return None
            names = [codec["name"].removeprefix("numcodecs.") for codec in rest]
        checksum = metadata["zarr_format"] == 3 and metadata["codecs"][-1]["name"] == "crc32c"
        names = names[:-1] if checksum else names
        if len(names) > 1 or not set(names) <= set(_COMPRESSORS):
            return None
        return cls(names[0] if names else None, checksum)

    def load(self, path: str, out: Array) -> None:
        """Fill the contiguous array ``out`` from a file on a local disk."""
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (Path is slow for tiny chunks)
            size = os.fstat(file.fileno()).st_size
            direct = not self.compressor and size == out.nbytes + (4 if self.checksum else 0)
            content = _bytes_of(out) if direct else buffers.empty([size], np.uint8)
            read_into(file, content)
            if not direct:
                self.decode(content, out)
            elif self.checksum:
                _verify(content, file.read(4))

    def decode(self, content: Array, out: Array) -> None:
        """Fill the contiguous array ``out`` from the bytes of a chunk."""
        target = _bytes_of(out)
        if self.checksum:
            _verify(content[:-4], content[-4:].tobytes())
            content = content[:-4]
        if self.compressor == "blosc" and int.from_bytes(content[12:16], "little") != len(content):
            raise ValueError("it is cut short")  # Blosc itself would read past the end
        if self.compressor in ("zstd", "blosc", "lz4") and len(target) >= 8:
            target[-8:] = _UNTOUCHED
            numcodecs.get_codec({"id": self.compressor}).decode(content, out=target)
            if target[-8:].tobytes() == _UNTOUCHED.tobytes():
                raise ValueError("it holds too few cells")
            return
        if self.compressor:
            decoded = numcodecs.get_codec({"id": self.compressor}).decode(content)
            content = np.frombuffer(decoded, np.uint8)
        if len(content) != len(target):
            raise ValueError(f"it holds {len(content)} bytes instead of {len(target)}")
        target[:] = content


def store_chunk(path: DataPath, values: Array, shape: tuple[int, ...]) -> None:
    """Write ``values``, padded to ``shape``, as raw bytes with a checksum."""
    if values.shape != shape:
        room = [(0, full - size) for size, full in zip(values.shape, shape, strict=True)]
        values = np.pad(values, room, constant_values=np.nan if values.dtype.kind == "f" else 0)
    content = _bytes_of(np.ascontiguousarray(values))
    path.write(content, _checksum(content))


def _bytes_of(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


def _checksum(content: Array) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(4, "little")


def _verify(content: Array, checksum: bytes) -> None:
    if _checksum(content) != checksum:
        raise ValueError("its checksum does not match")
