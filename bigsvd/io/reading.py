"""Opens any input (paths, globs, arrays, tables, or a list of them) as one labelled matrix."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from bigsvd.blocks.labels import Axis, Chosen, Labelled
from bigsvd.blocks.stack import stacked
from bigsvd.blocks.views import WithGaps, transposed
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import ordered_map
from bigsvd.io import faults
from bigsvd.io.batches import is_stream, opens_alone, read_batches, started
from bigsvd.io.choosing import positions_named, with_columns, with_rows
from bigsvd.io.days import as_days
from bigsvd.io.fields import read_fields
from bigsvd.io.formats import ZARR, ZIP, Format, extension, file_format, format_of, imported
from bigsvd.io.inputs import expand, zip_content
from bigsvd.io.maps import one_row_each
from bigsvd.io.objects import holds_arrays, read_object
from bigsvd.io.stamps import unchanged
from bigsvd.io.tables.partitions import partition_keys, with_partitions
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.paths import REQUESTS, DataPath, Listings


def read(value: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Open ``value`` as ``options`` say, with its variables side by side if there are several."""
    data = read_fields(value, options, partial(_read_variable, budget=budget))
    if options.transpose:
        columns = _with_names(data.rows)
        return replace(data, source=transposed(data.source), rows=data.columns, columns=columns)
    variable = options.variable if isinstance(options.variable, str) else None
    given = {"variable": variable, "missing": options.missing}
    given = {name: setting for name, setting in given.items() if setting is not None}
    if isinstance(value, Labelled):
        given = {**value.columns.read_with}
    if given == data.columns.read_with:
        return data
    return replace(data, columns=replace(data.columns, read_with=given))


