"""``bigsvd plan``: says what a run would do, and asks each verb what its stage would cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.execution.context import supposed_budget, using
from bigsvd.matrix import Matrix
from bigsvd.verbs.plans import Call
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.request import Request
from bigsvd.workflow.run_plan import HELD, RunPlan, Step
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.stage_runner import StageRunner


@dataclass(frozen=True)
class Forecast:
    """What one stage would do. A figure is None if it depends on a result that is not there yet."""

    runs: bool
    reason: str
    method: str | None = None
    passes: int | None = None
    memory: int | None = None
    disk: int | None = None
    """The bytes of its results and of its scratch space."""


def plan(pipeline: Pipeline, request: Request) -> dict[str, Any]:
    """Return what ``bigsvd plan --json`` prints. Nothing is computed or written."""
    run_plan = RunPlan(pipeline, Output(pipeline), request)
    steps = run_plan.steps(run_id="")
    runner = StageRunner(run_plan, {x.stage.name: x.reuse for x in steps if x.reuse})
    stand_ins: dict[str, Matrix] = {}
    config = request.config.run_options
    with using(pipeline.run_options), using(config), using(pipeline.overridden_options):
        forecasts = {step.stage.name: _forecast(step, runner, stand_ins) for step in steps}
    return {
        "pipeline": pipeline.settings.name,
        "day": pipeline.day,
        "absorbs": run_plan.days if run_plan.night.new else [],
        "notes": pipeline.secrets.hide(run_plan.notes + run_plan.night.failed_checks),
        "stages": forecasts,
    }


def _forecast(step: Step, runner: StageRunner, stand_ins: dict[str, Matrix]) -> Forecast:
    """Forecast one stage. If it gives a matrix, put one of that shape in ``stand_ins``."""
    stage, verb, run_plan = step.stage, step.stage.function, runner.plan
    if run_plan.held or step.reuse:
        return Forecast(False, HELD if run_plan.held else step.reason)
    if not isinstance(verb, Verb):
        return Forecast(True, step.reason)
    key = stage.data_parameter
    sources = stage.upstream.get(key, [])
    rows: Any = stand_ins.get(sources[0]) if len(sources) == 1 else None
    if key in stage.roles and all(name in runner.results for name in sources):
        rows = runner.open_input(stage, key)
    if rows is None and verb.data_parameter:
        return Forecast(True, step.reason)
    has_model = "model" in stage.roles or (stage.settings.update and not run_plan.night.fresh)
    rank = _rank_of(stage.upstream.get("model", [stage.name])[0], runner)
    with using(stage.run_options):
        budget = supposed_budget(run_plan.request.config)
        cost = verb.plan(Call(stage.name, rows, stage.arguments, budget, has_model, rank))
    if cost.matrix is not None:
        stand_ins[stage.name] = cost.matrix
    elif cost.shape:
        stand_ins[stage.name] = Matrix(Labelled.plain(_StandIn(cost.shape, rows.dtype)))
    if verb.only_opens and not stage.settings.format:
        return Forecast(True, step.reason, passes=0, disk=0)
    return Forecast(True, step.reason, cost.method, cost.passes, cost.memory, cost.disk)


def _rank_of(name: str, runner: StageRunner) -> int | None:
    """Return the rank that the model of the stage ``name`` will have, if that is known."""
    stage = runner.plan.pipeline.stages[name]
    continues = stage.settings.update and not runner.plan.night.fresh
    result = (runner.plan.published if continues else runner.results).get(name)
    rank = (result.summary if result else stage.arguments).get("rank")
    return rank if isinstance(rank, int) else None


class _StandIn(DenseSource):
    """Takes no memory, but costs as much to read as a stored matrix of its shape."""

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
        super().__init__(np.broadcast_to(np.zeros((), dtype), shape))
        self.layout = replace(self.layout, resident=False)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.nbytes(rows, columns)
