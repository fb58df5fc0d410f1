"""NumPy's .npy and .npz, and the .npz in which SciPy saves a sparse matrix."""

from __future__ import annotations

import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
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
from bigsvd.io.datasets import choose, no_such_variable
from bigsvd.io.grids import unfolded_shape
from bigsvd.io.limits import check_shape
from bigsvd.io.objects import sparse_source
from bigsvd.io.output import densified, drain
from bigsvd.io.paths import DataPath
from bigsvd.io.raw import RawArray, read_into
from bigsvd.io.scratch import Spill, local_budget, require_room
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

PIECE_BYTES = 1_000_000


def read_npy(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with place.open() as file:
        shape, fortran, dtype = _header(file)
        if len(shape) < 2 or dtype.kind not in "biufc":
            raise InputError(
                f"{place.name} holds {dtype} of shape {shape}, not a matrix of numbers"
            )
        check_shape(place.name, shape, place.size())
        array = RawArray(place, shape[::-1] if fortran else shape, dtype, file.tell())
    return as_labelled(Variable(Reversed(array) if fortran else array), options, place.name)


def read_npz(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with place.open() as file, zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        headers = {name: _header(archive.open(f"{name}.npy")) for name in names}
        for name, (shape, _, dtype) in headers.items():
            check_shape(place.name, shape, place.size())
            size = archive.getinfo(f"{name}.npy").file_size
            if size < prod(shape) * dtype.itemsize and not dtype.hasobject:
                raise InputError(f"{place.name} is cut short: {name} is too small for its shape")
        if {"format", "shape", "data"} <= set(names):
            return Labelled.plain(_sparse(archive, place, options), place.name)
        found = [k for k, (shape, _, t) in headers.items() if len(shape) > 1 and t.kind in "biufc"]
        if (name := options.variable or choose(found, place.name)) not in found:
            raise no_such_variable(name, found, place.name)
        array = _unpacked(place, name)
    return as_labelled(Variable(array), options, place.name)


def write_npy(data: Labelled, path: Path, budget: Budget) -> None:
    """Grids are unfolded. The format has no place for labels."""
    source, shape = densified(data.source), unfolded_shape(data.rows, data.columns)
    descr = npy.dtype_to_descr(source.layout.dtype)
    turned = len(shape) == 2 and orient(source, budget, "prefer rows").by_columns
    with path.open("wb") as file:
        header = {"descr": descr, "fortran_order": turned, "shape": shape}
        npy.write_array_header_1_0(file, header)

        def append(rows: slice, block: Array) -> None:
            file.write(np.ascontiguousarray(block).data)

        swept = transposed(source) if turned else by_rows(source, budget)
        drain(swept, append, budget, f"writing {data.name}", copies=1)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _unpacked(place: DataPath, member: str) -> Stored:
    """A member of a zip can only be read from its start, so it is copied out once.

    The zip is opened anew, since threads that share a ``ZipFile`` can lose their place in it.
    """
    with place.open() as packed, zipfile.ZipFile(packed).open(f"{member}.npy") as file:
        shape, fortran, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(f"{place.name} holds pickles, which can run code when read")
        count, *row = shape[::-1] if fortran else shape
        spill = Spill(place.name, dtype, local_budget(), tuple(row))
        for span in spans(regular_edges(count, PIECE_BYTES // max(prod(row) * dtype.itemsize, 1))):
            piece = np.empty((span.stop - span.start, *row), dtype)
            read_into(file, piece, file.tell())
            spill.append(piece)
    return Reversed(spill.finish()) if fortran else spill.finish()


def _sparse(archive: zipfile.ZipFile, place: DataPath, options: ReadOptions) -> Source:
    kind, shape = (npy.read_array(archive.open(f"{x}.npy")) for x in ("format", "shape"))
    check_shape(place.name, shape.tolist(), place.size(), sparse=True)
    if (layout := kind.astype(str).item()) in ("csr", "csc"):
        with ThreadPoolExecutor(min(local_budget().threads, len(PARTS))) as pool:
            jobs = [pool.submit(copy_context().run, _unpacked, place, part) for part in PARTS]
        parts = [job.result() for job in jobs]
        missing = options.absent == "missing"
        return compressed_source(parts, shape.tolist(), place.name, layout == "csc", missing)
    from scipy.sparse import load_npz

    unpacked = sum(member.file_size for member in archive.infolist())
    require_room(3 * unpacked + 8 * int(shape[0]), place.name, local_budget())
    with place.open() as file:
        return sparse_source(load_npz(file), options)
