"""Reads Matrix Market files, which SciPy parses a piece at a time."""

import io
import re
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread

from bigsvd.blocks.flattened import InMemory
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.formats import extension
from bigsvd.io.limits import check_shape
from bigsvd.io.raw import count_bytes
from bigsvd.io.scratch import require_room
from bigsvd.io.sparse import Entries
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

PIECE_BYTES = 16_000_000
"""SciPy shares a piece among its threads, 2 MB at a time."""


def read_market(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read a file of entries into a sparse copy in scratch space, or a dense one whole."""
    with path.open(extension(path.name)[1]) as file:
        banner = file.readline().removeprefix(b"\xef\xbb\xbf")
        sizes = next((line for line in file if line.strip()[:1] not in b"%"), b"")
        m, n, count, storage, field, _ = mminfo(io.BytesIO(banner + sizes))
        dtype = float_dtype(np.dtype(complex if field == "complex" else float), path.name)
        if storage != "coordinate":
            require_room(40 * m * n, path.name, budget)
            cells = mmread(io.BytesIO(banner + sizes + file.read()))
            return as_labelled(Variable(InMemory(cells)), options, path.name)
        check_shape(path.name, (m, n), path.size(), sparse=True)
        entries, found = Entries(path.name, dtype, budget), 0
        while text := file.read(min(budget.memory // 64 + 1, PIECE_BYTES)):
            rest = file.readline()
            parts = [text, rest] if rest.endswith(b"\n") else [(text + rest).rstrip(), b"\n"]
            lines, piece = _parsed(banner, (m, n), parts)
            entries.add(piece.row, piece.col, as_floats(piece.data, dtype, path.name))
            found += lines
    if found != count:
        raise InputError(f"{path.name} has {found} entries where its header says {count}")
    return Labelled.plain(entries.finish((m, n), options.absent == "missing", "sum"), path.name)


def _parsed(banner: bytes, shape: tuple[int, int], parts: list[bytes]) -> tuple[int, Any]:
    """Parse some lines as a file of their own. Return their number and their COO array."""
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
