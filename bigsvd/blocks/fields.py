"""Puts several variables side by side in one matrix, each with its own grid, and parts them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.labels import Axis, Chosen, Field, Frame, Labelled, Quantity
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Layout, Source, length, overlaps, regular_edges
from bigsvd.errors import InputError

_PIECE_COLUMNS = 256
"""A part with no chunks of columns, among parts that have them, gets an edge after this many."""


class SideBySide(Source):
    """Dense sources of equal height as one, in the widest of their dtypes."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, layouts = list(sources), [source.layout for source in sources]
        self.edges = np.cumsum([0, *(x.shape[1] for x in layouts)])
        down = [x.row_edges for x in layouts if x.row_edges is not None]
        across = [
            left + (regular_edges(x.shape[1], _PIECE_COLUMNS) if own is None else own)
            for left, x in zip(self.edges, layouts, strict=False)
            for own in [x.column_edges]
        ]
        chunked = any(x.column_edges is not None for x in layouts)
        self.layout = Layout(
            (layouts[0].shape[0], int(self.edges[-1])),
            np.result_type(*(x.dtype for x in layouts)),
            reduce(np.intersect1d, down) if down else None,
            np.unique(np.concatenate(across)) if chunked else None,
            resident=all(x.resident for x in layouts),
            remote=any(x.remote for x in layouts),
            divisible=len({len(x) for x in down}) > 1 or any(x.divisible for x in layouts),
        )

    def read(self, rows: slice, columns: slice) -> Block:
        block, left = buffers.empty((length(rows), length(columns)), self.layout.dtype), 0
        for i, span in overlaps(self.edges, columns):
            block[:, left : (left := left + length(span))] = self.sources[i].read(rows, span)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        parts = (self.sources[i].footprint(rows, x) for i, x in overlaps(self.edges, columns))
        return max(parts, default=0) + self.nbytes(rows, columns)


def side_by_side(parts: dict[str, Labelled]) -> Labelled:
    """Return the variables in ``parts``, which must have the same rows, as one matrix."""
    (first_name, first), fields = next(iter(parts.items())), list[Field]()
    for name, part in parts.items():
        if part.source.layout.sparse:
            raise InputError(f"{name} in {part.name} is sparse, and cannot go beside others")
        if fault := _row_difference(part.rows, first.rows):
            raise InputError(
                f"{name} has {fault[0]} where {first_name} has {fault[1]}; variables that go side "
                "by side need the same rows, so choose those with where="
            )
        fields.append(Field(name, part.columns, (part.quantity or Quantity()).attrs))
    source = SideBySide([part.source for part in parts.values()])
    name = " and ".join(dict.fromkeys(part.name for part in parts.values()))
    stated = next((part.quantity for part in parts.values() if part.quantity), None)
    quantity = Quantity(file_attrs=stated.file_attrs if stated else {})
    columns = replace(axis_of(fields), chosen=_choice(fields))
    return Labelled(source, first.rows, columns, name, quantity=quantity)


def separate(data: Labelled) -> dict[str, Labelled]:
    """Undo ``side_by_side``. The variables get their units only if the whole has a ``quantity``."""
    parts, left, source = {}, 0, data.source
    for i, field in enumerate(data.columns.fields):
        span = range(left, left := left + field.columns.size)
        own = source.sources[i] if isinstance(source, SideBySide) else Selected(source, None, span)
        quantity = Quantity(field.name)
        if data.quantity:
            quantity = Quantity(field.name, field.attrs, data.quantity.file_attrs)
        parts[field.name] = replace(data, source=own, columns=field.columns, quantity=quantity)
    return parts


def axis_of(fields: Sequence[Field]) -> Axis:
    """Return the columns of these fields, labelled by ``variable`` and then by their own labels."""
    edges = np.cumsum([0, *(x.columns.size for x in fields)])
    return Axis(int(edges[-1]), table=partial(_labels, fields, edges), fields=tuple(fields))


def _row_difference(rows: Axis, other: Axis) -> tuple[str, str] | None:
    """Describe the first way in which two sets of rows differ, on both sides, if they do."""
    if rows.size != other.size:
        return f"{rows.size:,} rows", f"{other.size:,}"
    if rows is other or not (rows.labelled and other.labelled):
        return None
    own, others = rows.frame(), other.frame()
    pairs = [(x, x) for x in own if x in others] or [(own.columns[0], others.columns[0])]
    for a, b in ((own[x], others[y]) for x, y in pairs):
        differs = a.astype(str) != b.astype(str) if object in (a.dtype, b.dtype) else a != b
        if len(odd := np.flatnonzero(differs & (a.notna() | b.notna()))):
            return f"{a.name}={a.iloc[odd[0]]}", f"{b.name}={b.iloc[odd[0]]}"
    return None


def _choice(fields: Sequence[Field]) -> Chosen | None:
    """Return the choices of each field's columns as one, if there were any."""
    wholes, positions, left = [], [], 0
    for field in fields:
        choice = field.columns.chosen
        if not (choice and choice.whole):
            choice = Chosen(field.columns, range(field.columns.size))
        assert choice.whole is not None
        own = np.asarray(choice.positions)
        wholes.append(replace(field, columns=choice.whole))
        positions.append(np.where(own < 0, own - left, own + left))
        left += choice.whole.size
    if all(x.columns is y.columns for x, y in zip(fields, wholes, strict=True)):
        return None
    return Chosen(replace(axis_of(wholes), table=None), np.concatenate(positions))


def _labels(fields: Sequence[Field], edges: Array, span: slice) -> Frame:
    import pandas as pd

    frames = [
        fields[i].columns.frame(own).assign(variable=fields[i].name)
        for i, own in overlaps(edges, span)
    ]
    titles = dict.fromkeys(["variable", *(x for field in fields for x in field.columns.titles)])
    return pd.concat(frames or [pd.DataFrame()], ignore_index=True).reindex(columns=[*titles])
