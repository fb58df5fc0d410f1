"""Reads a text file in runs of whole lines, as UTF-8."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from bigsvd.errors import InputError
from bigsvd.io.formats import extension
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import count_bytes


class TextFile:
    """A file in any encoding, whose lines must be short enough to parse in ``memory`` bytes."""

    def __init__(self, path: DataPath, encoding: str | None, memory: int) -> None:
        self.path, self.memory = path, max(memory, 8_000_000)
        with path.open(extension(path.name)[1]) as file:
            start = file.read(1_000_000)
        if encoding is None and not start.isascii():
            from bs4 import UnicodeDammit

            cut = len(start) == 1_000_000 and b"\0" not in start  # It may end in half a letter.
            start = start.rstrip(bytes(range(128, 256))) if cut else start
            encoding = UnicodeDammit(start, user_encodings=["utf-8", "cp1252"]).original_encoding
        self.encoding = codecs.lookup(encoding or "utf-8").name
        self._needs_decoding = self.encoding != "utf-8" or re.search(rb"\r[^\n]", start)

    def runs(self, skip: int, size: int, quote: str = '"') -> Iterator[tuple[int, bytes]]:
        """Yield about ``size`` bytes at a time after line ``skip``, with the lines before each."""
        most_bytes, most_cells = min(64_000_000, self.memory // 8), self.memory // 400
        stored: Any = self.path.open(extension(self.path.name)[1])
        file: Any = io.BufferedReader(stored)
        file = io.TextIOWrapper(file, self.encoding) if self._needs_decoding else file
        encoded: Any = str.encode if self._needs_decoding else bytes

        def line() -> bytes:
            text: bytes = encoded(file.readline(most_bytes + 1))
            if len(text) > most_bytes or max(count_bytes(text, x) for x in ",;\t| ") > most_cells:
                raise InputError(
                    f"{self.path.name} has a line of over {most_bytes:,} bytes or {most_cells:,} "
                    "cells; a larger memory= allows more, up to 64MB a line"
                )
            return text

        with file:
            before = sum(1 for _ in islice(iter(line, b""), skip))
            while run := encoded(file.read(size)) + line():
                for more in islice(iter(line, b""), 1000 if count_quotes(run, quote) % 2 else 0):
                    run += more  # A quoted cell has line ends in it.
                    if count_quotes(more, quote) % 2 or len(run) > size + most_bytes:
                        break
                yield before, run if before else run.removeprefix(codecs.BOM_UTF8)
                before += count_bytes(run, "\n")

    def first_lines(self, skip: int) -> bytes:
        """Return 20 lines or more that are not comments, or as few as two of a very wide table."""
        text = b""
        for count, (_, run) in enumerate(self.runs(skip, 100_000)):
            text += run
            if len(re.findall(rb"\n[^#]", text)) > 20 or (count and len(text) > 1_000_000):
                break
        if b"\0" in text:
            raise InputError(f"{self.path.name} is not a text table: it holds binary data")
        return text


def count_quotes(text: bytes, quote: str) -> int:
    return count_bytes(text, quote) if quote and quote.encode() in text else 0
