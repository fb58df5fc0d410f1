"""Tells from its last bytes whether a file is cut short, as it is while it is being copied."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from lzma import LZMAError

from bigsvd.io.faults import reading
from bigsvd.io.formats import extension, file_format
from bigsvd.paths import DataPath

_LAST_BYTES = 1 << 20
_DELIMITERS = (b",", b";", b"\t", b"|")
_NUMBER = re.compile(rb"""(^|[,;\t| ])"?[-+.]?\d""")


def is_cut_short(path: DataPath, others_end_lines: Callable[[], bool]) -> bool:
    """Say whether a file is empty, or ends before its format allows.

    Some programs never end their last line. So a text table that does not is cut short only if that
    line lacks cells, or if the other files from its source do end theirs.
    """
    with reading(path.name):
        if not path.size():
            return True
        if _holds(path, "parquet"):
            return path.read(0, 4) == b"PAR1" and path.read(-4) != b"PAR1"
        if not _holds(path, "csv"):
            return False
        if (text := _last_bytes(path)) is None or len(lines := text.splitlines()) == 0:
            return True
    if _ends_line(text):
        return False
    last, before = lines[-1], lines[-4:-1] or lines
    delimiter = max(_DELIMITERS, key=lambda x: min(line.count(x) for line in before))
    lacks_cells = last.count(delimiter) < min(line.count(delimiter) for line in before)
    return lacks_cells or others_end_lines()


def has_no_rows(path: DataPath) -> bool:
    """Say whether a whole table has only its header, as the export of an empty query does."""
    with reading(path.name):
        if _holds(path, "parquet"):
            from pyarrow import ArrowException, parquet

            with path.open() as file, suppress(ArrowException):
                return not parquet.read_metadata(file).num_rows
        text = _holds(path, "csv") and _last_bytes(path)
    return bool(text and len(text.splitlines()) == 1 and not _NUMBER.search(text))


def ends_its_last_line(path: DataPath) -> bool:
    """Say whether ``path`` is a text table whose last line has its line break."""
    with reading(path.name):
        return _holds(path, "csv") and _ends_line(_last_bytes(path) or b"")


def _holds(path: DataPath, ending: str) -> bool:
    return file_format(path.name) is file_format(f"x.{ending}")


def _ends_line(text: bytes) -> bool:
    return text.rstrip(b"\0\x1a \t").endswith((b"\n", b"\r"))  # UTF-16 pads with zeros


def _last_bytes(path: DataPath) -> bytes | None:
    """Return the end of a file's text, or None if its compressed stream breaks off."""
    if (compression := extension(path.name)[1]) is None:
        return path.read(max(path.size() - _LAST_BYTES, 0))
    text = b""
    try:
        with path.open(compression) as file:
            while more := file.read(_LAST_BYTES):
                text = text[-_LAST_BYTES:] + more
    except (EOFError, zlib.error, LZMAError):
        return None
    return text
