"""Finds the files and stores that a path, a glob, a folder, a zip or a list stands for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename
from typing import Any

from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import ordered_map
from bigsvd.io import formats
from bigsvd.io.faults import reading
from bigsvd.io.formats import ZARR_METADATA, Format, tenx_samples
from bigsvd.io.scratch import ScratchFile
from bigsvd.io.variables import only_one
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import REQUESTS, DataPath, Listings, StorageOptions

Locate = Callable[[str], DataPath]
_TABLE_LOGS = (
    ({"_delta_log"}, "a Delta"),
    ({".hoodie"}, "a Hudi"),
    ({".hoodie_partition_metadata"}, "part of a Hudi"),
    ({".hoodie_partition_metadata.parquet"}, "part of a Hudi"),
    ({"manifest", "schema", "snapshot"}, "a Paimon"),
)
"""The names that mark a folder as a table whose log decides which of its files count."""
_GDAL_SIDECARS = (".aux.xml", ".msk", ".ovr", ".tfw")
_PLINK_SIDECARS = ("bim", "fam", "log", "nosex")
_WEB = ("http://", "https://")
_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA_IN_ZIP = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)", re.IGNORECASE)


def expand(
    paths: Any, storage_options: StorageOptions = None, locate: Locate | None = None
) -> list[str]:
    """Return the URLs of the files or stores that ``read`` would open, in order.

    A list keeps its order. The matches of a glob, and the contents of a folder that is not a
    store, come in natural order, without names that start with ``_`` or ``.``. A caller may
    pass ``locate``, to answer for the file system from a listing that it has.
    """
    locate = locate or Listings(storage_options).locate
    if isinstance(paths, list | tuple):
        if not paths:
            raise InputError("the list of inputs is empty")
        _look_ahead(map(str, paths), locate)
        return [url for path in paths for url in expand(path, storage_options, locate)]
    given = os.fspath(paths)
    if not given:
        raise InputError("the path of the input is empty")
    with reading(locate(given).name):
        url = resolve_latest(given, storage_options)
        if url.startswith(_WEB):  # web servers have no listings
            return [url]
        matches = [url] if locate(url).exists() else _matches(url, locate)
        found = _members_of_all(matches, locate)
    if not found:
        fault = "holds no data files" if matches else "does not exist"
        fault = "matches no file" if _WILDCARD.search(given) else fault
        raise InputError(f"{locate(given).name} {fault}")
    return list(dict.fromkeys(found))


def read_by_workers(paths: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Of paths with their storage options, leave out local text, which only this process parses."""
    for url, options in paths:
        kinds = []
        with suppress(InputError):  # the reader will report it
            kinds = [] if "://" in url else [formats.file_format(x) for x in expand(url)]
        if not (kinds and all(kind and kind.compressible for kind in kinds)):
            yield url, options


def resolve_latest(url: str, storage_options: StorageOptions = None) -> str:
    """Replace a folder ``latest`` in ``url`` by the generation that a pipeline last published.

    A file ``LATEST`` beside it names that generation. Failing that, a symbolic link is followed.
    """
    for step in reversed(list(re.finditer(r"(?:^|(?<=/))latest(?=/|$)", url))):
        output, rest = url[: step.start()], url[step.end() :]
        pointer = DataPath.at(f"{output}LATEST", storage_options)
        try:
            points = pointer.exists() and not pointer.is_folder()
        except PermissionError:  # some servers say this of any file that they lack
            continue
        if points:
            generation, *lines = pointer.read().decode().splitlines()
            # A result that a run skipped stays in the generation that made it.
            earlier = dict(line.split("\t", 1) for line in lines if "\t" in line)
            name, slash, inner = rest.lstrip("/").partition("/")
            if name in earlier:
                return output + earlier[name] + slash + inner
            return output + generation.strip() + rest
        if pointer.local and (link := Path(output, "latest").expanduser()).is_symlink():
            return f"{link.resolve()}{rest}"
    return url


