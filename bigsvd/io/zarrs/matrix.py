"""A matrix with its labels, as a store of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import ParameterError
from bigsvd.io.places import Place
from bigsvd.io.values import plain_json
from bigsvd.io.variables import numeric_markers
from bigsvd.io.zarrs.axes import read_axis, write_axis
from bigsvd.io.zarrs.dense import read_dense, write_dense
from bigsvd.io.zarrs.group import Written, drafting
from bigsvd.io.zarrs.sparse import read_sparse, write_sparse
from bigsvd.options.reading import ReadOptions

VALUES = "data"


def write_matrix(
    data: Labelled, target: Place, chunks: Sequence[int] | None, attrs: Mapping[str, Any]
) -> None:
    if chunks and data.source.layout.sparse:
        raise ParameterError(f"chunks= is for dense data, and {data.name} is sparse", "chunks")
    with drafting(target, "matrix", plain_json(attrs)) as draft:
        draft.taken.add(VALUES)
        if data.source.layout.sparse:
            write_sparse(draft, data)
            return
        axes = [write_axis(draft, data.rows, "row"), write_axis(draft, data.columns, "column")]
        draft.mark["axes"] = {"row": axes[0].entry, "column": axes[1].entry}
        write_dense(draft, VALUES, data.source, axes, chunks)


def read_matrix(store: Written, options: ReadOptions) -> Labelled:
    rows, columns = store.mark["axes"]["row"], store.mark["axes"]["column"]
    if "sparse" in store.mark:
        source = read_sparse(store, options.absent)
    else:
        source = read_dense(store, VALUES, rows, numeric_markers(options))
    axes = read_axis(store, rows), read_axis(store, columns)
    return Labelled(source, *axes, store.place.name, store.mark["attrs"])
