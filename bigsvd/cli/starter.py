"""Looks at a matrix's first rows, chooses the stages that suit it, and writes them as YAML."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from posixpath import basename
from typing import Any

import numpy as np

from bigsvd.blocks.geography import coordinate_for
from bigsvd.blocks.labels import REFERENCE
from bigsvd.cli import long_tables
from bigsvd.errors import InputError
from bigsvd.io.formats import ZIP, file_format
from bigsvd.io.inputs import expand
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath
from bigsvd.verbs.definitions import read

CONFIG = """\
# Where to compute: threads on this machine.
# memory: 4GB   # default: half of what the process may use
# workers: 4    # default: one for each core
"""
NIGHTLY = [
    "# The first run fits on all the files, and later runs take only the new ones.",
    "checks: true  # judge each night's sensors, by limits that are learnt from the earlier days",
]
FEW_COLUMNS = 200
RANK = 20
"""The rank that is kept of a matrix with more than ``FEW_COLUMNS``."""
INSPECTED_CELLS = 5_000_000
"""Only the first rows are looked at, so that a starter for a terabyte is as quick as any."""
_SHAPING = {"long", "absent", "columns", "labels", "where", "transpose"}
"""With any of these flags, the user has said what the matrix is."""


def plain_name(path: str) -> str:
    """Return a name for a pipeline, made of the letters and digits in a file's name."""
    stem = path.rstrip("/").rpartition("/")[2].partition(".")[0]
    return "-".join(re.findall(r"[^\W_]+", stem))[:60].lower() or "analysis"


def pipeline_text(
    name: str, x: Matrix, inputs: Sequence[str], reading: Mapping[str, Any], folder: Path
) -> str:
    """Return a pipeline file, to go in ``folder``, that reads ``inputs`` as ``x`` was read."""
    paths = [_written_path(path, folder, reading.get("storage_options")) for path in inputs]
    stage = {"path": paths if len(paths) > 1 else paths[0], **reading}
    has_readings = not (
        reading.keys() & {"long", "transpose"} or x.data.source.layout.absent_missing
    )
    nightly = has_readings and bool(_dated_files(inputs, reading))
    if nightly and (labels := _with_calendar(x)) and not reading.keys() & _SHAPING:
        stage["labels"], x = labels, opened(inputs, {**reading, "labels": labels})[0]
    rows = "dated files" if nightly else f"{x.shape[0]:,} rows"
    lines = [
        f"# For {rows} of {x.shape[1]:,} columns. Paths are relative to this file.",
        f"name: {_yaml(name)}",
        f"output: ../results/{name}  # the results are in its latest/",
    ]
    if stage.pop("storage_options", None):  # they may be secret, so they are not copied
        lines.append('# storage_options: {key: "${KEY}", secret: "${SECRET}"}  # give yours here')
    lines += NIGHTLY if nightly else []
    lines += ["stages:", "  data:", "    use: read"]
    lines += [f"    {key}: {_yaml(value)}" for key, value in stage.items()]
    *stages, report = _stages(x, reading, nightly)
    lines += [f"  {stage}" for stage in stages]
    needs = "" if find_spec("matplotlib") else "# With bigsvd's plot extra installed:\n  # "
    return "\n".join([*lines, f"  {needs}{report}", ""])


def opened(inputs: Sequence[str], reading: Mapping[str, Any]) -> tuple[Matrix, dict[str, Any]]:
    """Return the matrix, and the options that were added if it is a table of one cell a line."""
    try:
        return _opened(inputs, reading)
    except InputError:
        if len(files := _dated_files(inputs, reading)) < 2:
            raise
        # A nightly job takes files whose sensors differ, and waits for a newest that is unfinished.
        options = reading.get("storage_options")
        return _opened([max(files[-6:-1], key=lambda x: DataPath.at(x, options).size())], reading)


def _opened(inputs: Sequence[str], reading: Mapping[str, Any]) -> tuple[Matrix, dict[str, Any]]:
    if reading.keys() & _SHAPING:
        return read(list(inputs), **reading), {}
    try:
        x = read(list(inputs), **reading)
    except InputError as error:
        try:
            long = long_tables.options_for_labels(inputs, reading)
        except InputError:
            long = {}
        if not long:
            raise error from None
    else:
        plain = all(x.shape) and x.shape[1] <= 4 and not x.data.source.layout.sparse
        if not plain or x.data.rows.grid or not all(map(_may_be_long, inputs)):
            return x, {}
        table = long_tables.lines_of_matrix(_head(x))
        numeric = [name for name in table.columns if name not in x.data.rows.titles]
        if not (long := long_tables.long_options(table, numeric)):
            return x, {}
    long = {key: value for key, value in long.items() if key not in reading}
    return read(list(inputs), **reading, **long), long


def _dated_files(inputs: Sequence[str], reading: Mapping[str, Any]) -> list[str]:
    """Return the files in folders or globs, oldest first, or none unless all paths have dates."""
    from bigsvd.workflow.inputs.feed import NOT_DATA
    from bigsvd.workflow.spec.days import day_in

    options, found = reading.get("storage_options"), []
    for path in inputs:
        # A date in the name of the folder that was given says nothing of its files.
        top = DataPath.at(re.sub(r"[^/]*[*?\[].*", "", path) or ".", options).fs_path.rstrip("/")
        for url in (x for x in expand(path, options) if not NOT_DATA.fullmatch(basename(x))):
            if not (day := day_in(DataPath.at(url, options).fs_path.removeprefix(top))):
                return []
            found.append((day, url))
    return [url for _, url in sorted(found)]


