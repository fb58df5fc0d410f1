"""Decides which stages must run, and why. ``plan`` shows it, and ``run`` carries it out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from bigsvd.errors import InputError
from bigsvd.workflow.inputs.feed import Feed
from bigsvd.workflow.inputs.files import File, list_files
from bigsvd.workflow.inputs.intake import Intake, Night
from bigsvd.workflow.inputs.listing import digest_of
from bigsvd.workflow.output.draft import stored_signature
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import Generation, Ledger, Recipe, Result
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import as_ranges
from bigsvd.workflow.spec.functions import UserFunction
from bigsvd.workflow.spec.pipeline import Pipeline, same_data
from bigsvd.workflow.spec.stage import Stage

_STAGE = "stage "
"""Starts a recipe's input that is another stage."""


@dataclass(frozen=True)
class Step:
    stage: Stage
    recipe: Recipe
    reason: str
    reuse: Result | None = None
    """The result to use; without one, the stage runs."""


class Agenda:
    """Making one lists the inputs. It changes nothing, but ``state`` is what a run should save."""

    def __init__(self, pipeline: Pipeline, output: Output, request: Request) -> None:
        self.pipeline, self.output, self.request = pipeline, output, request
        self.published = output.current.results if output.current else {}
        self.ledger = output.current.ledger if output.current else Ledger()
        self.notes: list[str] = []
        self.state = output.state.model_copy(deep=True)
        self._apply_request()
        self.files: dict[tuple[str, str], list[File]] = {
            (stage.name, key): [
                x for source in sources for x in list_files(pipeline, stage, source)
            ]
            for stage in pipeline.stages.values()
            for key, sources in stage.paths.items()
            if not self.is_fed(stage, key)
        }
        self.intake = self.night = None
        if pipeline.feed:
            self.intake = Intake(Feed(pipeline, pipeline.feed), self.ledger, self.state, request)
            self.night = self.intake.tonight() or self._earlier_night()
            self.notes += self.intake.notes

    @property
    def inputs(self) -> dict[str, str]:
        return {x.label: x.listing.signature for files in self.files.values() for x in files}

    @cached_property
    def held(self) -> bool:
        """Whether running would only repeat what a rollback undid."""
        undone = self.state.held_inputs
        return bool(undone) and undone == self.inputs and not (self.night or self.request.force)

    @property
    def days(self) -> list[date]:
        """The days of the data."""
        return list(self.night.spans) if self.night else [self.pipeline.day]

    @property
    def fresh(self) -> bool:
        return self.night is None or self.night.fresh

    def is_fed(self, stage: Stage, key: str) -> bool:
        feed = self.pipeline.feed
        return feed is not None and key == stage.data_parameter and same_data(stage, feed)

    def history(self, stage: str, results: Mapping[str, Result]) -> list[dict[str, Any]]:
        """A stage's drift on each night, tonight included."""
        new = self.night and self.night.new and stage in results
        tonight = results[stage].summary.get("drift") if new else None
        return [*self.ledger.drift.get(stage, []), *filter(None, [tonight])]

    def relabelled(self, stage: Stage, result: Result) -> str:
        """Why the labels of ``result`` would keep it from being read with other days, if so."""
        if self.night:
            kept = stage.settings.partition or stage is self.pipeline.feed
            joins = kept and self.night.new and not self.night.fresh
        else:
            days = self.output.store.names(stage.name) if stage.settings.partition else []
            joins = any(x.startswith("date=") and x != f"date={self.pipeline.day}" for x in days)
        before = self.published.get(stage.name)
        old, new = (x and x.summary.get("labels") for x in (before, result))
        if not joins or old is None or new is None or not (odd := sorted({*old} ^ {*new})):
            return ""
        return (
            f"{stage.name}: {self.days[-1]} {'has' if odd[0] in new else 'lacks'} the label column "
            f"{odd[0]!r}, unlike the published days, so they could not be read together"
        )

    def steps(self, run: str) -> list[Step]:
        steps: dict[str, Step] = {}
        for name, stage in self.pipeline.stages.items():
            sources = {x: steps[x].reuse for x in stage.sources}
            makers = {_STAGE + x: found.made_by if found else run for x, found in sources.items()}
            steps[name] = self._step(stage, self._recipe(stage, makers))
        return list(steps.values())

    def _apply_request(self) -> None:
        state, request = self.state, self.request
        state.waiting += [x for x in state.held if request.releases(x.day)]
        state.held = [x for x in state.held if not request.releases(x.day)]
        kept = {day for day in state.excluded if not request.releases(day)}
        state.excluded = sorted(kept | request.exclude)
        if request.release or request.release_all:
            state.held_inputs = {}
        if not request.refit and (days := as_ranges(request.exclude & set(self.ledger.days))):
            self.notes.append(f"{', '.join(days)} stays in the model until a rollback or --refit")

    def _earlier_night(self) -> Night:
        """With nothing new: the day asked for if it is to be redone, or else the last night."""
        current, day = self.output.current, self.pipeline.day
        if current is None or not self.ledger.parts or self.request.refit:
            raise InputError("there are no rows to fit: every day is excluded, held or yet to come")
        parts = [x for x in self.ledger.parts if x.day == day] if self.request.days else []
        stages = self.pipeline.stages.values()
        redo = self.request.force or any(self._lacks_partition(x, [day]) for x in stages)
        return Night(parts if parts and redo else current.night, new=False)

    def _recipe(self, stage: Stage, inputs: dict[str, str]) -> Recipe:
        links = dict(stage.upstream)
        for key in stage.paths:
            if self.night and self.is_fed(stage, key):
                rows = [(x.path, x.start, x.stop, x.digest) for x in self.night.parts]
                inputs = inputs | {"tonight's input": digest_of(rows)}
            else:
                links[key] = [x.label for x in self.files[stage.name, key]]
                inputs = inputs | {
                    x.label: x.listing.signature for x in self.files[stage.name, key]
                }
        values = sorted(stage.arguments.items()), sorted(links.items()), stage.settings.update
        return Recipe(
            use=stage.use,
            parameters=stage.shown,
            digest=digest_of(values),
            code=stage.function.code if isinstance(stage.function, UserFunction) else "",
            inputs=inputs,
            format=stage.settings.format,
            partition=self.days[-1] if stage.settings.partition else None,
        )

    def _step(self, stage: Stage, recipe: Recipe) -> Step:
        name, night, published = stage.name, self.night, self.published.get(stage.name)
        if night and stage.settings.update and not night.fresh:
            _require_same_fit(name, recipe, published)
            if not night.new and stage.use != "impute":
                return Step(stage, recipe, "it has absorbed all the rows that there are", published)
        if name in self.request.force:
            return Step(stage, recipe, "--force")
        refit = bool(night and night.new and stage.settings.update)
        reason = (
            "--refit" if refit and self.request.refit else self._outdated(stage, recipe, published)
        )
        if not (reason or refit):
            return Step(stage, recipe, "nothing has changed", published)
        origin = self.output.current_id, self.fresh
        for left in self.output.unpublished():
            result = left.results.get(name)
            comparable = (left.parent, left.fresh) == origin or not stage.settings.update
            if (
                result
                and comparable
                and self._as_seen(left)
                and not self._unusable(stage, recipe, result)
            ):
                return Step(stage, recipe, f"the run {result.made_by} finished it", result)
        return Step(stage, recipe, reason or "there are new rows")

    def _as_seen(self, left: Generation) -> bool:
        """A file may have been mended in its labels or its header, which no digest covers."""
        tonight = self.night.parts if self.night and self.night.new else []
        return {x.signature for x in tonight} <= {x.signature for x in left.night}

    def _outdated(self, stage: Stage, recipe: Recipe, published: Result | None) -> str:
        if published is None:
            return "it has no published result"
        lacking = "a day's partition is missing" if self._lacks_partition(stage, self.days) else ""
        return self._unusable(stage, recipe, published) or lacking

    def _unusable(self, stage: Stage, recipe: Recipe, result: Result) -> str:
        if difference := _difference(result.recipe, recipe):
            return difference
        stores_data = stage.use != "read" and result.kind in ("Matrix", "Imputation")
        needed = stores_data and self.pipeline.consumed(stage.name)
        if needed and f"{stage.name}.zarr" not in result.files:
            return "another stage now needs it as zarr"
        if stored_signature(self.output.store, result.files) != result.stored:
            return "its stored result is missing or damaged"
        return ""

    def _lacks_partition(self, stage: Stage, days: list[date]) -> bool:
        if not stage.settings.partition:
            return False
        wanted = days[-1:] if stage.gives != "Matrix" else days
        return not {f"date={day}" for day in wanted} <= set(self.output.store.names(stage.name))


