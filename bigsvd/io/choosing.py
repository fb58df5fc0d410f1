"""Selects the columns and rows that the options ``columns=`` and ``where=`` ask for.

They are chosen by name, by position, or by a condition: LABEL=VALUE or LABEL=LOW..HIGH.
"""

import operator
import re
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from bigsvd.blocks.fields import separate, side_by_side
from bigsvd.blocks.geography import coordinate_named
from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Chosen, Labelled, Series
from bigsvd.blocks.regions import region, taken
from bigsvd.blocks.select import Positions, Selected
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.blocks.units import full_circle
from bigsvd.errors import ParameterError, nearest
from bigsvd.options.reading import Choice, listed

_RANGE = re.compile(r"(-?\d*):(-?\d*)(?::([1-9]\d*))?")
_DATE = re.compile(
    r"(-?\d{1,4}+)(?:-?(1[0-2]|0[1-9]|[1-9]\b)(?:-?(3[01]|[12]\d|0[1-9]|[1-9]\b)"
    r"(?:[T ](\d\d?)(?::?(\d\d)(?::?(\d\d))?)?)?)?)?"
)
"""An ISO 8601 date that may stop after any field, and need not exist in our calendar."""


def with_columns(data: Labelled, choice: Choice | None) -> Labelled:
    """Return a lazy view of the chosen columns, without ``attrs``, which describe the whole."""
    whole, conditions = data.columns, [str(x).partition("=") for x in listed(choice)]
    if whole.fields and conditions and all(x[1] and x[0] != "variable" for x in conditions):
        return side_by_side({k: with_columns(x, choice) for k, x in separate(data).items()})
    if whole.grid and conditions and all(x[1] for x in conditions):
        choice = [f"{coordinate_named(whole.grid, key)}={value}" for key, _, value in conditions]
    ranged = {str(x).partition("=")[0] for x in listed(choice)}
    if (kept := chosen(whole, choice, "columns", data.name)) is not None:
        columns, kept = region(whole, kept, ranged)
        data = replace(data, source=taken(data.source, kept), columns=columns, attrs={})
    if choice is None:
        return data
    return replace(data, columns=_recorded(data.columns, whole, kept, choice))


def with_rows(data: Labelled, choice: Choice | None) -> Labelled:
    if (kept := chosen(data.rows, choice, "where", data.name)) is None:
        return data
    source = Selected(data.source, kept, None)
    rows = _recorded(region(data.rows, kept, set())[0], data.rows, kept, None)
    return replace(data, source=source, rows=rows, attrs={})


def _recorded(axis: Axis, whole: Axis, kept: Positions | None, choice: Choice | None) -> Axis:
    """Note on ``axis`` that it is ``kept`` of ``whole``, or all that a table's reader left."""
    if whole.names is not None:
        conditions = {x.partition("=")[0] for x in listed(choice) if isinstance(x, str)}
        labels = tuple(conditions.intersection(whole.titles)) if whole.table else ()
        return replace(axis, chosen=Chosen(labels=labels))
    if kept is None:
        return axis
    return replace(axis, chosen=Chosen(replace(whole, table=None, chosen=None), kept))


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


def chosen(axis: Axis, choice: Choice | None, option: str, name: str) -> Positions | None:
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
            known = [*_with_lists_whole(names), *(labels if axis.table or not names else [])]
            hint = nearest(item.partition("=")[0], known) if known else "it has no labels"
            raise LookupError(f"it has no {item.partition('=')[0]!r}; {hint}")
    return _matching(axis, items)


def _members(name: str, names: Container[str]) -> list[str]:
    """Return ``[name]``, or name_0, name_1, ... if it was a column of lists that became those."""
    members = takewhile(names.__contains__, (f"{name}_{number}" for number in count()))
    return [name] if name in names else list(members) or [name]


def _with_lists_whole(names: Collection[str]) -> list[str]:
    """Undo ``_members``: return the names, with the one name of each list in place of its own."""
    stems = (re.sub(r"_\d+$", "", name) for name in names)
    pairs = zip(stems, names, strict=True)
    return list(dict.fromkeys(stem if f"{stem}_0" in names else name for stem, name in pairs))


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


def _test(column: Series, values: list[str], circle: float | None) -> Array:
    """Flag the labels that match any of ``values``, or with no values those that are true."""
    if not values:
        if column.dtype.kind != "b":
            raise LookupError(f"{column.name} is not true or false; write {column.name}=VALUE")
        return column.fillna(False).to_numpy(bool)
    kept = np.zeros(len(column), bool)
    for value in values:
        try:
            kept |= _in_range(column, value, circle)
        except (TypeError, ValueError):
            raise LookupError(f"{value!r} is not a value of {column.name}") from None
    return kept


