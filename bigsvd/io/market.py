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
from bigsvd.io.entries import Entries
from bigsvd.io.formats import extension
from bigsvd.io.objects import read_object
from bigsvd.io.places import Place
from bigsvd.io.scratch import require_room
from bigsvd.options.reading import ReadOptions

PIECE_BYTES = 4_000_000
_BLANK_LINES = re.compile(rb"\n\s*\n")


def read_market(place: Place, options: ReadOptions) -> Labelled:
    with place.open(extension(place.name)[1]) as file:
        banner = file.readline().removeprefix(b"\xef\xbb\xbf")
        sizes = next((line for line in file if line.strip()[:1] not in b"%"), b"")
        m, n, count, storage, field, _ = mminfo(io.BytesIO(banner + sizes))
        dtype = float_dtype(np.dtype(complex if field == "complex" else float), place.name)
        if storage == "coordinate":
            source = _entries(file, banner, (m, n), count, dtype, place.name, options)
        else:
            require_room(40 * m * n, place.name)
            source = read_object(mmread(io.BytesIO(banner + sizes + file.read())), options).source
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
    entries, found = Entries(name, dtype), 0
    while text := file.read(PIECE_BYTES) + file.readline():
        if not (text := _BLANK_LINES.sub(b"\n", text).strip()):
            continue
        lines = text.count(b"\n") + 1
        sizes = f"{shape[0]} {shape[1]} {lines}\n".encode()
        piece = mmread(io.BytesIO(b"".join([banner, sizes, text, b"\n"])), spmatrix=False)
        entries.add(piece.row, piece.col, as_floats(piece.data, dtype, name))
        found += lines
    if found != count:
        raise InputError(f"{name} has {found} entries where its header says {count}")
    return entries.finish(shape, options.absent == "missing", "sum")