def natural_order(name: str) -> list[Any]:
    """Return a sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _matches(pattern: str, locate: Locate) -> list[str]:
    """Return the URLs that match a glob.

    fsspec's ``glob`` would not do: it lists every chunk of the stores below a ``**``, and it goes
    into hidden folders and into the tables that ``_refuse_table_formats`` is for.
    """

    def walk(folder: str, steps: list[str]) -> Iterator[str]:  # folder is "" or ends in a slash
        if not steps:
            yield folder.rstrip("/")
            return
        if (path := locate(folder)).listings and folder != top and not path.is_folder():
            return
        step, names = steps[0], path.children()
        if step == "**":
            if ZARR_METADATA.intersection(names):
                return
            yield from walk(folder, steps[1:] or ["*"])
            if len(steps) == 1:
                return
        names = [step] if step in names else _visible(folder, names, locate)
        if steps[1:]:
            _look_ahead((folder + x for x in names if fnmatchcase(x, step)), locate)
        for name in names:
            if step == "**" and not Path(folder, name).is_symlink():
                yield from walk(f"{folder}{name}/", steps)
            elif step != "**" and (name == step or fnmatchcase(name, step)):
                yield from walk(f"{folder}{name}/", steps[1:])

    if (wildcard := _WILDCARD.search(pattern)) is None:
        return []
    top = pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
    return list(walk(top, pattern[len(top) :].rstrip("/").split("/")))


def _look_ahead(urls: Iterable[str], locate: Locate) -> None:
    """Ask about several remote paths at once, so that their ``listings`` can answer later."""

    def look(path: DataPath) -> None:
        with suppress(InputError, OSError, ValueError):  # this will be reported in its turn
            if not _is_zarr(path) and path.is_folder():
                path.children()

    remote = (locate(url) for url in urls if "://" in url and not url.startswith(_WEB))
    if (paths := [path for path in remote if path.listings])[1:]:
        list(ordered_map(look, paths, REQUESTS))


def _is_zarr(path: DataPath) -> bool:
    return path.fs_path.lower().endswith(".zarr")


def _members_of_all(urls: list[str], locate: Locate) -> list[str]:
    _look_ahead(urls, locate)
    return [member for url in urls for member in _members(url, locate)]


def _members(url: str, locate: Locate) -> list[str]:
    """Return ``[url]`` for a file, a store or a 10x folder, and for other folders their inputs."""
    if os.path.isfile(url):  # noqa: PTH113 (a folder may have many, and this is far quicker)
        return [url]
    path = locate(url)
    if _is_zarr(path) or not path.is_folder():
        return [url]
    if ZARR_METADATA.intersection(names := path.children()) or tenx_samples(names):
        return [url]
    inner = [f"{url.rstrip('/')}/{name}" for name in _visible(url, names, locate)]
    return _members_of_all(inner, locate)


def _visible(folder: str, names: list[str], locate: Locate) -> list[str]:
    """Return those of a folder's ``names`` that may be data, in natural order."""
    _refuse_table_formats(folder.rstrip("/"), names, locate)
    shown = (x for x in names if x[0] not in "_." and not x.endswith(_GDAL_SIDECARS))
    labels = {x[:-3] + end for x in names if x.endswith(".bed") for end in _PLINK_SIDECARS}
    return sorted((x for x in shown if x not in labels), key=natural_order)


def _refuse_table_formats(folder: str, names: list[str], locate: Locate) -> None:
    """Refuse a Delta, Iceberg, Hudi or Paimon table, in which superseded rows would count twice."""
    parent, _, last = folder.rpartition("/")
    if last == "data" or "=" in last or last.startswith("bucket-"):  # the log may be further up
        _refuse_table_formats(parent, locate(parent).children(), locate)
    logs = (locate(folder) / "metadata").children() if "metadata" in names else []
    iceberg = any(name.endswith(".metadata.json") for name in logs)
    kinds = [kind for marks, kind in _TABLE_LOGS if marks.issubset(names)]
    if iceberg or kinds:
        raise InputError(
            f"{locate(folder).name} is {'an Iceberg' if iceberg else kinds[0]} table, whose folder "
            "also holds superseded files; export it to plain Parquet, or pass the list of its "
            "current files"
        )


def zip_content(
    path: DataPath, options: ReadOptions, budget: Budget
) -> tuple[DataPath, Format, ReadOptions]:
    """Return what to read in the zip, its format, and the options that are left for its reader."""
    import fsspec

    remote = {} if path.local else {"target_options": path.fs.storage_options}
    archive = fsspec.filesystem("zip", fo=path.fs.unstrip_protocol(path.fs_path), **remote)
    root = folder = DataPath(archive, "", path.name)
    # Zipping a folder often wraps it in further folders that hold nothing else.
    while not ZARR_METADATA.intersection(names := folder.children()):
        inner = [folder / name for name in names if not _NOT_DATA_IN_ZIP.search(f"{name}/")]
        if len(inner) != 1 or not inner[0].is_folder():
            break
        folder = replace(inner[0], name=path.name)
    members = archive.find("")
    if any(basename(x) in ZARR_METADATA for x in members):
        return folder, formats.ZARR, options
    if tenx_samples(names):
        return folder, formats.TENX, options
    files = [x for x in members if formats.file_format(x) and not _NOT_DATA_IN_ZIP.search(x)]
    if named := [x for x in files if options.variable in (x, basename(x))]:
        files, options = named, replace(options, variable=None)
    if not files:
        lack = "no zarr store, and no file of a format that bigsvd reads"
        raise InputError(f"{path.name} holds {lack}")
    fault = f"{path.name} holds several files; unzip it, or choose one"
    member = root / only_one(sorted(files, key=natural_order), fault)
    kind = formats.format_of(member)
    # Text is read from start to end, and NetCDF makes its own copy. The others need to seek.
    if not kind.compressible and "nc" not in kind.extensions.split():
        copy = ScratchFile(member.name, budget)
        archive.get_file(member.fs_path, str(copy.path))
        member = replace(copy.shared(), name=member.name)
    return member, kind, options
