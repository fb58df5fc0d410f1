"""Finds the data in a zip file: a zarr store, a 10x folder, or a file of any other format."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from posixpath import basename

import fsspec

from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io import formats
from bigsvd.io.inputs import natural_order
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import ScratchFile
from bigsvd.options.reading import ReadOptions

_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)", re.IGNORECASE)


@dataclass(frozen=True)
class _Unpacked(DataPath):
    """The path of a member's copy on a disk, which lasts for as long as a reader holds the path."""

    copy: ScratchFile


def zip_content(
    path: DataPath, options: ReadOptions, budget: Budget
) -> tuple[DataPath, formats.Format, ReadOptions]:
    """Return what to read in the zip, its format, and the options that are left for its reader."""
    remote = {} if path.local else {"target_options": path.fs.storage_options}
    archive = fsspec.filesystem("zip", fo=path.fs.unstrip_protocol(path.fs_path), **remote)
    root = folder = DataPath(archive, "", path.name)
    # Zipping a folder often wraps it in further folders that hold nothing else.
    while not formats.ZARR_METADATA.intersection(names := folder.children()):
        inner = [folder / name for name in names if not _NOT_DATA.search(f"{name}/")]
        if len(inner) != 1 or not inner[0].is_folder():
            break
        folder = replace(inner[0], name=path.name)
    members = archive.find("")
    if any(basename(x) in formats.ZARR_METADATA for x in members):
        return folder, formats.ZARR, options
    if formats.tenx_samples(names):
        return folder, formats.TENX, options
    files = [x for x in members if formats.file_format(x) and not _NOT_DATA.search(x)]
    if named := [x for x in files if options.variable in (x, basename(x))]:
        files, options = named, replace(options, variable=None)
    member = root / _only(files, path.name)
    kind = formats.format_of(member)
    # Text is read from start to end, and NetCDF makes its own copy. The others need to seek.
    if not kind.compressible and "nc" not in kind.extensions.split():
        copy = ScratchFile(member.name, budget)
        archive.get_file(member.fs_path, str(copy.path))
        member = _Unpacked(copy.data_path.fs, str(copy.path), member.name, copy)
    return member, kind, options


def _only(files: list[str], name: str) -> str:
    if not files:
        raise InputError(f"{name} holds no zarr store, and no file of a format that bigsvd reads")
    if len(files) > 1:
        listing = ", ".join(sorted(files, key=natural_order)[:30])
        raise ParameterError(
            f"{name} holds several files; unzip it, or choose one with variable=: {listing}"
            + (", ..." if len(files) > 30 else ""),
            "variable",
        )
    return files[0]