def _read_variable(value: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Open each part of ``value``, stack their rows, and apply the choices in ``options``.

    Columns are chosen before stacking, so that parts may differ in the columns that are left out.
    """
    parts = one_row_each(list(_parts(value, options, budget.local())))
    if parts[1:] and parts[0].columns.table:
        from bigsvd.io.genotypes import joined_chromosomes

        parts = joined_chromosomes(parts)
    parts = [_with_chosen_columns(_with_column_gaps(part, options), options) for part in parts]
    more = f"{parts[0].name} and {len(parts) - 1} more"
    data = with_rows(stacked(parts, more), options.where)
    if options.absent == "missing" and not data.source.layout.absent_missing:
        raise ParameterError(
            f"absent='missing' is for sparse data, and {data.name} is dense; to make its zeros "
            "gaps, pass missing=0",
            "absent",
        )
    if options.missing is not None and data.source.layout.sparse and not options.long:
        raise ParameterError(f"missing= is for dense data, and {data.name} is sparse", "missing")
    return data


def _with_chosen_columns(data: Labelled, options: ReadOptions) -> Labelled:
    """Apply ``columns=``, unless it names categories. A table's reader has then applied it."""
    if options.returns_table and data.originals:
        wanted = {str(x) for x in listed(options.columns)}
        if wanted & set(data.rows.titles) and wanted <= {
            *data.rows.titles,
            *data.columns.headings(),
        }:
            return replace(data, columns=replace(data.columns, chosen=Chosen()))
    return with_columns(data, options.columns)


def _with_column_gaps(data: Labelled, options: ReadOptions) -> Labelled:
    """Make gaps of the markers that ``missing`` gives for single columns."""
    if not isinstance(options.missing, dict):
        return data
    known = options.long or data.columns.headings()
    positions = positions_named(list(options.missing), known, "missing", data.name)
    if data.source.layout.sparse:
        return data
    markers = {j: options.numeric_markers(name) for name, j in positions.items()}
    return replace(data, source=WithGaps(data.source, markers))


def _with_names(rows: Axis) -> Axis:
    """Name rows that are to become columns after the first label that tells them apart."""
    if rows.names is not None or rows.table is None:
        return rows
    keys = (column for _, column in rows.frame().items() if column.is_unique and not column.hasnans)
    return replace(rows, names=next(map(np.asarray, keys), None))


def _parts(value: Any, options: ReadOptions, budget: Budget) -> Iterator[Labelled]:
    """Yield a matrix for each file or object in ``value``. A nested list of numbers is one."""
    several = isinstance(value, list | tuple) and all(map(_is_matrix, value))
    if isinstance(value, Labelled):
        _refuse_rereading(value, options)
        yield value
    elif _is_path(value) or (several and all(map(_is_path, value))):
        yield from _read_paths(value, options, budget)
    elif several:
        for item in value:
            yield from _parts(item, options, budget)
    elif is_stream(value):
        first, batches = started(value)
        if opens_alone(first):
            items = [x.data if isinstance(getattr(x, "data", 0), Labelled) else x for x in batches]
            yield from _parts(items, options, budget)
        else:
            yield from read_batches(first, batches, options, budget)
    elif options.long and not hasattr(value, "columns"):
        raise ParameterError("long= is for tables: CSV, Parquet or a DataFrame", "long")
    else:
        yield read_object(value, options, budget)


def _refuse_rereading(data: Labelled, options: ReadOptions) -> None:
    """Refuse the options that only matter while a file is being opened."""
    text = ("header", "delimiter", "decimal", "encoding", "skip_rows", "quote")
    keys = ("variable", "rows", "labels", "missing", "valid_range", "long", *text)
    late = [key for key in keys if getattr(options, key) is not None]
    if options.absent and (options.absent == "missing") != data.source.layout.absent_missing:
        late.append("absent")
    if late:
        raise ParameterError(
            f"{late[0]}= has no effect on {data.name}, which is read already; give it to read",
            late[0],
        )


def _read_paths(value: Any, options: ReadOptions, budget: Budget) -> list[Labelled]:
    """Read the files that a path, a glob, a folder or a list of those stands for."""
    with Listings(options.storage_options) as listings:
        locate = listings.locate
        paths = [locate(url) for url in expand(value, options.storage_options, locate)]
        # Folders such as day=1/ become labels, except above a file that is given on its own.
        alone = _is_path(value) and paths[0].fs_path == locate(value).fs_path
        keys = [{} if alone else partition_keys(path) for path in paths]
        with unchanged([x for x in paths if file_format(x.name) not in (None, ZARR)]):
            read_files = _read_long if options.long else _read_files
            return as_days(paths, read_files(paths, keys, options, budget))


def _read_files(
    paths: list[DataPath], keys: list[dict[str, str]], options: ReadOptions, budget: Budget
) -> list[Labelled]:
    """Read each file as a matrix, with its partition ``keys`` as labels of its rows."""
    if any(keys) and options.labels is not None:
        options = replace(options, labels=[x for x in listed(options.labels) if x not in keys[0]])

    def read_file(path: DataPath) -> Labelled:
        with faults.reading(path.name):
            file, kind, remaining = _identify(path, options, budget)
            return cast(Labelled, imported(kind.reader)(file, remaining, budget.remeasured()))

    # The first goes alone, since it loads the libraries and meets any mistake in the options.
    parts, rest = [read_file(paths[0])], paths[1:]
    threads = _files_at_once(rest, budget.remeasured()) if rest[1:] else 1
    parts += ordered_map(read_file, rest, threads) if threads > 1 else map(read_file, rest)
    return with_partitions(parts, keys) if any(keys) else parts


def _files_at_once(paths: list[DataPath], budget: Budget) -> int:
    """Return how many files to open at once: several remote ones, in a quarter of the budget."""
    heaviest = 1
    for path in paths:
        kind, compression = file_format(path.name), extension(path.name)[1]
        if not (path.concurrent and kind and kind.opening) or compression:
            return 1
        fixed, copies = kind.opening
        if (size := path.info().get("size") if copies else 0) is None:
            return 1
        heaviest = max(heaviest, fixed + copies * size)
    return min(budget.memory // 4 // heaviest, 2 * REQUESTS)


def _read_long(
    paths: list[DataPath], keys: list[dict[str, str]], options: ReadOptions, budget: Budget
) -> list[Labelled]:
    """Read tables that have one cell a line. All the files together make one matrix."""
    from bigsvd.io.tables.long import keyed_cells, read_long

    def cells(path: DataPath, options: ReadOptions) -> Iterator[Any]:
        with faults.reading(path.name):
            file, kind, remaining = _identify(path, options, budget)
            if kind.cells is None:
                raise ParameterError(f"long= is for tables, and {file.name} is not one", "long")
            yield from imported(kind.cells)(file, remaining, budget.remeasured())

    name = paths[0].name + (f" and {len(paths) - 1} more" if paths[1:] else "")
    files = zip(paths, keys, strict=True)
    batches = (x for path, own in files for x in keyed_cells(partial(cells, path), own, options))
    with faults.reading(name):
        return [read_long(batches, options, name, budget)]


def _identify(
    path: DataPath, options: ReadOptions, budget: Budget
) -> tuple[DataPath, Format, ReadOptions]:
    """Return the file to read, which for a zip is inside it, with its format and its options."""
    kind = format_of(path)
    if kind is not ZARR and path.size() == 0:
        raise InputError(f"{path.name} is empty")
    while kind is ZIP:
        path, kind, options = zip_content(path, options, budget)
    return path, kind, options


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_matrix(value: Any) -> bool:
    whole = _is_path(value) or isinstance(value, Labelled) or holds_arrays(value)
    if whole or is_stream(value):
        return True
    return getattr(value, "ndim", 0) > 1 or (hasattr(value, "columns") and hasattr(value, "schema"))
