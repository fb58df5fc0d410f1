"""Writes a matrix in the format that its path's extension names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import ParameterError
from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.target import replacing_file

_WRITERS = {
    "csv": ("tables.text_writer", "write_csv"),
    "tsv": ("tables.text_writer", "write_tsv"),
    "parquet": ("tables.parquet_writer", "write_parquet"),
    "npy": ("numpy_files", "write_npy"),
    "nc": ("netcdf_writer", "write_netcdf"),
    "png": ("pictures", "write_png"),
}
"""Each is ``write(data, local_path)``."""


def write(
    data: Labelled,
    target: Place,
    chunks: Sequence[int] | None,
    overwrite: bool,
    attrs: Mapping[str, Any],
) -> None:
    ending = check_output(target)
    if ending == "zarr":
        from bigsvd.io.zarrs.matrix import write_matrix

        write_matrix(data, target, chunks, attrs)
        return
    if chunks:
        raise ParameterError(f"chunks= is for zarr, not for {target.name}", "chunks")
    module, function = _WRITERS[ending]
    writer = getattr(import_module(f"bigsvd.io.{module}"), function)
    note: dict[str, Any] = {}
    if ending in ("csv", "tsv"):
        note["labels"] = (
            [str(x) for x in data.rows.frame(slice(0, 0))] if data.rows.labelled else []
        )
    with replacing_file(target, overwrite, note) as path:
        writer(data, path)


def check_output(target: Place) -> str:
    """The extension of ``target``, if bigsvd can write it."""
    ending, compression = extension(target)
    if compression or ending not in ("zarr", *_WRITERS):
        known = ", ".join(f".{x}" for x in ("zarr", *_WRITERS))
        raise ParameterError(f"cannot tell how to write {target.name}; end it in {known}", "output")
    return ending
