"""Calls a stage's verb or function on its inputs, and describes what it gave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bigsvd.decompose.compression import Compressed
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for
from bigsvd.imputation.imputer import Imputation, Imputer
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import describe, surveyed
from bigsvd.options.reading import ReadOptions
from bigsvd.verbs.loading import load
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.agenda import Agenda
from bigsvd.workflow.output.draft import Product
from bigsvd.workflow.records import Result
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.updating import absorb, drift_of, judged, weighted_by_day

NAMES_KEPT = 100


class Producer:
    """``results`` holds those of the stages so far. Each is read back from where it is stored,
    so that a resumed run sees just what an unbroken one does."""

    def __init__(self, agenda: Agenda, results: Mapping[str, Result]) -> None:
        self.agenda, self.results, self.store = agenda, results, agenda.output.store
        self._opened: dict[str, Matrix] = {}

    def produce(self, stage: Stage) -> Product:
        if stage.use == "read":
            matrix = self.matrix_of(stage.name)
            files = {f".{stage.settings.format or 'zarr'}": matrix}
            stored = stage.settings.format or stage.settings.partition
            return replace(self._product(stage, matrix), files=files if stored else {})
        inputs = {key: self.input(stage, key) for key in stage.roles}
        if not stage.settings.update:
            value = stage.function(**self._arguments(stage), **inputs)
            return self._product(stage, value, inputs.get("model"))
        return self._updated(stage, inputs["input"])

    def input(self, stage: Stage, key: str) -> Any:
        role, night, intake = stage.roles[key], self.agenda.night, self.agenda.intake
        if names := stage.upstream.get(key):
            if role == "model":
                return self._model(self.results[names[0]], names[0])
            matrices = [self.matrix_of(name) for name in names]
            return as_matrix(matrices if len(names) > 1 else matrices[0], stage.read_options)
        if night and intake and self.agenda.is_fed(stage, key):
            return intake.feed.matrix(night.parts, stage)
        urls = [file.url for file in self.agenda.files[stage.name, key]]
        if role == "data":
            return as_matrix(urls, stage.read_options)
        pattern = stage.paths[key][0].pattern
        if role == "file" and Path(pattern).is_dir():
            return Path(pattern)
        if len(urls) > 1:
            raise InputError(f"{key} should be one file, and {len(urls)} match")
        if role == "model":
            return load(urls[0], stage.storage_options)
        return urls[0] if "://" in urls[0] else Path(urls[0])

    def matrix_of(self, name: str) -> Matrix:
        stage = self.agenda.pipeline.stages[name]
        if name not in self._opened and stage.use == "read":
            self._opened[name] = self.input(stage, "path")
        elif name not in self._opened:
            files = self.results[name].files
            key = files.get(f"{name}.zarr") or files.get(f"{name}.{stage.settings.format}")
            if key is None or self.results[name].kind in ("Decomposition", "Imputer"):
                raise InputError(f"{name} gave a {self.results[name].kind}, not a matrix")
            options = ReadOptions(storage_options=self.store.options)
            self._opened[name] = as_matrix(self.store.url_of(key), options)
        return self._opened[name]

    def share_of_gaps(self, name: str) -> float:
        info = surveyed(self.matrix_of(name).data, budget_for(), markers=False)
        return (info.gaps or 0) / max(info.shape[0] * info.shape[1], 1)

    def _updated(self, stage: Stage, rows: Matrix) -> Product:
        night, forget = self.agenda.night, stage.settings.forget or 1.0
        assert night is not None
        if night.fresh:
            value = stage.function(input=rows, **self._arguments(stage))
            if stage.use != "impute":
                value = weighted_by_day(value, rows, night, forget)
            return self._product(stage, value)
        before = self._model(self.agenda.published[stage.name], stage.name)
        if stage.use == "impute":
            return self._product(stage, stage.function(input=rows, model=before))
        drift, day = drift_of(rows, before), self.agenda.days[-1]
        model = absorb(before, rows, (self.agenda.ledger.days[-1] - day).days, forget)
        product = self._product(stage, model)
        return judged(product, before, rows, drift, day) if drift else product

    def _model(self, result: Result, name: str) -> Any:
        key = result.files.get(f"{name}.model.zarr") or result.files.get(f"{name}.zarr")
        if key is None or result.kind == "Matrix":
            raise InputError(f"{name} gave a {result.kind}, not a model")
        return load(self.store.url_of(key), self.store.options)

    def _arguments(self, stage: Stage) -> dict[str, Any]:
        """Its inputs arrive opened, so a verb does not get the options of ``read`` again."""
        if not isinstance(stage.function, Verb):
            return stage.arguments
        own = stage.function.parameters
        arguments = {k: v for k, v in stage.arguments.items() if own[k].group is not ReadOptions}
        model = stage.upstream.get("model", [""])[0]
        if "history" in own and (history := self.agenda.history(model, self.results)):
            arguments.setdefault("history", history)
        return arguments

    def _product(self, stage: Stage, value: Any, model: Any = None) -> Product:
        if value is None:
            raise InputError(f"{stage.use} returned None; return a matrix or a model")
        if isinstance(value, Decomposition):
            return Product("Decomposition", {".zarr": value}, value.summary(), _of_model(value))
        if isinstance(value, Imputer):
            return Product("Imputer", {".zarr": value}, value.summary())
        if isinstance(value, Imputation):
            return self._imputation(stage, value)
        if hasattr(type(value), "suffix") and hasattr(value, "summary"):
            measures = _of_model(value.model) if isinstance(value, Compressed) else {}
            return Product(type(value).__name__, {value.suffix: value}, value.summary(), measures)
        matrix = as_matrix(value)
        notes = {"model_id": model.id} if model else {}
        files = self._formats(stage, Matrix(matrix.data, {**matrix.attrs, **notes}))
        return Product("Matrix", files, _described(matrix) | notes, _of_matrix(matrix))

    def _imputation(self, stage: Stage, value: Imputation) -> Product:
        filled = Matrix(value.filled.data, {"model_id": value.model.id})
        summary: dict[str, Any] = {**value.summary(), "labels": filled.data.rows.titles}
        # Ratings are made dense only if someone asks for that.
        wanted = stage.settings.format or self.agenda.pipeline.consumed(stage.name)
        dense = wanted or not value.input.data.source.layout.absent_missing
        files = {**(self._formats(stage, filled) if dense else {}), ".model.zarr": value.model}
        found, (m, n) = value.diagnostics, filled.shape
        live = (m - found.empty_rows) * (n - found.empty_columns)
        gaps = (m * n - live + found.gaps) / (m * n)
        measures = {**_of_matrix(filled), "gaps": gaps, "error": summary["diagnostics"]["error"]}
        return Product("Imputation", files, summary, measures)

    def _formats(self, stage: Stage, matrix: Matrix) -> dict[str, Any]:
        """Later stages read zarr, since other formats can lose digits or labels."""
        first = ["zarr"] if self.agenda.pipeline.consumed(stage.name) else []
        return {f".{ending}": matrix for ending in (*first, stage.settings.format or "zarr")}


def _described(matrix: Matrix) -> dict[str, Any]:
    info = describe(matrix.data)
    columns = info.columns and info.columns[:NAMES_KEPT]
    return {"shape": info.shape, "dtype": info.dtype, "labels": info.labels, "columns": columns}


def _of_matrix(matrix: Matrix) -> dict[str, float | None]:
    return {"rows": matrix.shape[0], "columns": matrix.shape[1]}


def _of_model(model: Decomposition) -> dict[str, float | None]:
    return {
        "rows": model.n_rows,
        "columns": model.columns.size,
        "rank": model.rank,
        "variance": float(model.explained_variance_ratio.sum()),
        "error": float(model.relative_error[-1]),
    }
