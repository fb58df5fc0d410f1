"""Reads the text of a cell as a number as people write it, a gap, or a word."""

import re
import unicodedata
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.source import Array

GAPS = {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na", "\\n", "?"}
GAPS |= {"*", "**", "***", "****", "*****", "-", "--", "---", "–", "—", ".", "..", "..."}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_FAULTY = re.compile(r"\W*\d[\W\d]*(?: \w{1,3})?")  # meant as a number: <0.5, 1.2.3 or 12 kg
_FORMATTED = re.compile(r"(\()?(-)?[$€£¥]? *(.*?) *[$€£¥]?(%)?(?(1)\)|(-)?)$", re.DOTALL)
"""A number as a spreadsheet shows it: ``$1,200.50``, ``12%``, ``(3.5)``, ``7-``."""
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:[, '’]\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d*)?"),
}
"""For each decimal mark, a number with separators between its thousands."""
_PLAIN = re.compile(r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$")
_ALL_PLAIN = re.compile(r"(?:(?:-?(?:0|[1-9]\d*)(?:[.,]\d+)?(?:e[-+]\d+)?)?\0)+")
"""Cells, each ended by a NUL, that are all blank or numbers as programs print them."""


class NumberFormat(NamedTuple):
    """How a table spells numbers and, in lower case, gaps."""

    decimal: str | None = "."
    """None while no cell has shown the mark. Then ``1,250`` is a word, as it reads two ways."""
    gaps: frozenset[str] = frozenset(GAPS)

    def parse(self, cell: str) -> float | None:
        """Return the cell's number: NaN for a gap, and None for a word."""
        if ":" in cell and cell.strip().lower() not in self.gaps:
            return None  # Times are common, and the rest would be slow on them.
        if self.decimal != "," and _PLAIN.match(cell):
            return float(cell)
        text = unicodedata.normalize("NFKC", cell.strip().lower()).replace("−", "-")
        if text in self.gaps or text in _BOOLEANS:
            return _BOOLEANS.get(text, np.nan)
        if self.decimal is None and "," in text and NumberFormat(",").parse(text) is not None:
            return None
        bracket, minus, digits, percent, minus_after = _FORMATTED.split(text, 1)[1:6]
        if _GROUPED[mark := self.decimal or "."].fullmatch(digits):
            digits = re.sub(rf"[^\d+{mark}-]", "", digits)
        digits = re.sub(r"(?<=\d)d(?=[-+]\d+$)", "e", digits)  # Fortran writes 1.5D+03.
        sign = -1 if bracket or minus or minus_after else 1
        if "_" not in digits and (mark == "." or "." not in digits):
            with suppress(ValueError):
                return sign * float(digits.replace(mark, ".")) / (100 if percent else 1)
        return None

    def parse_all(self, cells: pa.Array) -> tuple[Array, Array]:
        """Return each cell's number, or NaN, and whether the cell is a word. Both are (n,)."""
        is_gap = pc.is_in(cells, pa.array(self.gap_spellings()))
        text = pc.if_else(is_gap, None, cells) if is_gap.true_count else cells
        if self.decimal == ",":  # Spoil the cells with a point, which is no decimal mark here.
            text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        is_word = np.zeros(len(cells), bool)
        with suppress(pa.ArrowInvalid):
            return np.array(text.cast(pa.float64())), is_word
        plain = pc.match_substring_regex(text, _PLAIN.pattern).fill_null(True)
        values = np.array(pc.if_else(plain, text, None).cast(pa.float64()))
        rest = np.flatnonzero(~plain.to_numpy(False))  # Python parses these, each spelling once.
        distinct = cells.take(rest).dictionary_encode()
        parsed = [self.parse(cell) for cell in distinct.dictionary.to_pylist()]
        values[rest] = np.array(parsed, float)[distinct.indices]
        is_word[rest] = np.array([x is None for x in parsed], bool)[distinct.indices]
        return values, is_word

    def gap_spellings(self) -> list[str]:
        return sorted({form for x in self.gaps for form in (x, x.upper(), x.title())})

    def is_numeric(self, cells: list[str] | tuple[str, ...]) -> bool:
        """Tell whether a column is mostly numbers, and not codes such as 007."""
        if _ALL_PLAIN.fullmatch("\0".join(cells) + "\0"):
            return True
        words = {cell for cell in set(cells) if self.parse(cell) is None}
        numbers = [x for x in cells if x not in words and x.lower() not in self.gaps]
        if not words and all(map(str.isdigit, numbers)):
            return not any(x[0] == "0" and len(x) > 2 for x in numbers)
        faulty = {x for x in words if is_number(x) or (numbers and _FAULTY.fullmatch(x))}
        return len(numbers) + len(faulty) >= len(words - faulty)

    def complaint(self, cell: str, column: str) -> str:
        """Say why a cell is no number, and what to do about it."""
        remedy = "correct it, pass it as missing= if it marks a gap, or name the column in labels="
        if self.decimal is None and is_number(cell):
            remedy = "say what its comma marks, with decimal=',' or decimal='.'"
        return f"{cell!r:.40} in the numeric column {column!r}; {remedy}"


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number in digits, under either decimal mark."""
    if _PLAIN.match(cell):
        return True
    readings = (NumberFormat(mark).parse(cell) is not None for mark in ".,")
    return ":" not in cell and any(map(str.isdigit, cell)) and any(readings)


def is_comment(row: list[str]) -> bool:
    """Tell a comment from a row whose label starts with #, or that starts with ``#N/A``."""
    hashed = row[0].startswith("#") and row[0].lower() not in GAPS
    return hashed and (row[0][:2] in ("#", "# ") or not any(map(is_number, row[1:])))


def find_decimal(cells: list[str]) -> str | None:
    """Return the decimal mark that more of the cells need, or None if they do not show it."""
    with_comma, with_point = ([x for x in cells if mark in x][:200] for mark in ",.")
    marked = with_comma + (with_point if with_comma else with_point[:20])
    votes = [[mark for mark in ".," if NumberFormat(mark).parse(x) is not None] for x in marked]
    points, commas = votes.count(["."]), votes.count([","])
    return "," if commas > points else "." if points else None