def _require_same_fit(name: str, recipe: Recipe, published: Result | None) -> None:
    if published is None:
        raise InputError(f"{name} is new, and has not seen the rows absorbed so far; use --refit")
    if (old := published.recipe).use != recipe.use or old.digest != recipe.digest:
        change = _difference(old, recipe.model_copy(update={"inputs": old.inputs}))
        raise InputError(f"{name} cannot go on from the published model: {change}; use --refit")


def _difference(old: Recipe, new: Recipe) -> str:
    """In words; empty if both give the same result."""
    if old.use != new.use:
        return f"use changed from {old.use} to {new.use}"
    for key in {**old.parameters, **new.parameters} if old.digest != new.digest else ():
        before, after = (str(x.parameters.get(key, "its default")) for x in (old, new))
        if before != after:
            return f"{key} changed from {before:.60} to {after:.60}"
    if old.code != new.code:
        return "its function's code changed"
    if changed := [x for x in new.inputs | old.inputs if old.inputs.get(x) != new.inputs.get(x)]:
        first = changed[0]
        how = (
            "is new" if first not in old.inputs else "changed" if first in new.inputs else "is gone"
        )
        return f"{first} {how}" + f", and {len(changed) - 1} more" * (len(changed) > 1)
    if old.digest != new.digest:
        return "an environment variable, the order of its inputs, or update changed"
    if old.format != new.format:
        return "its format changed"
    return "its partition changed" if old.partition != new.partition else ""
