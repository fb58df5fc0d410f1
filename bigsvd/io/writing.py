"""Writes a matrix in the format that its path's extension names."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled, plain_json
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io.formats import WRITERS, extension, imported
from bigsvd.io.narrowing import in_dtype
from bigsvd.io.target import replacing_file
from bigsvd.options.writing import WriteOptions
from bigsvd.paths import DataPath

PANDAS_BYTES = 70_000_000
"""The growth in resident memory from importing pandas, with Arrow."""


def write(
    data: Labelled,
    target: DataPath,
    chunks: Sequence[int] | None,
    overwrite: bool,
    attrs: Mapping[str, Any],
    budget: Budget,
    form: WriteOptions | None = None,
) -> None:
    """Write ``data`` to ``target``, which appears whole or not at all.

    ``chunks`` gives the rows, and perhaps the columns, of a zarr chunk. ``attrs`` are stored too.
    """
    ending, form = check_format(target.name), form or WriteOptions()
    form.check(ending)
    if form.dtype:
        data = in_dtype(data, form.dtype, ending)
    if ending == "zarr":
        from bigsvd.io.zarrs.matrix import write_matrix

        if data.originals:
            from bigsvd.io.tables.original import with_flags_of_levels

            data = with_flags_of_levels(data)
        # Tables of labels take pandas, and are written before dense cells but after sparse ones.
        pandas = bool(data.rows.table or data.columns.table) and not data.source.layout.sparse
        write_matrix(data, target, chunks, attrs, less_writer(budget, ending, pandas))
        return
    if chunks:
        raise ParameterError(f"chunks= is for zarr, not for {target.name}", "chunks")
    if not (data.source.shape[1] or data.originals) or (
        ending == "png" and not data.source.shape[0]
    ):
        raise InputError(f"{data.name} has no cells to write to {target.name}")
    spare = less_writer(budget, ending)  # It must see what was loaded before the writer's imports.
    note: dict[str, Any] = {"attrs": plain_json(attrs)}
    if ending in ("csv", "tsv"):
        from bigsvd.io.tables.writers import text_note

        note |= text_note(data)
    with replacing_file(target, overwrite, note, budget) as path:
        vector = {"vector": form.vector} if form.vector else {}
        imported(WRITERS[ending].function)(data, path, spare, **vector)


def form_of(dtype: Any, vector: Any) -> WriteOptions:
    """Return the options for a ``dtype`` in any of NumPy's spellings. ``write`` checks them."""
    with suppress(TypeError):
        dtype = dtype if dtype is None else np.dtype(dtype).name
    return WriteOptions(dtype, vector)


def less_writer(budget: Budget, ending: str, pandas: bool = False) -> Budget:
    """Return what is left of ``budget`` once this format's libraries, and any ``pandas``, load.

    ``write`` does this itself. A verb does it too, to refuse a job before a long fit.
    """
    if not (budget.whole_process and budget.options.memory):
        return budget  # it bounds only what a call adds
    writer = WRITERS.get(ending)  # every budget leaves room for zarr
    size = writer.megabytes * 10**6 if writer else 0
    if (pandas or (writer and writer.imports_pandas)) and "pandas" not in sys.modules:
        size += PANDAS_BYTES
    return budget.less(size)


def check_format(path: str | os.PathLike[str]) -> str:
    """Return the extension of ``path``, if bigsvd can write a matrix in that format."""
    ending, compression = extension(os.fspath(path))
    if compression or ending not in ("zarr", *WRITERS):
        known = ", ".join(f".{x}" for x in ("zarr", *WRITERS))
        raise ParameterError(f"cannot tell how to write {path}; end it in {known}", "output")
    return ending
