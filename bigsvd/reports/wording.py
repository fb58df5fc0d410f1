"""Numbers as a reader likes to see them."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd


def percent(share: float) -> str:
    """With enough digits that a share short of all, or above none, does not look like either."""
    gap = min(abs(share), abs(1 - share))
    if gap < 1e-7:
        return f"{abs(share):.0%}"
    return f"{share:.{max(1, -2 - math.floor(math.log10(gap)))}%}"


def number(value: float) -> str:
    """About three figures."""
    return f"{value:,.0f}" if 99.5 <= abs(value) < 1e9 else f"{value:#.3g}"


def count(amount: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{amount:,} {noun}{'' if amount == 1 else plural}"


def label(value: Any, limit: int = 80) -> str:
    """One label. A date loses a time of midnight."""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    text = "" if value is None or value is pd.NA or value != value else str(value)
    text = "".join(x if x.isprintable() else " " for x in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"
