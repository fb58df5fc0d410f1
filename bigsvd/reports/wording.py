"""Formats the numbers, labels and phrases that the sections and charts of a report share."""

import math
from typing import Any

import pandas as pd

from bigsvd.models.diagnostics import Diagnostics


def percent(share: float) -> str:
    """Format a share with enough digits that one near 0% or 100% does not look like either."""
    gap = min(abs(share), abs(1 - share))
    if gap < 1e-7:
        return f"{abs(share):.0%}"
    return f"{share:.{max(1, -2 - math.floor(math.log10(gap)))}%}"


def percent_tick(share: float, position: int | None) -> str:
    return f"{100 * share:g}%"


def number(value: float) -> str:
    """Format a number to about three significant figures."""
    return f"{value:,.0f}" if 99.5 <= abs(value) < 1e9 else f"{value:#.3g}"


def count(amount: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{amount:,} {noun}{'' if amount == 1 else plural}"


def label(value: Any, limit: int = 80) -> str:
    """Format a label as at most ``limit`` printable letters. A date loses a time of midnight."""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    text = "" if value is None or value is pd.NA or value != value else str(value)
    text = "".join(x if x.isprintable() else " " for x in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def chart_text(value: Any, limit: int = 26) -> str:
    """Return a user's label, made short, and safe from matplotlib's reading it as a formula."""
    return label(value, limit).replace("$", r"\$")


def variance_word(centered: bool) -> str:
    return "variance" if centered else "sum of squares"


def left_out(diagnostics: Diagnostics) -> list[str]:
    """Return a sentence on the empty rows and columns that a fit left out, if there were any."""
    empty = {"row": diagnostics.empty_rows, "column": diagnostics.empty_columns}
    counts = [count(n, noun) for noun, n in empty.items() if n]
    return [f"Left out as empty: {' and '.join(counts)}."] if counts else []
