"""Selects the columns and rows that the options ``columns=`` and ``where=`` ask for."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Labelled
from bigsvd.blocks.select import Positions, Selected, selected_axis
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.blocks.units import full_circle
from bigsvd.errors import ParameterError, nearest
from bigsvd.io.ranges import in_range
from bigsvd.options.reading import Choice, listed

if TYPE_CHECKING:
    import pandas as pd

_RANGE = re.compile(r"(-?\d*):(-?\d*)(?::([1-9]\d*))?")


def with_columns(data: Labelled, choice: Choice | None) -> Labelled:
    if (kept := _chosen(data.columns, choice, "columns", data.name)) is None:
        return data
    source = Selected(data.source, None, kept)
    return replace(data, source=source, columns=selected_axis(data.columns, kept), attrs={})


def with_rows(data: Labelled, choice: Choice | None) -> Labelled:
    if (kept := _chosen(data.rows, choice, "where", data.name)) is None:
        return data
    source = Selected(data.source, kept, None)
    return replace(data, source=source, rows=selected_axis(data.rows, kept), attrs={})


def positions_named(
    wanted: Sequence[str], names: Sequence[str], option: str, name: str
) -> dict[str, int]:
    """Return the position among ``names`` of each column that ``option`` asks for."""
    positions = {key: j for j, key in enumerate(names)}
    for key in wanted:
        if key not in positions:
            hint = nearest(key, names)
            raise ParameterError(f"{option}= names {key!r}, not a column of {name}; {hint}", option)
    return {key: positions[key] for key in wanted}


def _chosen(axis: Axis, choice: Choice | None, option: str, name: str) -> Positions | None:
    """Return the positions that ``choice`` keeps, or None if it keeps all of them in order."""
    if choice is None:
        return None
    try:
        kept = _positions(axis, listed(choice))
    except LookupError as error:
        message = f"{option}={choice!r:.80} does not fit {name}: {error.args[0]}"
        raise ParameterError(message, option) from None
    if len(kept) == 0:
        raise ParameterError(f"{option}={choice!r:.80} keeps nothing of {name}", option)
    return None if len(kept) == axis.size and np.array_equal(kept, range(axis.size)) else kept


def _positions(axis: Axis, items: list[Any]) -> Positions:
    """Read ``items`` as the first that fits of: flags, names, START:STOP, positions, conditions.

    Raises a ``LookupError`` that tells the user why they do not fit the axis.
    """
    if items and all(isinstance(item, bool) for item in items):
        if len(items) != axis.size:
            raise LookupError(f"it has {len(items)} flags for {axis.size} positions")
        return np.flatnonzero(items)
    names = {str(x): i for i, x in enumerate(() if axis.names is None else axis.names)}
    items = [name for item in items for name in _members(str(item), names)]
    if all(item in names for item in items):
        return _distinct([names[item] for item in items])
    if len(items) == 1 and (span := _RANGE.fullmatch(items[0])):
        return range(axis.size)[slice(*(int(x) if x else None for x in span.groups()))]
    if all(re.fullmatch(r"-?\d+", item) for item in items):
        if odd := [x for x in map(int, items) if not -axis.size <= x < axis.size]:
            raise LookupError(f"{odd[0]} is neither a name nor one of its {axis.size} positions")
        return _distinct([int(item) % axis.size for item in items])
    labels = axis.titles
    for item in items:
        if item not in names and item.partition("=")[0] not in labels:
            known = [*names, *(labels if axis.table or not names else [])]
            hint = nearest(item.partition("=")[0], known) if known else "it has no labels"
            raise LookupError(f"it has no {item.partition('=')[0]!r}; {hint}")
    return _matching(axis, items)


def _members(name: str, names: Container[str]) -> list[str]:
    """Return ``[name]``, or name_0, name_1, ... if it was a column of lists that became those."""
    members = takewhile(names.__contains__, (f"{name}_{number}" for number in count()))
    return [name] if name in names else list(members) or [name]


def _distinct(positions: list[int]) -> Array:
    if len(set(positions)) < len(positions):
        raise LookupError("it chooses the same one twice")
    return np.array(positions, int)


def _matching(axis: Axis, conditions: list[str]) -> Array:
    """Return the positions at which every label in ``conditions`` has one of its given values."""
    values: dict[str, list[str]] = {}
    for condition in conditions:
        label, equals, value = condition.partition("=")
        values.setdefault(label, []).extend([value] if equals else [])
    coords = axis.grid.coords if axis.grid else {}
    circles = {x: full_circle(x, coords[x].attrs if x in coords else {}) for x in values}
    found = [np.empty(0, int)]
    for span in spans(regular_edges(axis.size, LABELS_AT_ONCE)):
        frame = axis.frame(span)
        tests = [_test(frame[x], wanted, circles[x]) for x, wanted in values.items()]
        found.append(span.start + np.flatnonzero(np.all(tests, axis=0)))
    return np.concatenate(found)


def _test(column: pd.Series[Any], values: list[str], circle: float | None) -> Array:
    """Flag the labels that match any of ``values``, or with no values those that are true."""
    if not values:
        if column.dtype.kind != "b":
            raise LookupError(f"{column.name} is not true or false; write {column.name}=VALUE")
        return column.fillna(False).to_numpy(bool)
    kept = np.zeros(len(column), bool)
    for value in values:
        try:
            kept |= in_range(column, value, circle)
        except (TypeError, ValueError):
            raise LookupError(f"{value!r} is not a value of {column.name}") from None
    return kept
