"""Writes a matrix in the format that its path's extension names."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled, plain_json
from bigsvd.blocks.memory import DenseSource
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, current_options, using
from bigsvd.execution.resources import memory_limit
from bigsvd.io.formats import WRITERS, extension, imported
from bigsvd.io.paths import DataPath
from bigsvd.io.target import replacing_file
from bigsvd.options.running import RunOptions


def write(
    data: Labelled,
    target: DataPath,
    chunks: Sequence[int] | None,
    overwrite: bool,
    attrs: Mapping[str, Any],
    budget: Budget,
) -> None:
    ending = check_format(target.name)
    if ending == "zarr":
        from bigsvd.io.zarrs.matrix import write_matrix

        write_matrix(data, target, chunks, attrs, budget)
        return
    if chunks:
        raise ParameterError(f"chunks= is for zarr, not for {target.name}", "chunks")
    if not data.source.shape[1] or (ending == "png" and not data.source.shape[0]):
        raise InputError(f"{data.name} has no cells to write to {target.name}")
    note: dict[str, Any] = {"attrs": plain_json(attrs)}
    if ending in ("csv", "tsv"):
        from bigsvd.io.tables.writers import column_names

        note |= {"labels": column_names(data)[1], "named": data.columns.labelled}
    with replacing_file(target, overwrite, note, budget) as path:
        imported(WRITERS[ending])(data, path, budget)


def load_writer(ending: str) -> None:
    """Write one cell in this format, so that a job planned afterwards counts its libraries."""
    if ending in WRITERS and current_options().memory:
        with TemporaryDirectory() as folder, using(RunOptions(memory=memory_limit())):
            cell = Labelled.plain(DenseSource(np.zeros((1, 1))))
            write(cell, DataPath.at(f"{folder}/cell.{ending}"), None, False, {}, budget_for())


def check_format(path: str | os.PathLike[str]) -> str:
    """The extension of ``path``, if bigsvd can write a matrix in that format."""
    ending, compression = extension(os.fspath(path))
    if compression or ending not in ("zarr", *WRITERS):
        known = ", ".join(f".{x}" for x in ("zarr", *WRITERS))
        raise ParameterError(f"cannot tell how to write {path}; end it in {known}", "output")
    return ending
