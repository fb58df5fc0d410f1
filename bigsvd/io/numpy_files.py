"""Reads NumPy's .npy and .npz and SciPy's sparse .npz, and writes .npy."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from bigsvd.blocks.flattened import Reversed, Stored
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Source, regular_edges, spans
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows, orient
from bigsvd.io.grids import unfolded_shape
from bigsvd.io.limits import check_shape
from bigsvd.io.output import densified, drain
from bigsvd.io.raw import RawArray, read_into
from bigsvd.io.scratch import Spill, require_room
from bigsvd.io.sparse import PARTS, compressed_source, sparse_source
from bigsvd.io.variables import Variable, as_labelled, choose_variable
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

PIECE_BYTES = 1_000_000


def read_npy(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with path.open() as file:
        shape, fortran, dtype = _header(file)
        if len(shape) < 2 or dtype.kind not in "biufc":
            raise InputError(f"{path.name} holds {dtype} of shape {shape}, not a matrix of numbers")
        check_shape(path.name, shape, path.size())
        array = RawArray(path, shape[::-1] if fortran else shape, dtype, file.tell())
    return as_labelled(Variable(Reversed(array) if fortran else array), options, path.name)


def read_npz(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with path.open() as file, zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        headers = {name: _header(archive.open(f"{name}.npy")) for name in names}
        for name, (shape, _, dtype) in headers.items():
            check_shape(path.name, shape, path.size())
            size = archive.getinfo(f"{name}.npy").file_size
            if size < prod(shape) * dtype.itemsize and not dtype.hasobject:
                raise InputError(f"{path.name} is cut short: {name} is too small for its shape")
        if {"format", "shape", "data"} <= set(names):
            return Labelled.plain(_sparse(archive, path, options, budget), path.name)
        found = [k for k, (shape, _, t) in headers.items() if len(shape) > 1 and t.kind in "biufc"]
    array = _unpacked(path, choose_variable(options.variable, found, path.name), budget)
    return as_labelled(Variable(array), options, path.name)


def write_npy(data: Labelled, path: Path, budget: Budget) -> None:
    """Write the cells without labels, and with each grid's dimensions restored."""
    source, shape = densified(data.source), unfolded_shape(data.rows, data.columns)
    descr = npy.dtype_to_descr(source.layout.dtype)
    by_columns = len(shape) == 2 and orient(source, budget, "prefer rows").by_columns
    with path.open("wb") as file:
        header = {"descr": descr, "fortran_order": by_columns, "shape": shape}
        npy.write_array_header_1_0(file, header)

        def append(rows: slice, block: Array) -> None:
            file.write(np.ascontiguousarray(block).data)

        swept = transposed(source) if by_columns else by_rows(source, budget, copies=1)
        drain(swept, append, budget, f"writing {data.name}", copies=1)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an array's shape, whether it is in Fortran order, and its dtype."""
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _unpacked(path: DataPath, member: str, budget: Budget) -> Stored:
    """Copy an array out of the zip, where it can only be read from its start.

    The zip is opened anew, since threads that share a ``ZipFile`` can lose their position in it.
    """
    with path.open() as packed, zipfile.ZipFile(packed).open(f"{member}.npy") as file:
        shape, fortran, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(f"{path.name} holds pickles, which can run code when read")
        count, *row = shape[::-1] if fortran else shape
        spill = Spill(path.name, dtype, budget, tuple(row))
        for span in spans(regular_edges(count, PIECE_BYTES // max(prod(row) * dtype.itemsize, 1))):
            piece = np.empty((span.stop - span.start, *row), dtype)
            read_into(file, piece, file.tell())
            spill.append(piece)
    return Reversed(spill.finish()) if fortran else spill.finish()


def _sparse(
    archive: zipfile.ZipFile, path: DataPath, options: ReadOptions, budget: Budget
) -> Source:
    """Read CSR or CSC through copies of their arrays, and any other layout whole."""
    kind, shape = (npy.read_array(archive.open(f"{x}.npy")) for x in ("format", "shape"))
    check_shape(path.name, shape.tolist(), path.size(), sparse=True)
    if (layout := kind.astype(str).item()) in ("csr", "csc"):
        with ThreadPoolExecutor(min(budget.threads, len(PARTS))) as pool:
            parts = list(pool.map(lambda part: _unpacked(path, part, budget), PARTS))
        missing = options.absent == "missing"
        return compressed_source(parts, shape.tolist(), path.name, layout == "csc", missing)
    from scipy.sparse import load_npz

    unpacked = sum(member.file_size for member in archive.infolist())
    require_room(3 * unpacked + 8 * int(shape[0]), path.name, budget)
    with path.open() as file:
        return sparse_source(load_npz(file), options)
