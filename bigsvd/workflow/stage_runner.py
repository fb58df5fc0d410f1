"""Opens a stage's inputs, and calls its function or updates its model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.planning import shared_budgets
from bigsvd.imputation.result import Imputation
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import surveyed
from bigsvd.options.fitting import MAP_PARAMETERS
from bigsvd.verbs.loading import load
from bigsvd.verbs.verb import Verb
from bigsvd.workflow.describing import StageOutput, described
from bigsvd.workflow.health.history import History
from bigsvd.workflow.output.kept import model_to_continue, open_stored, stored_model
from bigsvd.workflow.records import Result
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.updating.columns import for_model
from bigsvd.workflow.updating.filling import SPARE, NightFiller
from bigsvd.workflow.updating.modelling import ModelNight


class StageRunner:
    """Runs the stages of one plan. ``results`` holds the result of each stage so far.

    Each is read back from where it is stored, so a resumed run sees just what an unbroken one does.
    """

    def __init__(
        self, plan: RunPlan, results: Mapping[str, Result], health: History | None = None
    ) -> None:
        self.health = health
        self.plan, self.results, self.store = plan, results, plan.output.store
        self._opened: dict[str, Matrix] = {}

    def run(self, stage: Stage) -> StageOutput:
        """Return what the stage gives. A matrix stays lazy until it is stored."""
        settings, pipeline = stage.settings, self.plan.pipeline
        if stage.function.only_opens:
            matrix = self._matrix_of(stage.name)
            files = {f".{settings.format or 'zarr'}": matrix}
            stored = settings.format or settings.partition or settings.dtype
            return replace(described(pipeline, stage, matrix), files=files if stored else {})
        maps = self.maps(stage)
        inputs = {key: self.open_input(stage, key) for key in stage.roles if key not in maps}
        if stage.absorbs:
            fit = partial(stage.function, **self._arguments(stage))
            return ModelNight(self.plan, stage, self.results, fit).run(inputs["input"])
        if isinstance(stage.function, Verb) and stage.function.gives == "Imputation":
            return self._imputed(stage, inputs)
        model, source = inputs.get("model"), stage.upstream.get("model", [stage.name])[0]
        is_updated = pipeline.stages[source].absorbs and isinstance(stage.function, Verb)
        if is_updated and "input" in inputs and stage.use != "inverse_transform":
            inputs["input"] = for_model(inputs["input"], inputs["model"])
        return described(pipeline, stage, stage.function(**self._arguments(stage) | inputs), model)

    def open_input(self, stage: Stage, key: str) -> Any:
        """Return the input ``key`` of a stage as its role asks: a matrix, a model or a path."""
        role, plan = stage.roles[key], self.plan
        if names := stage.upstream.get(key):
            if role == "model":
                axes = plan.pipeline.uses_axes(stage)
                return stored_model(self.store, names[0], self.results[names[0]], axes)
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

    def maps(self, stage: Stage) -> dict[str, str]:
        """Return the fixed maps, such as ``area``, that a verb gets as FILE or FILE:VARIABLE."""
        keys = [x for x in MAP_PARAMETERS if x in stage.roles and isinstance(stage.function, Verb)]
        return {x: f"{self.open_input(stage, x)}{stage.arguments.get(x, '')}" for x in keys}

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

    def _arguments(self, stage: Stage) -> dict[str, Any]:
        """Return the arguments for a call whose inputs are already open."""
        arguments = {k: v for k, v in stage.arguments.items() if k not in stage.read_arguments}
        if "history" in stage.function.parameters and (model := stage.upstream.get("model")):
            arguments.setdefault("history", self.plan.drift_history(model[0], self.results) or None)
        if "health" in stage.function.parameters and self.health and self.health.days:
            arguments.setdefault("health", self.health.summary())
        return arguments | self.maps(stage)

    def _imputed(self, stage: Stage, inputs: dict[str, Any]) -> StageOutput:
        """Fill the input. With ``update``, the published imputer does, once it has learnt."""
        verb, own = stage.function, self._arguments(stage)
        assert isinstance(verb, Verb)
        fit_budget, budget = shared_budgets(inputs["input"], [stage.settings.format or "zarr"])

        def impute(rows: Matrix, model: Imputer | None) -> Imputation:
            options = {} if model and stage.keeps_rows else own
            learns = stage.keeps_rows and not (model or self.plan.night.fresh)
            room = fit_budget.less(int(budget.memory * SPARE)) if learns else fit_budget
            with verb.opening(options | {"input": rows, "model": model}) as opened:
                return cast(Imputation, verb.call(opened, room))

        if not stage.keeps_rows:
            value = impute(inputs["input"], inputs.get("model"))
            return replace(described(self.plan.pipeline, stage, value), budget=budget)
        filler = NightFiller(self.plan, stage, impute)
        published = None if self.plan.night.fresh else self.plan.published[stage.name]
        imputer = model_to_continue(self.store, stage.name, published) if published else None
        output = described(self.plan.pipeline, stage, filler.fill(inputs["input"], imputer))
        learning = filler.learning.model_dump(mode="json")
        output.summary.update(learning=learning, joined=filler.joined)
        return replace(output, budget=budget, notes=filler.notes)
