"""Tells whether two spellings name one unit, and whether a coordinate is a longitude."""

import re
from collections.abc import Mapping
from functools import cache
from math import isclose, tau
from typing import Any

_DEGREE = r"(?:\bdeg(?:ree)?s?|[°º])[\s_.]*"
_REWRITES = {
    rf"(?i)(?:{_DEGREE}c(?:elsius|entigrade)?|\bcelsius|\bcentigrade|^c$|℃)(?![a-z])": "degC",
    rf"(?i)(?:{_DEGREE}f(?:ahrenheit)?|\bfahrenheit|^f$)(?![a-z])": "degF",
    rf"(?i)(?:{_DEGREE}k(?:elvins?)?|\bkelvins?|^k$)(?![a-z])": "K",
    r"(?i)^(?:unitless|none|fraction|\(0 - 1\))$": "1",
    r"(?i)\b(?:[a-z]*(?:meter|metre|gram|second|pascal|bar)|watt|day|hour|percent)s?\b": (
        lambda word: word[0].lower()
    ),
    r"(?i)^degrees?[ _]?(?:n|north|e|east)$": "degree",
    r"\bmb\b": "mbar",
    r"(?<=[A-Za-z\d])\.(?=[A-Za-z])": " ",
    r"(?<![\d.])([A-Za-z]+)([-+]?\d+)\b": r"\1**\2",
}
"""Patterns that turn the spellings of the CF conventions and of common data sets into Pint's."""
_LONGITUDE = re.compile(r"(.*_)?(lons?|lng|longitude)|[xt]?long", re.IGNORECASE)


def full_circle(name: str, attrs: Mapping[str, Any]) -> float | None:
    """Return the period of a coordinate that is a longitude (360, or 2π), or else None."""
    units = str(attrs.get("units") or "degrees").lower()
    if re.fullmatch(r"degrees?[ _]?e(ast)?", units):
        return 360
    if _LONGITUDE.fullmatch(name) or _LONGITUDE.fullmatch(str(attrs.get("standard_name"))):
        return tau if units.startswith("rad") else 360 if units.startswith(("deg", "°")) else None
    return None


@cache
def same_unit(first: str, second: str) -> bool:
    """Return whether a number means the same in both units.

    A unit that Pint does not know, such as ``psu``, matches itself in any case and spacing.
    """
    if first == second:
        return True
    spellings = [_rewritten(first), _rewritten(second)]
    if spellings[0] == spellings[1]:
        return True
    registry = _registry()
    try:
        a, b = (_parsed(registry, text) for text in spellings)
    except Exception:  # Pint's parser raises errors of many types
        return len({re.sub(r"[\s_]", "", text).lower() for text in spellings}) == 1
    return bool(a[0] == b[0] and isclose(a[1], b[1], rel_tol=1e-9))


def _rewritten(text: str) -> str:
    text = text.strip()
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def _parsed(registry: Any, text: str) -> tuple[Any, float]:
    """Return the unit's dimensions, and the size of one of it in base units, with any offset."""
    factor, rest = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)?\s*(.*)", text).groups()  # type: ignore[union-attr]
    unit = registry.parse_units(f"1 {rest}" if rest.startswith("/") else rest)
    one = registry.Quantity(float(factor or 1), unit).to_base_units()
    return one.dimensionality, one.magnitude


@cache
def _registry() -> Any:
    """Load Pint. That takes about half a second, so it waits until two spellings differ."""
    import pint

    return pint.UnitRegistry()
