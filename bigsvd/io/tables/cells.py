"""What the text of one cell means: a number as people write it, a gap, or a word."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat, zip_longest

Row = list[str]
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
_CURRENCY = "$€£¥"
_SPACES = " '’"
_GROUPED = {
    ".": re.compile(
        rf"[+-]?[1-9]\d{{0,2}}(?:(?:[,{_SPACES}]\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:\.\d*)?"
    ),
    ",": re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[.{_SPACES}]\d{{3}})+(?:,\d*)?"),
}
"""By decimal mark: a number with separators between its thousands."""
_EVIDENT = {x: re.compile(rf"(?:(?:-?(?:0|[1-9]\d*)(?:[{x}]\d+)?(?:e[-+]\d+)?)?\0)+") for x in ".,"}
"""By decimal mark: cells, each ended by a NUL, that are all blank or numbers as programs print."""


@dataclass(frozen=True)
class Numbers:
    decimal: str = "."
    gaps: frozenset[str] = GAPS

    def parse(self, cell: str) -> float | None:
        """NaN for a gap, and None for a word."""
        text = cell.strip().lower()
        if text in self.gaps:
            return math.nan
        if (plain := self._plain(text)) is not None:
            return plain
        return _TRUTHS[text] if text in _TRUTHS else self._dressed(text)

    def among(self, cells: Iterable[str]) -> list[float]:
        """The numbers among ``cells``."""
        return [x for x in map(self.parse, cells) if x is not None and not math.isnan(x)]

    def fill(self, cells: Sequence[str]) -> bool:
        """Whether a column is one of numbers, so that a word in it is a mistake."""
        if _EVIDENT[self.decimal].fullmatch("\0".join(cells) + "\0"):
            return True
        words = {cell for cell in cells if self.parse(cell) is None}
        figures = [
            x
            for cell in cells
            if cell not in words and (x := cell.strip()).lower() not in self.gaps
        ]
        codes = all(map(str.isdigit, figures)) and any(x[0] == "0" and x[2:] for x in figures)
        other = Numbers("," if self.decimal == "." else ".")
        slips = {x for x in words if other.among([x]) or (figures and _SLIP.fullmatch(x))}
        return len(figures) + len(slips) >= len(words - slips) and not (codes and not words)

    def is_remark(self, row: Row) -> bool:
        """A comment line, as against a row whose label starts with #."""
        starts = row[0].lstrip().startswith("#") and self.parse(row[0]) is None
        return starts and (row[0].strip() == "#" or not self.among(row[1:]))

    def _plain(self, text: str) -> float | None:
        if "_" in text or (self.decimal == "," and "." in text):
            return None
        try:
            return float(text.replace(",", ".") if self.decimal == "," else text)
        except ValueError:
            return None

    def _dressed(self, text: str) -> float | None:
        """As a spreadsheet shows it: ``$1,200.50``, ``12%``, ``(3.5)``."""
        sign, divisor, text = 1, 1, unicodedata.normalize("NFKC", text).replace("−", "-")
        if text.startswith("(") and text.endswith(")"):
            sign, text = -1, text[1:-1]
        elif text.startswith("-") and text[1:2] in _CURRENCY:
            sign, text = -1, text[1:]
        elif text.endswith("-") and text[0] != "-":
            sign, text = -1, text[:-1]
        if text.endswith("%"):
            divisor, text = 100, text[:-1]
        text = text.strip(_CURRENCY).strip()
        if _GROUPED[self.decimal].fullmatch(text):
            text = re.sub(rf"[^\d+{self.decimal}-]", "", text)
        value = self._plain(text)
        return None if value is None else sign * value / divisor


def columns_of(rows: Sequence[Row], width: int) -> Iterator[tuple[str, ...]]:
    """The first ``width`` columns, with empty cells where a row is short."""
    return islice(chain(zip_longest(*rows, fillvalue=""), repeat(())), width)


def decimal_votes(cells: Iterable[str]) -> tuple[int, int, str | None]:
    """How many cells need a decimal point, how many a comma, and one that reads both ways."""
    point, comma, points, commas, doubt = Numbers("."), Numbers(","), 0, 0, None
    for cell in (x for x in cells if "," in x or "." in x):
        a, b = point.parse(cell), comma.parse(cell)
        points += a is not None and b is None
        commas += a is None and b is not None
        if a is not None and b is not None and not math.isnan(a) and "," in cell:
            doubt = cell
    return points, commas, doubt