def _with_calendar(x: Matrix) -> list[str]:
    """Return the labels to name if a month or an hour, being a number, was read as data."""
    from bigsvd.imputation.timeline.dates import PARTS

    parts = [name for name in x.data.columns.headings() if name.lower() in PARTS]
    if not (parts and x.data.rows.titles and len(parts) < x.shape[1]):
        return []
    numeric = x.data.rows.frame(slice(0, 1)).select_dtypes("number")
    return [*map(str, numeric), *parts]


def _may_be_long(path: str) -> bool:
    """Return whether ``long`` may apply to a path: a table, or a folder or an archive of them."""
    kind = file_format(path.rstrip("/"))
    return kind is None or kind is ZIP or kind.cells is not None


def _stages(x: Matrix, reading: Mapping[str, Any], nightly: bool) -> Iterator[str]:
    """Yield a line of YAML for each stage. The last is the report."""
    if x.data.source.layout.absent_missing:
        yield "tastes: {use: impute, input: data}"
        yield "top: {use: recommend, model: tastes, input: data, top: 10, format: csv}"
        yield "similar: {use: similar, model: tastes, top: 10, format: csv}"
        yield "report: {use: report, model: tastes, input: data}"
        return
    if long_tables.holds_choices(reading):
        yield "top: {use: recommend, input: data, top: 10, format: csv}"
        yield "similar: {use: similar, model: top, top: 10, format: csv}"
        yield "report: {use: report, model: top}"
        return
    yield from _pca_stages(x, nightly)


def _pca_stages(x: Matrix, nightly: bool) -> Iterator[str]:
    layout, grid = x.data.source.layout, x.data.columns.grid
    genotypes = REFERENCE in x.data.columns.titles and x.data.columns.table
    gaps, mixed_units = (False, False) if layout.sparse or genotypes else _gaps_and_mixed_units(x)
    few, update = x.shape[1] <= FEW_COLUMNS, ", update: true" if nightly else ""
    if nightly and not layout.sparse and (few or _has_sensors(x)):
        gaps = True  # some night will have them
    rows = "filled" if gaps else "data"
    if gaps:
        limits = ", warn: {gaps: 0.5}, expect: {gaps: 0.9}" if nightly and not grid else ""
        yield f"filled: {{use: impute, input: data{update}{limits}}}"
    options = "variance: 0.95" if few else f"rank: {max(min(RANK, x.shape[0] // 2), 1)}"
    if genotypes:
        options += ", gaps: mean, scale: binomial"
    if mixed_units and x.columns:
        yield "# The columns seem to be in different units, so each is scaled."
        options += ", scale: true"
    if coordinate_for(grid, "latitude", rotated=True):
        options += ", weights: coslat"
    yield f"model: {{use: pca, input: {rows}, {options}{update}}}"
    if nightly:
        yield f"scores: {{use: transform, model: model, input: {rows}, partition: date}}"
        yield "report: {use: report, model: model}"
        return
    yield f"scores: {{use: transform, model: model, input: {rows}}}"
    yield f"report: {{use: report, model: model, input: data{', imputer: filled' if gaps else ''}}}"


def _has_sensors(x: Matrix) -> bool:
    """Return whether ``x`` is a table of named columns whose rows have times."""
    from bigsvd.workflow.inputs.hashing import times_of

    return bool(x.columns) and not np.isnan(times_of(_head(x).data.rows, [], 0)).all()


def _gaps_and_mixed_units(x: Matrix) -> tuple[bool, bool]:
    """Return whether ``x`` has gaps outside empty rows and columns, and if its spreads differ."""
    cells = _head(x).to_numpy()
    seen = np.isfinite(cells)
    cells = cells[np.ix_(seen.any(axis=1), seen.any(axis=0))]
    spreads = np.nanstd(cells, axis=0)
    spreads = spreads[spreads > 0]
    return bool(np.isnan(cells).any()), bool(len(spreads) and spreads.max() > 10 * spreads.min())


def _head(x: Matrix) -> Matrix:
    return as_matrix(x, ReadOptions(where=f"0:{max(INSPECTED_CELLS // x.shape[1], 2)}"))


def _written_path(path: str, folder: Path, storage_options: Mapping[str, Any] | None) -> str:
    """Return ``path`` as the pipeline in ``folder`` gives it: relative, if it is in the project."""
    location = DataPath.at(path, storage_options)
    if not location.local:
        return location.name  # which leaves out any password
    if Path(location.fs_path).is_relative_to(folder.absolute().parent):
        return os.path.relpath(location.fs_path, folder)
    return location.fs_path


def _yaml(value: Any) -> str:
    """Return JSON, which is also YAML, with the braces doubled that a pipeline would fill in."""
    return re.sub(r"\{[^{}]*\}", r"{\g<0>}", json.dumps(value, ensure_ascii=False))
