"""Reads a text file in runs of whole lines, as UTF-8."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

from bs4 import UnicodeDammit

from bigsvd.errors import InputError
from bigsvd.io.formats import extension
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import count_bytes
from bigsvd.io.scratch import local_budget

_JUDGED_BYTES = 1_000_000


def runs(
    place: DataPath, encoding: str | None, skip: int, size: int, quote: str = '"'
) -> Iterator[tuple[int, bytes]]:
    """Yield about ``size`` bytes at a time after line ``skip``, each with the lines before it."""
    with place.open(compression := extension(place.name)[1]) as file:
        start = file.read(_JUDGED_BYTES)
    if len(start) == _JUDGED_BYTES and b"\0" not in start:
        start = start[: start.rfind(b"\n") + 1]  # The cut may have split a letter.
    found = encoding or UnicodeDammit(start, user_encodings=["utf-8", "cp1252"]).original_encoding
    ready = codecs.lookup(found or "utf-8").name == "utf-8" and not re.search(rb"\r[^\n]", start)
    encoded: Any = bytes if ready else str.encode
    memory = max(local_budget().memory, 8_000_000)
    most_bytes, most_cells = min(64_000_000, memory // 8), memory // 300

    def line() -> bytes:
        text: bytes = encoded(lines.readline(most_bytes + 1))
        if len(text) > most_bytes or max(map(text.count, b",;\t| ")) > most_cells:
            raise InputError(
                f"{place.name} has a line of over {most_bytes:,} bytes or {most_cells:,} cells; "
                "a larger memory= allows more, up to 64MB a line"
            )
        return text

    with place.open(compression) as file:
        lines: Any = io.BufferedReader(cast(Any, file)) if ready else io.TextIOWrapper(file, found)
        before = sum(1 for _ in islice(iter(line, b""), skip))
        while run := encoded(lines.read(size)) + line():
            for more in islice(iter(line, b""), 1000 * (count_quotes(run, quote) % 2)):
                run += more  # A quoted cell has line ends in it.
                if count_quotes(more, quote) % 2 or len(run) > size + most_bytes:
                    break
            yield before, run if before else run.removeprefix(codecs.BOM_UTF8)
            before += count_bytes(run, "\n")


def first_lines(place: DataPath, encoding: str | None, skip: int) -> bytes:
    """Return 20 lines or more that are not comments, or as few as two of a very wide table."""
    text, room = b"", local_budget().memory // 64
    for count, (_, run) in enumerate(runs(place, encoding, skip, 100_000)):
        text += run
        if text.count(b"\n") - text.count(b"\n#") > 20 or (count and len(text) > room):
            break
    if b"\0" in text:
        raise InputError(f"{place.name} is not a text table: it holds binary data")
    return text


def count_quotes(text: bytes, quote: str) -> int:
    return count_bytes(text, quote) if quote and quote.encode() in text else 0
