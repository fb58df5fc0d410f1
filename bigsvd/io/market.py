"""Matrix Market files, which SciPy parses a piece at a time."""

from __future__ import annotations

import io
import re
from typing import IO, Any

import numpy as np
from scipy.io import mminfo, mmread

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.entries import Entries
from bigsvd.io.formats import extension
from bigsvd.io.limits import check_shape
from bigsvd.io.objects import read_object
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import count_bytes
from bigsvd.io.scratch import local_budget, require_room
from bigsvd.options.reading import ReadOptions

PIECE_BYTES = 16_000_000
"""SciPy shares a piece among its threads, 2 MB at a time."""


def read_market(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with place.open(extension(place.name)[1]) as file:
        banner = file.readline().removeprefix(b"\xef\xbb\xbf")
        sizes = next((line for line in file if line.strip()[:1] not in b"%"), b"")
        m, n, count, storage, field, _ = mminfo(io.BytesIO(banner + sizes))
        dtype = float_dtype(np.dtype(complex if field == "complex" else float), place.name)
        if storage == "coordinate":
            check_shape(place.name, (m, n), place.size(), sparse=True)
            source = _entries(file, banner, (m, n), count, dtype, place.name, options)
        else:
            require_room(40 * m * n, place.name, budget)
            source = read_object(
                mmread(io.BytesIO(banner + sizes + file.read())), options, budget
            ).source
    return Labelled.plain(source, place.name)


def _entries(
    file: IO[bytes],
    banner: bytes,
    shape: tuple[int, int],
    count: int,
    dtype: np.dtype[Any],
    name: str,
    options: ReadOptions,
) -> Source:
    entries, found = Entries(name, dtype, local_budget()), 0
    size = min(local_budget().memory // 64 + 1, PIECE_BYTES)
    while text := file.read(size):
        rest = file.readline()
        parts = [text, rest] if rest.endswith(b"\n") else [(text + rest).rstrip(), b"\n"]
        lines, piece = _parsed(banner, shape, parts)
        entries.add(piece.row, piece.col, as_floats(piece.data, dtype, name))
        found += lines
    if found != count:
        raise InputError(f"{name} has {found} entries where its header says {count}")
    return entries.finish(shape, options.absent == "missing", "sum")


def _parsed(banner: bytes, shape: tuple[int, int], parts: list[bytes]) -> tuple[int, Any]:
    """How many entries are on these lines, and their COO array."""
    lines = sum(count_bytes(part, "\n") for part in parts)
    sizes = f"{shape[0]} {shape[1]} {lines}\n".encode()
    try:
        return lines, mmread(io.BytesIO(b"".join([banner, sizes, *parts])), spmatrix=False)
    except ValueError as error:
        filled = [line for line in b"".join(parts).split(b"\n") if line.strip()]
        if len(filled) < lines:
            return _parsed(banner, shape, [b"\n".join([*filled, b""])])
        if found := re.match(r"Line (\d+): (.*)", str(error)):  # it counts from the piece's start
            line = filled[int(found[1]) - 3].decode(errors="replace").strip()
            raise ValueError(f"at the entry {line!r:.60}: {found[2]}") from error
        raise
