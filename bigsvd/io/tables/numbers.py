"""Reads the text of a cell as a number as people write it, a gap, or a word."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.source import Array

GAPS = frozenset(
    [
        *("", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "\\n"),
        *("*", "**", "***", "****", "*****", "-", "--", "---", "–", "—", ".", "..", "...", "?"),
    ]
)
"""In any letter case."""
_SLIP = re.compile(r"\W*\d[\W\d]*(?: \w{1,3})?")
"""Meant as a number: <0.5, 1.2.3 or 12 kg."""
_TRUTHS = {"true": 1.0, "false": 0.0}
_DRESSED = re.compile(r"(\()?(-)?[$€£¥]? *(.*?) *[$€£¥]?(%)?(?(1)\)|(-)?)$", re.DOTALL)
"""A number as a spreadsheet shows it: ``$1,200.50``, ``12%``, ``(3.5)``, ``7-``."""
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:[, '’]\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d*)?"),
}
"""By decimal mark: a number with separators between its thousands."""
_EVIDENT = re.compile(r"(?:(?:-?(?:0|[1-9]\d*)(?:[.,]\d+)?(?:e[-+]\d+)?)?\0)+")
"""Cells, each ended by a NUL, that are all blank or numbers as programs print them."""


@dataclass(frozen=True)
class Numbers:
    decimal: str | None = "."
    """None while no cell has shown the mark. Then ``1,250`` is a word, as it reads two ways."""
    gaps: frozenset[str] = GAPS

    def parse(self, cell: str) -> float | None:
        """Return the cell's number: NaN for a gap, and None for a word."""
        if self.decimal != "," and "_" not in cell:
            with suppress(ValueError):
                return float(cell)
        text = unicodedata.normalize("NFKC", cell.strip().lower()).replace("−", "-")
        if text in self.gaps or text in _TRUTHS:
            return _TRUTHS.get(text, math.nan)
        if self.decimal is None and "," in text and Numbers(",").parse(text) is not None:
            return None
        bracket, minus, digits, percent, after = _DRESSED.split(text, 1)[1:6]
        if _GROUPED[mark := self.decimal or "."].fullmatch(digits):
            digits = re.sub(rf"[^\d+{mark}-]", "", digits)
        sign = -1 if bracket or minus or after else 1
        if "_" not in digits and (mark == "." or "." not in digits):
            with suppress(ValueError):
                return sign * float(digits.replace(mark, ".")) / (100 if percent else 1)
        return None

    def parse_all(self, cells: pa.Array) -> tuple[Array, Array]:
        """Return each cell's number, or NaN, and whether the cell is a word. Both are (n,)."""
        plain = pc.if_else(pc.is_in(cells, pa.array(self.spellings)), None, cells)
        if self.decimal == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "_"), ",", ".")
        words = np.zeros(len(cells), bool)
        with suppress(pa.ArrowInvalid):
            return np.array(plain.cast(pa.float64())), words
        easy = pc.match_substring_regex(plain, r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$").fill_null(True)
        values = np.array(pc.if_else(easy, plain, None).cast(pa.float64()))
        rest = np.flatnonzero(~easy.to_numpy(False))
        distinct = cells.take(rest).dictionary_encode()
        parsed = [self.parse(cell) for cell in distinct.dictionary.to_pylist()]
        values[rest] = np.array(parsed, float)[distinct.indices]
        words[rest] = np.array([x is None for x in parsed], bool)[distinct.indices]
        return values, words

    @property
    def spellings(self) -> list[str]:
        return sorted({form for x in self.gaps for form in (x, x.upper(), x.title())})

    def is_numeric(self, cells: Sequence[str]) -> bool:
        """Tell whether a column is one of numbers, so that a word in it is a mistake."""
        if _EVIDENT.fullmatch("\0".join(cells) + "\0"):
            return True
        words = {cell for cell in cells if self.parse(cell) is None}
        figures = [x for x in cells if x not in words and x.lower() not in self.gaps]
        codes = all(map(str.isdigit, figures)) and any(x[0] == "0" and x[2:] for x in figures)
        other = Numbers("." if self.decimal == "," else ",")
        slips = {x for x in words if other.parse(x) is not None or (figures and _SLIP.fullmatch(x))}
        return len(figures) + len(slips) >= len(words - slips) and not (codes and not words)

    def complaint(self, cell: str, column: str) -> str:
        """Say why a cell is no number, and what to do about it."""
        remedy = "correct it, pass it as missing= if it marks a gap, or name the column in labels="
        if self.decimal is None and is_figure(cell):
            remedy = "say what its comma marks, with decimal=',' or decimal='.'"
        return f"{cell!r:.40} in the numeric column {column!r}; {remedy}"


def is_figure(cell: str) -> bool:
    """Tell whether a cell is a number, under either decimal mark."""
    return any(map(str.isdigit, cell)) and any(Numbers(x).parse(cell) is not None for x in ".,")


def is_comment(row: list[str]) -> bool:
    """Tell a comment from a row whose label starts with #, or that starts with ``#N/A``."""
    starts = row[0].startswith("#") and row[0].lower() not in GAPS
    return starts and (row[0][1:2] in " " or not any(map(is_figure, row[1:])))


def find_decimal(cells: list[str]) -> str | None:
    """Return the decimal mark that more of the cells need, or None if they do not show it."""
    with_comma, with_point = ([x for x in cells if mark in x][:200] for mark in ",.")
    marked = with_comma + (with_point if with_comma else with_point[:20])
    votes = [tuple(Numbers(mark).parse(x) is not None for mark in ".,") for x in marked]
    points, commas = votes.count((True, False)), votes.count((False, True))
    return "," if commas > points else "." if points else None