def _in_range(labels: Series, value: str, circle: float | None = None) -> Array:
    """Flag the labels that match ``value``, as booleans of shape (n,).

    Both ends of a range are included, and either may be left out. They may come in either order,
    except for longitudes, whose full ``circle`` is given. Raises ValueError or TypeError if
    ``value`` is not of the labels' type.
    """
    import pandas as pd

    low, dots, high = (x.strip() for x in value.partition(".."))
    ends = [low, high if dots else low]
    if isinstance(labels.dtype, pd.CategoricalDtype) and labels.cat.categories.dtype != object:
        labels = pd.Series(np.asarray(labels))
    if isinstance(labels.dtype, pd.PeriodDtype):
        labels = labels.dt.start_time
    if not value.strip():
        return _flags(labels.isna() | (labels.astype(str) == value))
    if labels.dtype.kind == "M":
        return _in_periods(labels, ends)
    if labels.dtype.kind == "m":
        return _between(labels, *(pd.Timedelta(x) if x else None for x in ends))
    if labels.dtype.kind in "iuf":
        first, last = (_number(x) if x else None for x in ends)
        if circle:
            return _eastwards(labels, first, last, circle)
        return _between(labels, first, last)
    text = labels.astype(str)
    if any(hasattr(x, "year") for x in labels.dropna()[:1]):
        return _in_calendar(text, ends)
    return _in_text(text, value, ends) if dots else _flags(text == value)


def _in_text(text: Series, value: str, ends: list[str]) -> Array:
    """Flag the labels that spell a date or a whole number between ``ends``, as chromosomes do."""
    kept = _flags(text == value)
    if all(_DATE.fullmatch(x) for x in ends if x):
        kept = kept | _in_calendar(text, ends)
    if all(x.isdecimal() for x in ends if x):
        numbers = text.where(text.str.fullmatch(r"\d{1,18}")).astype("Int64")
        kept = kept | _between(numbers, *(int(x) if x else None for x in ends))
    return kept


def _number(text: str) -> float:
    """Parse a number. Integers stay exact, since a float would merge long IDs."""
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _between(labels: Series, low: Any, high: Any) -> Array:
    if low is not None and high is not None:
        low, high = sorted([low, high])
    above = labels.notna() if low is None else labels >= low
    return _flags(above if high is None else above & (labels <= high))


def _eastwards(labels: Series, west: Any, east: Any, circle: float) -> Array:
    """Flag the longitudes from ``west`` to ``east``, in whichever convention each is given."""

    def shifted(turns: int) -> Array:
        # Moving the ends, and not the labels, keeps a float32 label equal to an end that names it.
        ends = (x if x is None else round(x + turns * circle, 10) for x in (west, east))
        return _between(labels, *ends)

    if west is None or east is None:  # it runs to the edge of the convention that its end is in
        end = west or east or 0
        if end < 0:
            return np.where(_flags(labels > circle / 2), shifted(1), shifted(0))
        return np.where(_flags(labels < 0) & (end > circle / 2), shifted(-1), shifted(0))
    if 0 < west - east < circle:
        east += circle
    return np.asarray(np.any([shifted(turns) for turns in range(-2, 3)], axis=0))


def _in_periods(times: Series, ends: list[str]) -> Array:
    """Flag the times between ``ends``, each of which covers the whole year, day or hour it names.

    An end is read in the labels' time zone, unless it has an offset of its own.
    """
    import pandas as pd

    def periods(end: str) -> tuple[Any, pd.Period]:
        period, zone = pd.Period(end), pd.Timestamp(end).tz
        local: Any = times.dt.tz_convert(zone) if zone else times
        return local.dt.tz_localize(None).dt.to_period(period.freq), period

    if all(ends):
        first, last = map(pd.Period, ends)
        if first.asfreq("s", "start") > last.asfreq("s", "end") and not pd.Timestamp(ends[0]).tz:
            ends = ends[::-1]
    kept = _flags(times.notna())
    for end, compare in zip(ends, (operator.ge, operator.le), strict=True):
        if end:
            kept = kept & _flags(compare(*periods(end)))
    return kept


def _in_calendar(dates: Series, ends: list[str]) -> Array:
    """Do as ``_in_periods``, for dates of any calendar in ISO text, such as 2015-02-30."""
    if not all(_DATE.fullmatch(x) for x in ends if x):
        raise ValueError("not a date")
    first, last = map(_fields, ends)
    if first[: len(last)] > last[: len(first)]:
        first, last = last, first

    def is_inside(date: Any) -> bool:
        if not re.match(r"-?\d{4}-\d\d", str(date)):
            return False
        fields = _fields(date)
        fields += (1, 1, 1, 0, 0, 0)[len(fields) :]
        return first <= fields and fields[: len(last)] <= last

    return np.array([is_inside(date) for date in dates], bool)


def _fields(date: str) -> tuple[int, ...]:
    """Return the year, month, day, hour, minute and second, as far as ``date`` gives them."""
    found = _DATE.match(date)
    return tuple(int(x) for x in found.groups() if x) if found else ()


def _flags(tests: Series) -> Array:
    return tests.to_numpy(bool, na_value=False)
