"""``bigsvd plan``: says what a run would do, and asks each verb what its stage would cost."""

from typing import Any

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Layout
from bigsvd.execution.context import supposed_budget, using
from bigsvd.execution.orientation import Staged
from bigsvd.matrix import Matrix
from bigsvd.verbs.plans import Call, Plan
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.request import Request
from bigsvd.workflow.run_plan import HELD, RunPlan
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.stage_runner import StageRunner

_FIGURES = ("method", "passes", "memory", "disk")
"""What is shown of a stage's cost. A figure is None if it depends on a result yet to be made."""


def plan(request: Request) -> dict[str, Any]:
    """Return what ``bigsvd plan --json`` prints. Nothing is computed or written."""
    pipeline, config = request.pipeline, request.config.run_options
    run_plan = RunPlan(request, Output(pipeline))
    steps = run_plan.steps(run_id="")
    runner = StageRunner(run_plan, {x.stage.name: x.reuse for x in steps if x.reuse})
    stand_ins: dict[str, Matrix] = {}
    forecasts = {}
    with using(pipeline.run_options), using(config), using(pipeline.overridden_options):
        for step in steps:
            runs, reason = (False, HELD) if run_plan.held else (not step.reuse, step.reason)
            cost = _cost(step.stage, runner, stand_ins) if runs else None
            figures = {key: getattr(cost, key) if cost else None for key in _FIGURES}
            forecasts[step.stage.name] = {"runs": runs, "reason": reason, **figures}
    return {
        "pipeline": pipeline.settings.name,
        "day": pipeline.day,
        "absorbs": run_plan.days if run_plan.night.new else [],
        "notes": pipeline.secrets.hide(run_plan.notes + run_plan.night.failed_checks),
        "stages": forecasts,
    }


def _cost(stage: Stage, runner: StageRunner, stand_ins: dict[str, Matrix]) -> Plan | None:
    """Predict a stage's cost. If it gives a matrix, put one of that shape in ``stand_ins``."""
    verb, run_plan, key = stage.function, runner.plan, stage.data_parameter
    if not isinstance(verb, Verb):
        return None
    sources = stage.upstream.get(key, [])
    rows: Any = stand_ins.get(sources[0]) if len(sources) == 1 else None
    if key in stage.roles and all(name in runner.results for name in sources):
        rows = runner.open_input(stage, key)
    if rows is None and verb.data_parameter:
        return None
    has_model = "model" in stage.roles or (stage.settings.update and not run_plan.night.fresh)
    rank = _rank_of(stage.upstream.get("model", [stage.name])[0], runner)
    with using(stage.run_options):
        budget = supposed_budget(run_plan.request.config)
        arguments = stage.arguments | runner.maps(stage)
        cost = verb.plan(Call(stage.name, rows, arguments, budget, has_model, rank))
    if cost.matrix is not None:
        stand_ins[stage.name] = cost.matrix
    elif cost.shape:  # a Staged with no file is priced as a stored matrix, and is never read
        stand_ins[stage.name] = Matrix(Labelled.plain(Staged(Layout(cost.shape, rows.dtype))))
    if verb.only_opens and not stage.settings.format:
        return Plan(method=None, passes=0, memory=None, disk=0)
    return cost


def _rank_of(name: str, runner: StageRunner) -> int | None:
    """Return the rank that the model of the stage ``name`` will have, if that is known."""
    stage = runner.plan.pipeline.stages[name]
    continues = stage.settings.update and not runner.plan.night.fresh
    result = (runner.plan.published if continues else runner.results).get(name)
    rank = (result.summary if result else stage.arguments).get("rank")
    return rank if isinstance(rank, int) else None
