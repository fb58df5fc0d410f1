"""Opens a stage's inputs, calls its function or updates its model, and describes what it gave."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from bigsvd.decompose.compression import Compressed
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError, UnseenPeriodError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.series import shared_budgets
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import describe, surveyed
from bigsvd.recommendation.lists import Lists
from bigsvd.verbs.loading import load
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.inputs.files import row_range
from bigsvd.workflow.output.builder import open_stored
from bigsvd.workflow.records import Result
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.checks import DRIFT
from bigsvd.workflow.spec.days import Spans
from bigsvd.workflow.spec.stage import Stage

log = logging.getLogger("bigsvd")

NAMES_KEPT = 100
"""A record holds at most this many of a matrix's column names."""
ROTATION = 10.0
"""A component that turns by more degrees than this in one night is reported."""
_LIGHTEST = 1e-30
"""The least weight that rows get, which keeps their sums from underflowing."""


@dataclass(frozen=True)
class StageOutput:
    """What a stage gave, before it is stored."""

    kind: str
    files: dict[str, Any]
    """Each matrix, model or page to store, by the end of its name: ``.zarr``, ``.model.zarr``."""
    summary: dict[str, Any]
    measures: dict[str, float | None]
    budget: Budget | None = None
    """The budget of an imputation's fit. Its write shares it, and so cannot be refused later."""


