"""Hashes rows, to tell a touched file from a corrected one, and a repeated row from a new one.

Outputs store these hashes, so the formulas must never change.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import mapped, observed_counts
from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Frame, Labelled
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.io.output import drain
from bigsvd.workflow.inputs.listing import digest_of


@dataclass(frozen=True)
class DatedRows:
    """What tells dated rows apart. Each array has shape (m,)."""

    keys: Array
    """A hash of each row's labels and observed cells, in any order of the columns."""
    labels: Array
    """A hash of its labels alone."""
    cells: Array
    """Its number of observed cells."""
    times: tuple[float, float]
    """The earliest and the latest time among the rows, in seconds since 1970."""


@dataclass(frozen=True)
class Fingerprint:
    """The hashes of a range of rows. ``Part`` explains the first three."""

    digest: str
    labels: str
    cells: int
    dated: DatedRows | None = None


def fingerprint(data: Labelled, title: str, ignored: list[str], near: float | None) -> Fingerprint:
    """Hash ``data`` in one pass, without its ``ignored`` labels.

    A date such as 03/04/2026 is read in the way that brings it closer to the time ``near``. If that
    is None, dates are not looked for.
    """
    budget = budget_for()  # as for a stage, this comes after the input is opened
    source, (m, n) = by_rows(data.source, budget), data.source.shape
    names = [] if data.columns.names is None else data.columns.headings()
    if not m:
        return Fingerprint("empty", digest_of(names), 0)
    by_place = _mixed(np.arange(1, n + 1, dtype=np.uint64)) | 1
    titles = sorted(set(data.rows.titles) - set(ignored))
    labels, times = _label_hashes(data.rows, titles, near) if titles else (None, None)
    by_name = _column_hashes(np.array(names, object)) | 1 if names and times else by_place
    keys, cells = np.empty(m if times else 0, np.uint64), np.empty(m if times else 0, int)
    totals = np.zeros(3, np.uint64)

    def add(rows: slice, found: tuple[Array, Array, Array]) -> None:
        hashes, named, counts = found
        totals[:2] += np.array([hashes.sum(), counts.sum()], np.uint64)
        if labels is not None:  # Each row's place counts, since repeats are stored by place.
            places = np.arange(rows.start, rows.stop, dtype=np.uint64)
            totals[2:] += _mixed(_mixed(labels[rows] + hashes) + places).sum()
            if times:
                keys[rows], cells[rows] = _mixed(labels[rows] + named), counts

    drain(source, add, budget, title, partial(_hash_rows, by_place, by_name), copies=4)
    digest, observed, labelled = map(int, totals)
    dated = DatedRows(keys, labels, cells, times) if times and labels is not None else None
    return Fingerprint(f"{digest:016x}", digest_of((names, labelled)), observed, dated)


def _hash_rows(by_place: Array, by_name: Array, block: Block, start: int) -> tuple[Array, ...]:
    """Return two hashes of each row, and its count of observed cells.

    A hash sums the cells' bits, each times its column's odd key. The second leaves out the gaps.
    """
    hashes = _mixed(mapped(block, _bits) @ by_place + 1)
    named = mapped(block, lambda x: (_bits(x) + (x == 0)) * ~np.isnan(x))
    return hashes, _mixed(named @ by_name), observed_counts(block, 1)


def _label_hashes(
    rows: Axis, titles: list[str], near: float | None
) -> tuple[Array, tuple[float, float] | None]:
    """Return a hash of each row's labels, and the span of their dates if they have any."""
    from bigsvd.imputation.timeline.dates import find_time

    hashes, ends, time = np.zeros(rows.size, np.uint64), list[float](), None
    for span in spans(regular_edges(rows.size, LABELS_AT_ONCE)):
        frame: Frame = rows.frame(span).rename(columns=str)[titles]
        for title in titles:
            hashes[span] = _mixed(hashes[span] + _column_hashes(_plain(frame[title])))
        if near is not None and not span.start:
            time = find_time(frame[:1000], titles, [], near)
        if time and len(times := (times := time.read(frame))[~np.isnan(times)]):
            ends += [float(times.min()), float(times.max())]
    # Plain numbers may count steps anew in each file, unless they are as large as Unix times.
    dated = ends and time and (time.calendar not in ("", "elapsed") or min(ends) > 1e8)
    return hashes, (min(ends), max(ends)) if dated else None


def _plain(column: Any) -> Array:
    """Return labels in one type for their kind, since another file may give them another."""
    if column.dtype.kind == "M":
        return np.asarray(column.dt.as_unit("us").astype("int64"))
    if column.dtype.kind in "biuf":
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    return np.asarray(column.astype(object).fillna("").astype(str), object)


def _column_hashes(values: Array) -> Array:
    from pandas.util import hash_array

    return np.asarray(hash_array(values))


def _bits(values: Array) -> Array:
    bits = values.astype(np.float64).view(np.uint64)
    bits ^= bits >> 32  # a product forgets its factors' high bits
    return bits


def _mixed(x: Array) -> Array:
    """Scramble 64-bit integers with the finalizer of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return np.asarray(x ^ (x >> 31))
