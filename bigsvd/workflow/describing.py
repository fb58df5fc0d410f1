"""Turns what a stage's function returned into files to store, a summary and measures."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from bigsvd.decompose.compression import Compressed
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import describe
from bigsvd.recommendation.lists import Lists
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Stage

NAMES_KEPT = 100
"""A record holds at most this many of a matrix's column names."""


@dataclass
class StageOutput:
    """What a stage gave, before it is stored."""

    kind: str
    files: dict[str, Any]
    """Each matrix, model or page to store, by the end of its name: ``.zarr``, ``.model.zarr``.

    A ``str`` in its place is the key of an earlier result to pass on.
    """
    summary: dict[str, Any]
    measures: dict[str, float | None]
    budget: Budget | None = None
    """The budget of an imputation's fit. Its write shares it, and so cannot be refused later."""
    notes: list[str] = field(default_factory=list)
    """What the run's record should say, though it is no reason to stop."""
    sums: Iterable[tuple[date, bytes]] = ()
    """The sums to keep for each day that an updating model has taken in."""


def described(pipeline: Pipeline, stage: Stage, value: Any, model: Any = None) -> StageOutput:
    """Return the files, summary and measures of ``value``, which ``model`` may have made."""
    if value is None:
        raise InputError(f"{stage.use} returned None; return a matrix or a model")
    if isinstance(value, Decomposition):
        return described_model(value)
    if isinstance(value, Compressed):
        return StageOutput("Compressed", {".zarr": value}, value.summary(), _measures(value.model))
    if isinstance(value, Imputer):
        return StageOutput("Imputer", {".zarr": value}, value.summary(), {})
    if isinstance(value, Imputation):
        return _described_imputation(pipeline, stage, value)
    if hasattr(type(value), "suffix") and hasattr(value, "summary"):  # such as a report
        return StageOutput(type(value).__name__, {value.suffix: value}, value.summary(), {})
    matrix = as_matrix(value)
    info, notes = describe(matrix.data), {"model_id": model.id} if model else {}
    notes |= {"axes_id": model.id} if pipeline.uses_axes(stage) else {}
    files = _in_formats(pipeline, stage, Matrix(matrix.data, matrix.attrs | notes))
    summary: dict[str, Any] = {"shape": info.shape, "dtype": info.dtype, "labels": info.labels}
    summary |= {"columns": info.columns and info.columns[:NAMES_KEPT], **notes}
    m, n = matrix.shape
    measures: dict[str, float | None] = {"rows": m, "columns": n}
    if isinstance(value, Lists) and value.attrs:
        summary |= value.attrs
        measures["ndcg"] = value.attrs["ndcg"]
    if isinstance(value, Lists) and stage.stores_model:
        files[".model.zarr"] = value.model
    return StageOutput("Matrix", files, summary, measures)


def described_model(model: Decomposition) -> StageOutput:
    return StageOutput("Decomposition", {".zarr": model}, model.summary(), _measures(model))


def _described_imputation(pipeline: Pipeline, stage: Stage, value: Imputation) -> StageOutput:
    filled = Matrix(value.filled.data, {"model_id": value.model.id})
    summary: dict[str, Any] = {**value.summary(), "labels": filled.data.rows.titles}
    # Ratings are made dense only if someone asks for that.
    wanted = stage.settings.format or pipeline.is_consumed(stage.name)
    dense = wanted or not value.input.data.source.layout.absent_missing
    files = {**(_in_formats(pipeline, stage, filled) if dense else {}), ".model.zarr": value.model}
    further = dict(stage.settings.further_files)
    if stage.keeps_rows and not value.input.data.source.layout.absent_missing:
        files = {".zarr": filled} | files  # which later nights learn from
        further = {".mask.zarr": ("mask", 0), ".std.zarr": ("std", 0), **further}
    for ending, (kind, seed) in further.items():
        files[ending] = Matrix(value.view(kind, seed).data, filled.attrs)
    if stage.keeps_rows and (categories := value.model.categories):
        from bigsvd.imputation.categories.keeping import mask_to_keep

        files[".mask.zarr"] = mask_to_keep(files[".mask.zarr"], value.input.data.rows, categories)
    found, m, n = value.diagnostics, len(filled), value.model.columns.size
    width = n + sum(x.column is None for x in value.model.categories)
    left_out = m * width - (m - found.empty_rows) * (width - found.empty_columns)
    gaps, error = (left_out + found.gaps) / (m * width), summary["diagnostics"]["error"]
    measures = {"rows": m, "columns": n, "gaps": gaps, "error": error}
    return StageOutput("Imputation", files, summary, measures)


def _in_formats(pipeline: Pipeline, stage: Stage, matrix: Matrix) -> dict[str, Any]:
    """Return the files to store. Later stages read zarr, which loses no digit or label."""
    first = ["zarr"] if pipeline.is_consumed(stage.name) else []
    return {f".{ending}": matrix for ending in (*first, stage.settings.format or "zarr")}


def _measures(model: Decomposition) -> dict[str, float | None]:
    return {
        "rows": model.n_rows,
        "columns": model.columns.size,
        "rank": model.rank,
        "variance": float(model.explained_variance_ratio.sum()),
        "error": float(model.relative_error[-1]),
    }