class StageRunner:
    """Runs the stages of one plan. ``results`` holds the result of each stage so far.

    Each is read back from where it is stored, so a resumed run sees just what an unbroken one does.
    """

    def __init__(self, plan: RunPlan, results: Mapping[str, Result]) -> None:
        self.plan, self.results, self.store = plan, results, plan.output.store
        self._opened: dict[str, Matrix] = {}

    def run(self, stage: Stage) -> StageOutput:
        """Return what the stage gives. A matrix stays lazy until it is stored."""
        settings = stage.settings
        if stage.function.only_opens:
            matrix = self._matrix_of(stage.name)
            files = {f".{settings.format or 'zarr'}": matrix}
            stored = settings.format or settings.partition
            return replace(self._described(stage, matrix), files=files if stored else {})
        inputs = {key: self.open_input(stage, key) for key in stage.roles}
        arguments = self._arguments(stage) | inputs
        if settings.update and not self.plan.night.fresh:
            published = self._model_of(stage.name, self.plan.published[stage.name])
            if stage.absorbs:
                return self._absorbed(stage, published, inputs["input"])
            arguments = {"input": inputs["input"], "model": published}
        if isinstance(stage.function, Verb) and stage.function.gives == "Imputation":
            fit_budget, budget = shared_budgets(inputs["input"], [settings.format or "zarr"])
            with stage.function.opening(arguments) as opened:
                value = stage.function.call(opened, fit_budget)
            return replace(self._described(stage, value), budget=budget)
        value = stage.function(**arguments)
        if settings.forget:
            value = _fade_by_day(value, inputs["input"], self.plan.night.spans, settings.forget)
        return self._described(stage, value, inputs.get("model"))

    def open_input(self, stage: Stage, key: str) -> Any:
        """Return the input ``key`` of a stage as its role asks: a matrix, a model or a path."""
        role, plan = stage.roles[key], self.plan
        if names := stage.upstream.get(key):
            if role == "model":
                return self._model_of(names[0], self.results[names[0]])
            matrices = [self._matrix_of(name) for name in names]
            return as_matrix(matrices if len(names) > 1 else matrices[0], stage.read_options)
        if plan.incremental and plan.is_incremental(stage, key):
            return plan.incremental.matrix(plan.night.parts, stage)
        urls = [file.url for file in plan.files_of[stage.name, key]]
        if role == "data":
            return as_matrix(urls, stage.read_options)
        if role == "file" and (folder := Path(stage.paths[key][0].pattern)).is_dir():
            return folder
        if len(urls) > 1:
            raise InputError(f"{key} should be one file, and {len(urls)} match")
        if role == "model":
            return load(urls[0], stage.storage_options)
        return urls[0] if "://" in urls[0] else Path(urls[0])

    def share_of_gaps(self, name: str) -> float:
        """Return the share of cells that are gaps in the matrix of the stage ``name``."""
        info = surveyed(self._matrix_of(name).data, budget_for(), markers=False)
        return (info.gaps or 0) / max(info.shape[0] * info.shape[1], 1)

    def _matrix_of(self, name: str) -> Matrix:
        stage = self.plan.pipeline.stages[name]
        if name not in self._opened and stage.function.only_opens:
            self._opened[name] = self.open_input(stage, stage.data_parameter)
        elif name not in self._opened:
            kind, files = self.results[name].kind, self.results[name].files
            key = files.get(f"{name}.zarr") or files.get(f"{name}.{stage.settings.format}")
            if key is None or kind in ("Decomposition", "Imputer"):
                raise InputError(f"{name} gave a {kind}, not a matrix")
            self._opened[name] = open_stored(self.store, key)
        return self._opened[name]

    def _model_of(self, name: str, result: Result) -> Any:
        own = result.files.get(f"{name}.zarr") if result.kind != "Matrix" else None
        if (key := result.files.get(f"{name}.model.zarr") or own) is None:
            raise InputError(f"{name} gave a {result.kind}, not a model")
        return load(self.store.url_of(key), self.store.options)

    def _arguments(self, stage: Stage) -> dict[str, Any]:
        """Return the arguments for a call whose inputs are already open."""
        arguments = {k: v for k, v in stage.arguments.items() if k not in stage.read_arguments}
        if "history" in stage.function.parameters and (model := stage.upstream.get("model")):
            arguments.setdefault("history", self.plan.drift_history(model[0], self.results) or None)
        return arguments

    def _absorbed(self, stage: Stage, before: Decomposition, rows: Matrix) -> StageOutput:
        """Add tonight's rows to the model from ``before`` them, and measure their drift."""
        try:
            drift = before.drift(rows)
        except UnseenPeriodError:
            reason = "some rows are the first of their month or day"
            log.warning("drift is not measured, since %s", reason)
            drift = None
        day = self.plan.days[-1]
        age = (self.plan.ledger.days[-1] - day).days
        model = absorb(before, rows, age, stage.settings.forget or 1.0)
        output = self._described(stage, model)
        if drift is None:
            return output
        changes = model.changes_from(before)
        for change in changes:
            if change.nearest != change.component:
                log.warning("component %d has swapped with %d", change.component, change.nearest)
            elif change.angle > ROTATION:
                log.warning("component %d has turned by %.1f°", change.component, change.angle)
        rotation = max(change.angle for change in changes)
        night = {"day": str(day), "model": model.id, **drift.summary(), "rotation": rotation}
        output.files[".outliers.zarr"] = Matrix(before.outliers(rows).data, {"model_id": before.id})
        output.summary.update(drift=night, changes=[asdict(x) for x in changes])
        output.measures.update(rows=drift.rows, **{name: night[name] for name in DRIFT})
        return output

    def _described(self, stage: Stage, value: Any, model: Any = None) -> StageOutput:
        """Return the files, summary and measures of ``value``, which ``model`` may have made."""
        if value is None:
            raise InputError(f"{stage.use} returned None; return a matrix or a model")
        if isinstance(value, Decomposition):
            return StageOutput("Decomposition", {".zarr": value}, value.summary(), _measures(value))
        if isinstance(value, Compressed):
            measures = _measures(value.model)
            return StageOutput("Compressed", {".zarr": value}, value.summary(), measures)
        if isinstance(value, Imputer):
            return StageOutput("Imputer", {".zarr": value}, value.summary(), {})
        if isinstance(value, Imputation):
            return self._described_imputation(stage, value)
        if hasattr(type(value), "suffix") and hasattr(value, "summary"):  # such as a report
            return StageOutput(type(value).__name__, {value.suffix: value}, value.summary(), {})
        matrix = as_matrix(value)
        info, notes = describe(matrix.data), {"model_id": model.id} if model else {}
        files = self._in_formats(stage, Matrix(matrix.data, matrix.attrs | notes))
        summary: dict[str, Any] = {"shape": info.shape, "dtype": info.dtype, "labels": info.labels}
        summary |= {"columns": info.columns and info.columns[:NAMES_KEPT], **notes}
        m, n = matrix.shape
        measures = {"rows": m, "columns": n}
        if isinstance(value, Lists) and value.attrs:
            summary |= value.attrs
            measures["ndcg"] = value.attrs["ndcg"]
        if isinstance(value, Lists) and stage.stores_model:
            files[".model.zarr"] = value.model
        return StageOutput("Matrix", files, summary, measures)

    def _described_imputation(self, stage: Stage, value: Imputation) -> StageOutput:
        filled = Matrix(value.filled.data, {"model_id": value.model.id})
        summary: dict[str, Any] = {**value.summary(), "labels": filled.data.rows.titles}
        # Ratings are made dense only if someone asks for that.
        wanted = stage.settings.format or self.plan.pipeline.is_consumed(stage.name)
        dense = wanted or not value.input.data.source.layout.absent_missing
        files = {**(self._in_formats(stage, filled) if dense else {}), ".model.zarr": value.model}
        for ending, (kind, seed) in stage.settings.further_files.items():
            files[ending] = Matrix(value.view(kind, seed).data, filled.attrs)
        found, (m, n) = value.diagnostics, filled.shape
        width = n + sum(x.column is None for x in value.model.categories)
        left_out = m * width - (m - found.empty_rows) * (width - found.empty_columns)
        gaps, error = (left_out + found.gaps) / (m * width), summary["diagnostics"]["error"]
        measures = {"rows": m, "columns": n, "gaps": gaps, "error": error}
        return StageOutput("Imputation", files, summary, measures)

    def _in_formats(self, stage: Stage, matrix: Matrix) -> dict[str, Any]:
        """Return the files to store. Later stages read zarr, which loses no digit or label."""
        first = ["zarr"] if self.plan.pipeline.is_consumed(stage.name) else []
        return {f".{ending}": matrix for ending in (*first, stage.settings.format or "zarr")}


