"""A matrix with its labels, as a store of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from bigsvd.blocks.labels import Labelled, Quantity, plain_json
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io.grids import UNNAMED_VARIABLE, variable_name
from bigsvd.io.paths import DataPath
from bigsvd.io.zarrs.axes import read_axis, write_axis
from bigsvd.io.zarrs.dense import read_dense, write_dense
from bigsvd.io.zarrs.group import Written, drafting
from bigsvd.io.zarrs.sparse import read_sparse, write_sparse
from bigsvd.options.reading import ReadOptions


def values_name(store: Written) -> str:
    """The array that holds a dense matrix's cells."""
    return str(store.mark.get("values", UNNAMED_VARIABLE))


def write_matrix(
    data: Labelled,
    target: DataPath,
    chunks: Sequence[int] | None,
    attrs: Mapping[str, Any],
    budget: Budget,
) -> None:
    if chunks and data.source.layout.sparse:
        raise ParameterError(f"chunks= is for dense data, and {data.name} is sparse", "chunks")
    with drafting(target, "matrix", plain_json(attrs)) as draft:
        name, quantity = variable_name(data), (data.quantity or Quantity()).to_json()
        draft.taken.add(name.lower())
        if data.quantity:
            draft.mark["quantity"] = quantity
            draft.group.update_attributes(quantity["file_attrs"])
        if data.source.layout.sparse:
            write_sparse(draft, data, budget)
            return
        axes = [write_axis(draft, data.rows, "row"), write_axis(draft, data.columns, "column")]
        draft.mark["axes"] = {"row": axes[0].entry, "column": axes[1].entry}
        if name != UNNAMED_VARIABLE:
            draft.mark.update(version=2, values=name)
        write_dense(draft, name, data.source, axes, budget, chunks, quantity["attrs"])


def read_matrix(store: Written, options: ReadOptions) -> Labelled:
    rows, columns = store.mark["axes"]["row"], store.mark["axes"]["column"]
    if "sparse" in store.mark:
        source = read_sparse(store, options.absent)
    else:
        source = read_dense(store, values_name(store), rows, options.numeric_markers())
    axes = read_axis(store, rows), read_axis(store, columns)
    quantity = Quantity.from_json(store.mark.get("quantity"))
    return Labelled(source, *axes, store.place.name, store.mark["attrs"], quantity=quantity)
