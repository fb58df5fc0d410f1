"""Zip files, which may hold a zarr store, a 10x folder, or files of any other format."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import fsspec

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io.formats import (
    TENX,
    ZARR,
    ZARR_MARKS,
    Format,
    file_format,
    format_of,
    imported,
    tenx_samples,
)
from bigsvd.io.inputs import natural_order
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import ScratchFile
from bigsvd.options.reading import ReadOptions

_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)", re.IGNORECASE)


@dataclass(frozen=True)
class _Unpacked(DataPath):
    """A member's copy on a disk, which lasts for as long as a reader holds this."""

    copy: ScratchFile


def read_zip(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    member, kind, options = _content(place, options, budget)
    data: Labelled = imported(kind.reader)(member, options, budget)
    return data


def zip_cells(place: DataPath, options: ReadOptions, budget: Budget) -> Iterator[Any]:
    member, kind, options = _content(place, options, budget)
    if kind.cells is None:
        raise ParameterError(f"long= is for tables, and {member.name} is not one", "long")
    yield from imported(kind.cells)(member, options, budget)


def _content(
    place: DataPath, options: ReadOptions, budget: Budget
) -> tuple[DataPath, Format, ReadOptions]:
    """What to read in the zip, its format, and the options that are left for its reader."""
    where = {} if place.local else {"target_options": place.fs.storage_options}
    archive = fsspec.filesystem("zip", fo=place.fs.unstrip_protocol(place.fs_path), **where)
    root = folder = DataPath(archive, "", place.name)
    while not ZARR_MARKS.intersection(names := folder.children()):
        inner = [folder / name for name in names if not _NOT_DATA.search(f"{name}/")]
        if len(inner) != 1 or not inner[0].is_folder():
            break
        folder = replace(inner[0], name=place.name)
    paths = archive.find("")
    if any(path.rpartition("/")[2] in ZARR_MARKS for path in paths):
        return folder, ZARR, options
    if tenx_samples(names):
        return folder, TENX, options
    files = [path for path in paths if file_format(path) and not _NOT_DATA.search(path)]
    named = [path for path in files if options.variable in (path, path.rpartition("/")[2])]
    member = root / _only(named or files, place.name)
    kind = format_of(member)
    # Text is read from start to end, and NetCDF makes its own copy. The others need to seek.
    if not kind.compressible and "nc" not in kind.extensions.split():
        copy = ScratchFile(member.name, budget)
        archive.get_file(member.fs_path, copy.place.fs_path)
        member = _Unpacked(copy.place.fs, copy.place.fs_path, member.name, copy)
    return member, kind, replace(options, variable=None) if named else options


def _only(files: list[str], name: str) -> str:
    if not files:
        raise InputError(f"{name} holds no zarr store, and no file of a format that bigsvd reads")
    if len(files) > 1:
        listing = ", ".join(sorted(files, key=natural_order)[:30]) + ", ..." * (len(files) > 30)
        raise ParameterError(
            f"{name} holds several files; unzip it, or choose one with variable=: {listing}",
            "variable",
        )
    return files[0]
