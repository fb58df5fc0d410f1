"""Lets a sweep hold cells as they are stored, such as int8, and widen a strip at a time.

``narrowed`` takes a source apart into its stored cells, their widening to floats, and the views
above that. A cache or a staged copy can then go beneath the widening.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from bigsvd.blocks.arithmetic import dense, widened_height
from bigsvd.blocks.flattened import Flattened, InMemory
from bigsvd.blocks.memory import DenseSource, as_floats
from bigsvd.blocks.packed import COUNTS, PER_BYTE, SHORTEST, Packed, Repacked
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source, grouped_edges, length, spans
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import Transposed, View, transposed

PACKED_ROWS = 4096
"""The rows of a strip that stays packed, and so has a sixteenth of the size of its floats."""


@dataclass(frozen=True)
class Widening:
    """How stored cells become floats, in the same way at every position."""

    dtype: np.dtype[Any]
    decode: Callable[[Array], Array] | None = None
    """Turns them into real units, with NaN in the gaps."""
    axis: int | None = None
    """For genotypes: the axis along which they are packed, four to a byte."""

    @property
    def T(self) -> Widening:
        return self if self.axis is None else replace(self, axis=1 - self.axis)

    def stored_box(self, *box: slice) -> list[slice]:
        """Return the rows and the columns of the stored cells that hold those in ``box``."""
        return [
            slice(x.start // PER_BYTE, -(-x.stop // PER_BYTE)) if axis == self.axis else x
            for axis, x in enumerate(box)
        ]


class _Widened(Source):
    """The cells of ``stored`` as floats of the given ``shape``. A block may be ``Packed``."""

    def __init__(self, stored: Source, widening: Widening, shape: tuple[int, int]) -> None:
        self.stored, self.widening = stored, widening
        edges = [stored.layout.row_edges, stored.layout.column_edges]
        if (axis := widening.axis) is not None and (packed := edges[axis]) is not None:
            edges[axis] = np.minimum(PER_BYTE * packed, shape[axis])
        changes: dict[str, Any] = {"row_edges": edges[0], "column_edges": edges[1], "shape": shape}
        dtype = stored.layout.dtype
        self.layout = replace(stored.layout, dtype=widening.dtype, stored_dtype=dtype, **changes)

    def read(self, rows: slice, columns: slice) -> Block:
        widening = self.widening
        cells = dense(self.stored.read(*widening.stored_box(rows, columns)))
        if widening.axis is None:
            return as_floats(widening.decode(cells) if widening.decode else cells, widening.dtype)
        bits, span = (cells, columns) if widening.axis else (cells.T, rows)
        table, skipped = np.broadcast_to(COUNTS, (len(bits), 4)), span.start % PER_BYTE
        lines: Any = Packed(bits, skipped + length(span), table)
        lines = lines.toarray()[:, skipped:] if skipped or length(span) < SHORTEST else lines
        return cast(Block, lines if widening.axis else lines.T)

    def footprint(self, rows: slice, columns: slice) -> int:
        reading = self.stored.footprint(*self.widening.stored_box(rows, columns))
        copied = self.stored.layout.dtype != self.layout.dtype  # with masks of gaps, or indices
        return reading + copied * 7 * self.nbytes(rows, columns) // 4


class Narrow(Source):
    """The ``stored`` cells, widened to floats of the shape ``size``, and put through ``views``."""

    def __init__(
        self,
        stored: Source,
        widening: Widening,
        size: tuple[int, int],
        views: tuple[Callable[[Source], Source], ...] = (),
    ) -> None:
        self.stored, self.widening, self.size, self.views = stored, widening, size, views
        bottom: Source = _Widened(stored, widening, size)
        self.top = reduce(lambda source, view: view(source), views, bottom)
        """The last of the views. Unlike any other source, it may give ``Packed`` blocks."""
        self.layout = self.top.layout

    def read(self, rows: slice, columns: slice) -> Block:
        return dense(self.top.read(rows, columns))

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.top.footprint(rows, columns)

    @property
    def packed(self) -> bool:
        """Whether ``top`` gives blocks of whole rows as ``Packed``, with a line for each row."""
        source, axis = self.top, self.widening.axis
        while isinstance(source, View) and source.keeps_packed:
            source = source.base
        return isinstance(source, _Widened) and axis == 1 and self.shape[1] >= SHORTEST

    def over(self, stored: Source) -> Narrow:
        """Return it with its cells read from another source, such as a cache or a copy."""
        return Narrow(stored, self.widening, self.size, self.views)

    def strips(
        self, rows: slice, columns: slice, height: int, packed: bool
    ) -> Iterator[tuple[Block, int]]:
        """Read a block as it is stored, and yield it widened: each strip with its first row."""
        box = self.widening.stored_box(rows, columns)
        held = self.over(_InHand(self.stored, box, self.stored.read(*box)))
        for span in spans(grouped_edges(None, length(rows), height) + rows.start):
            yield (held.top if packed else held).read(span, columns), span.start

    def strip_footprint(self, rows: slice, columns: slice) -> int:
        """Return the memory to widen a strip, beside the stored block that it comes from."""
        return self.over(_InHand(self.stored, [], np.empty(0))).footprint(rows, columns)

    def then(self, view: Callable[[Source], Source]) -> Narrow:
        """Return the same cells with one more view on top."""
        return Narrow(self.stored, self.widening, self.size, (*self.views, view))


def narrowed(source: Source) -> Narrow | None:
    """Return the same matrix as a ``Narrow``, if its stored cells take less room than it does."""
    layout = source.layout
    if layout.sparse or (layout.stored_dtype or layout.dtype).itemsize >= layout.dtype.itemsize:
        return None
    found = _taken_apart(source)
    return found if found and found.stored.total_bytes < source.total_bytes else None


def _taken_apart(source: Source) -> Narrow | None:
    if isinstance(source, Narrow):
        return source
    if isinstance(source, Flattened | DenseSource):
        return _of_array(source)
    if isinstance(source, Stacked):
        return _of_stack(source)
    passes_on = isinstance(source, Transposed | Selected) or getattr(source, "cellwise", False)
    if not (passes_on and (base := _taken_apart(cast(View, source).base))):
        return None
    if isinstance(source, Transposed):
        views = (transposed, *base.views, transposed) if base.views else ()
        return Narrow(transposed(base.stored), base.widening.T, base.size[::-1], views)
    if isinstance(source, Selected):
        return None if base.views else _of_selection(source, base)
    return base.then(partial(_rebased, source))


def _of_array(source: Flattened | DenseSource) -> Narrow:
    if isinstance(source, DenseSource):
        source = Flattened(InMemory(source.values))
    array, decode = source.array.undecoded()
    stored = Flattened(array, source.order[: len(source.shapes[0])], source.name, as_stored=True)
    return Narrow(stored, Widening(source.layout.dtype, decode), source.shape)


def _of_stack(source: Stacked) -> Narrow | None:
    parts = [x for x in map(_taken_apart, source.sources) if x and not x.views]
    kinds = {(part.widening, part.stored.layout.dtype) for part in parts}
    if len(parts) < len(source.sources) or len(kinds) > 1 or parts[0].widening.axis == 0:
        return None
    return Narrow(Stacked([part.stored for part in parts]), parts[0].widening, source.shape)


def _of_selection(source: Selected, base: Narrow) -> Narrow:
    stored, rows, columns = base.stored, source.rows, source.columns
    if (axis := base.widening.axis) is None:
        return Narrow(Selected(stored, rows, columns), base.widening, source.shape)
    stored, lines, cells = (stored, rows, columns) if axis else (transposed(stored), columns, rows)
    stored = Selected(stored, lines, None)
    if not np.array_equal(cells, np.arange(base.size[axis])):
        stored = Repacked(stored, np.asarray(cells))
    return Narrow(stored if axis else transposed(stored), base.widening, source.shape)


def _rebased(view: Any, base: Source) -> Source:
    """Return a ``cellwise`` view of another ``base`` of the same shape, with that one's chunks."""
    view, edges = copy(view), base.layout
    view.layout = replace(view.layout, row_edges=edges.row_edges, column_edges=edges.column_edges)
    view.base = base
    return cast(Source, view)


