"""Hashes rows, to tell a touched file from a corrected one, and a repeated row from a new one.

Outputs store these hashes, so the formulas must never change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import mapped, observed_counts
from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Frame, Labelled
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.errors import log
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.io.output import drain
from bigsvd.workflow.inputs.listing import digest_of

_BYTES_A_ROW = 64
"""The memory that finding the repeats among dated rows takes."""
_SAMPLE = 1000
"""The labels that date the rows are found from this many of the first."""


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
    titles = sorted(set(data.rows.titles) - set(ignored))
    clock = _clock(data.rows, titles, near) if titles and near is not None else None
    if clock and m * _BYTES_A_ROW > budget.memory / 2:
        log.warning("%s has too many rows to look for repeats in this much memory", data.name)
        clock = None
    by_place = _mixed(np.arange(1, n + 1, dtype=np.uint64)) | 1
    by_name = _column_hashes(np.array(names, object)) | 1 if names and clock else by_place
    each = np.empty((3, m if clock else 0), np.uint64)  # the arrays of DatedRows
    totals, ends = np.zeros(3, np.uint64), list[float]()

    def add(rows: slice, found: tuple[Array, Array, Array]) -> None:
        hashes, named, counts = found
        if source.layout.sparse and not source.layout.absent_missing:
            counts = np.full(len(counts), n)
        totals[:2] += np.array([hashes.sum(), counts.sum()], np.uint64)
        for own in spans(regular_edges(len(hashes), LABELS_AT_ONCE)) if titles else ():
            span = slice(rows.start + own.start, rows.start + own.stop)
            frame = data.rows.frame(span).rename(columns=str)[titles]
            labels = _label_hashes(frame)
            # Each row's place counts, since repeats are stored by place.
            places = np.arange(span.start, span.stop, dtype=np.uint64)
            totals[2:] += _mixed(_mixed(labels + hashes[own]) + places).sum()
            if clock:
                each[0, span], each[1, span] = _mixed(labels + named[own]), labels
                each[2, span], times = counts[own], clock(frame)
                ends.extend([np.fmin.reduce(times), np.fmax.reduce(times)])

    kernel = partial(_hash_rows, by_place, by_name if clock else None)
    drain(source, add, budget.less(each.nbytes), title, kernel, copies=4)
    digest, observed, labelled = map(int, totals)
    dated = None
    if clock:
        dated = DatedRows(
            each[0], each[1], each[2], (float(np.nanmin(ends)), float(np.nanmax(ends)))
        )
    return Fingerprint(f"{digest:016x}", digest_of((names, labelled)), observed, dated)


def times_of(rows: Axis, ignored: list[str], near: float) -> Array:
    """Return each row's time as ``fingerprint`` reads it, or NaN if the labels give none."""
    titles = sorted(set(rows.titles) - set(ignored))
    if not (clock := titles and _clock(rows, titles, near)):
        return np.full(rows.size, np.nan)
    return np.concatenate([clock(frame[titles]) for _, frame in rows.frames()])


def _hash_rows(
    by_place: Array, by_name: Array | None, block: Block, start: int
) -> tuple[Array, ...]:
    """Return two hashes of each row, and its count of observed cells.

    A hash sums the cells' bits, each times its column's odd key. The second leaves out the gaps.
    """
    hashes = _mixed(mapped(block, _bits) @ by_place + 1)
    named = hashes
    if by_name is not None:
        named = _mixed(mapped(block, lambda x: (_bits(x) + (x == 0)) * ~np.isnan(x)) @ by_name)
    return hashes, named, observed_counts(block, 1)


def _clock(rows: Axis, titles: list[str], near: float) -> Callable[[Frame], Array] | None:
    """Return what reads the rows' times from their labels ``titles``, if those give any."""
    from bigsvd.imputation.timeline.dates import find_time

    first = rows.frame(slice(0, min(rows.size, _SAMPLE))).rename(columns=str)[titles]
    if (time := find_time(first, titles, [], near)) is None:
        return None
    # Plain numbers may count steps anew in each file, unless they are as large as Unix times.
    least = 1e8 if time.calendar in ("", "elapsed") else -np.inf
    return time.read if np.fmin.reduce(time.read(first)) > least else None


def _label_hashes(labels: Frame) -> Array:
    hashes = np.zeros(len(labels), np.uint64)
    for _, column in labels.items():
        hashes = _mixed(hashes + _column_hashes(_plain(column)))
    return hashes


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
