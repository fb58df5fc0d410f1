"""Chooses the stages that suit a matrix, and spells them as a pipeline file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bigsvd.cli.sniffing import gaps_and_units
from bigsvd.io.paths import DataPath
from bigsvd.matrix import Matrix
from bigsvd.prepare.weights import LATITUDES

CONFIG = """\
# Where to compute: threads on this machine.
# memory: 4GB   # default: half of what the process may use
# workers: 4    # default: one for each core
"""
FEW_COLUMNS = 200
RANK = 20


def plain_name(path: str) -> str:
    stem = path.rstrip("/").rpartition("/")[2].partition(".")[0]
    return "-".join(re.findall(r"[^\W_]+", stem))[:60].lower() or "analysis"


def pipeline_text(
    name: str, x: Matrix, inputs: Sequence[str], reading: Mapping[str, Any], folder: Path
) -> str:
    paths = [_located(path, folder, reading.get("storage_options")) for path in inputs]
    read = {"path": paths if len(paths) > 1 else paths[0], **reading}
    lines = [
        f"# For {x.shape[0]:,} rows of {x.shape[1]:,} columns. Paths are relative to this file.",
        f"name: {_spelled(name)}",
        f"output: ../results/{name}  # the results are in its latest/",
    ]
    if read.pop("storage_options", None):  # they may be secret, so they are not copied
        lines.append('# storage_options: {key: "${KEY}", secret: "${SECRET}"}  # give yours here')
    lines += ["stages:", "  data:", "    use: read"]
    lines += [f"    {key}: {_spelled(value)}" for key, value in read.items()]
    *stages, report = _stages(x)
    lines += [f"  {stage}" for stage in stages]
    needs = "" if find_spec("matplotlib") else "# With bigsvd's plot extra installed:\n  # "
    return "\n".join([*lines, f"  {needs}{report}", ""])


def _stages(x: Matrix) -> Iterator[str]:
    """The last is the report."""
    layout, grid = x.data.source.layout, x.data.columns.grid
    if layout.absent_missing:
        yield "tastes: {use: impute, input: data}"
        yield "top: {use: recommend, model: tastes, input: data, top: 10, format: csv}"
        yield "report: {use: report, model: tastes, input: data}"
        return
    gaps, unlike = (False, False) if layout.sparse else gaps_and_units(x)
    rows = "filled" if gaps else "data"
    if gaps:
        yield "filled: {use: impute, input: data}"
    few = x.shape[1] <= FEW_COLUMNS
    options = "variance: 0.95" if few else f"rank: {max(min(RANK, x.shape[0] // 2), 1)}"
    if unlike and x.columns:
        yield "# The columns seem to be in different units, so each is scaled."
        options += ", scale: true"
    if grid and any(name.lower() in LATITUDES for name in grid.coords):
        options += ", weights: coslat"
    yield f"model: {{use: pca, input: {rows}, {options}}}"
    yield f"scores: {{use: transform, model: model, input: {rows}}}"
    yield f"report: {{use: report, model: model, input: data{', imputer: filled' * gaps}}}"


def _located(path: str, folder: Path, storage_options: Mapping[str, Any] | None) -> str:
    place = DataPath.at(path, storage_options)
    if not place.local:
        return place.name  # which leaves out any password
    if Path(place.fs_path).is_relative_to(folder.absolute().parent):
        return os.path.relpath(place.fs_path, folder)
    return place.fs_path


def _spelled(value: Any) -> str:
    """JSON is YAML. Braces in a name are doubled, since a pipeline would fill them in."""
    return re.sub(r"\{[^{}]*\}", r"{\g<0>}", json.dumps(value, ensure_ascii=False))