def absorb(model: Decomposition, rows: Matrix, age: int, forget: float) -> Decomposition:
    """Add rows that are ``age`` days older than the model's newest, which is usually -1.

    Whichever of the two is older has its weight multiplied by ``forget`` for each day.
    """
    weight = max(forget ** abs(age), _LIGHTEST)
    if age <= 0:
        return model.update(rows, weight)
    return _reweighted(_reweighted(model, 1 / weight).update(rows), weight)


def _fade_by_day(fit: Decomposition, rows: Matrix, spans: Spans, forget: float) -> Decomposition:
    """Redo a first fit over many days, at the same rank, as if each had come on its own night."""
    if forget == 1 or len(spans) == 1:
        return fit
    model = _reweighted(fit, _LIGHTEST)
    model = replace(model, moments=replace(model.moments, rows=0, empty_rows=0))
    last = min(spans)
    for day, span in spans.items():
        model, last = absorb(model, row_range(rows, *span), (last - day).days, forget), day
    return model


def _reweighted(model: Decomposition, weight: float) -> Decomposition:
    """Return the model of the same rows, with the weight of each multiplied by ``weight``."""
    return replace(
        model,
        singular_values=model.singular_values * weight**0.5,
        remainder=model.remainder * weight,
        moments=model.moments.faded(weight),
    )


def _measures(model: Decomposition) -> dict[str, float | None]:
    return {
        "rows": model.n_rows,
        "columns": model.columns.size,
        "rank": model.rank,
        "variance": float(model.explained_variance_ratio.sum()),
        "error": float(model.relative_error[-1]),
    }