class InStrips(View):
    """A source for a sweep, which reads each block as it is stored and gives it in ``parts``.

    Its sizes are those of the stored cells. The planner adds ``row_bytes`` for each row of a strip.
    """

    def __init__(self, narrow: Narrow, packed: bool) -> None:
        super().__init__(narrow)
        self.narrow, self.packed = narrow, packed and narrow.packed
        self.row_size = narrow.nbytes(slice(0, 1), self.all_columns)
        self.best_strip = max(widened_height(self.row_size), PACKED_ROWS * self.packed)

    def read(self, rows: slice, columns: slice) -> Block:
        return self.narrow.read(rows, columns)

    def parts(self, rows: slice, height: int) -> Iterator[tuple[Block, int]]:
        return self.narrow.strips(rows, self.all_columns, height, self.packed)

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.narrow.stored.nbytes(rows, self.narrow.stored.all_columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        unpacking = 3 * widened_height(self.row_size) * self.row_size * self.packed
        return self.narrow.stored.footprint(rows, self.narrow.stored.all_columns) + unpacking

    def beneath(self) -> tuple[InStrips, Source]:
        """Return the source without its last view, whose strips may be ``Packed``, and the view."""
        narrow = self.narrow
        rest = Narrow(narrow.stored, narrow.widening, narrow.size, narrow.views[:-1])
        return InStrips(rest, packed=True), narrow.top

    def row_bytes(self, copies: float) -> int:
        """Return the memory for each row of a strip, of which a kernel makes ``copies``."""
        if self.packed:
            return self.row_size // 4 + 512
        rows = slice(0, min(self.best_strip, self.shape[0]))
        making = self.narrow.strip_footprint(rows, self.all_columns) // max(length(rows), 1)
        making = 5 * self.row_size // 4 if self.narrow.packed else making  # It is written once.
        return making + int((copies + 1) * self.row_size)  # a kernel still has the last strip


def in_strips(source: Source, packed: bool = False, view: View | None = None) -> Source:
    """Return ``source`` as an ``InStrips`` if that saves memory. ``packed`` allows such blocks.

    Any ``view`` is a ``cellwise`` one of ``source``, and is then applied to each strip.
    """
    narrow = narrowed(source)
    if narrow is None or narrow.widening.axis == 0:
        if view is None or source.layout.sparse:
            return view or source
        narrow = Narrow(source, Widening(source.layout.dtype), source.shape)
    return InStrips(narrow.then(partial(_rebased, view)) if view else narrow, packed)


class _InHand(View):
    """The cells of ``base`` in ``box``, which have been read as ``block``."""

    def __init__(self, base: Source, box: list[slice], block: Block) -> None:
        super().__init__(base)
        self.box, self.block = box, block

    def read(self, rows: slice, columns: slice) -> Block:
        top, left = (span.start for span in self.box)
        return self.block[
            rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
        ]

    def footprint(self, rows: slice, columns: slice) -> int:
        return 0
