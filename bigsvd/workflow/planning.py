"""What a run would do, and what each stage would cost. Nothing is computed or written."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.decompose.fitting import plan_fit
from bigsvd.execution.connect import supposed
from bigsvd.execution.context import budget_for, using
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.imputation.fitting import plan_impute
from bigsvd.matrix import Matrix
from bigsvd.options.fitting import FitOptions
from bigsvd.options.imputing import ImputeOptions
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.agenda import Agenda, Step
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.products import Producer
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Stage


@dataclass(frozen=True)
class Forecast:
    """A figure is None where it depends on a result that is not there yet."""

    runs: bool
    reason: str
    method: str | None = None
    passes: int | None = None
    memory: int | None = None
    disk: int | None = None
    """Bytes of results and of scratch space."""


def plan(pipeline: Pipeline, request: Request) -> dict[str, Any]:
    agenda = Agenda(pipeline, Output(pipeline), request)
    steps = agenda.steps("")
    planner = _Planner(agenda, steps)
    with using(pipeline.run_options), supposed(request.config), using(pipeline.typed_options):
        forecasts = {step.stage.name: planner.forecast(step) for step in steps}
    night = agenda.night
    return {
        "pipeline": pipeline.settings.name,
        "day": pipeline.day,
        "absorbs": agenda.days if night and night.new else [],
        "notes": pipeline.secrets.hide([*agenda.notes, *(night.doubts if night else [])]),
        "stages": forecasts,
    }


class _Planner:
    """A matrix that is not computed yet is stood in for by one of its shape."""

    def __init__(self, agenda: Agenda, steps: list[Step]) -> None:
        self.agenda, self.reused = agenda, {x.stage.name: x.reuse for x in steps if x.reuse}
        self.producer = Producer(agenda, self.reused)
        self.coming: dict[str, Matrix] = {}

    def forecast(self, step: Step) -> Forecast:
        if self.agenda.held:
            return Forecast(False, "its inputs are held back by a rollback")
        if step.reuse:
            return Forecast(False, step.reason)
        stage, unknown = step.stage, Forecast(True, step.reason)
        if not isinstance(stage.function, Verb) or (rows := self._rows(stage)) is None:
            return unknown
        with using(stage.run_options):
            return replace(unknown, **self._cost(stage, stage.function, rows))

    def _cost(self, stage: Stage, verb: Verb[Any], rows: Matrix) -> dict[str, Any]:
        (m, n), cell = rows.shape, rows.dtype.itemsize
        rank = self._rank(stage.upstream.get("model", [stage.name])[0])
        if stage.use in ("read", "generate"):
            self.coming[stage.name] = rows
            stored = stage.use == "generate" or bool(stage.settings.format)
            return {"passes": int(stored), "disk": m * n * cell * stored}
        if stage.use in ("pca", "svd", "compress"):
            options = verb.options(FitOptions, stage.arguments)
            fit = plan_fit(rows, options, stage.use == "pca", budget_for())
            disk = (
                fit.disk
                + (rank or min(fit.capacity, m, n)) * (n + m * (stage.use == "compress")) * cell
            )
            return {"method": fit.method, "passes": fit.passes, "memory": fit.memory, "disk": disk}
        if stage.use == "impute":
            self.coming[stage.name] = _like(m, n, rows.dtype)
            if "model" not in stage.roles and (self.agenda.fresh or not stage.settings.update):
                figures = vars(
                    plan_impute(rows, verb.options(ImputeOptions, stage.arguments), budget_for())
                )
                return figures | {"disk": figures["disk"] + m * n * cell}
        elif stage.use == "reconstruct":
            self.coming[stage.name] = _like(m, n, rows.dtype)
        elif stage.use in ("transform", "left_vectors") and rank:
            self.coming[stage.name] = _like(m, rank, rows.dtype)
        schedule = plan_sweep(rows.data.source, Cost(copies=2), budget_for(), stage.name)
        result = self.coming.get(stage.name)
        size = None if result is None else result.shape[0] * result.shape[1] * cell
        return {"method": "sweep", "passes": 1, "memory": schedule.memory, "disk": size}

    def _rows(self, stage: Stage) -> Matrix | None:
        if stage.use == "generate":
            lazy: Matrix = stage.function(**stage.arguments)
            return lazy
        key = stage.data_parameter
        sources = stage.upstream.get(key, [])
        if key in stage.roles and all(name in self.reused for name in sources):
            opened: Matrix = self.producer.input(stage, key)
            return opened
        return self.coming.get(sources[0]) if len(sources) == 1 else None

    def _rank(self, name: str) -> int | None:
        stage = self.agenda.pipeline.stages.get(name)
        kept = stage and stage.settings.update and not self.agenda.fresh
        if result := (self.agenda.published if kept else self.reused).get(name):
            return result.summary.get("rank")
        rank = stage.arguments.get("rank") if stage else None
        return rank if isinstance(rank, int) else None


def _like(m: int, n: int, dtype: np.dtype[Any]) -> Matrix:
    return Matrix(Labelled.plain(_Stored(np.broadcast_to(np.zeros((), dtype), (m, n)))))


class _Stored(DenseSource):
    """Costs what a stored matrix does to read."""

    def __init__(self, values: Any) -> None:
        super().__init__(values)
        self.layout = replace(self.layout, resident=False)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.nbytes(rows, columns)
