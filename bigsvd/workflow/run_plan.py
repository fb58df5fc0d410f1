"""Decides which stages must run, and why. ``bigsvd plan`` shows this, and ``run`` carries it out.

A stage's ``Recipe`` is all that its result depends on. The stage is skipped if a published result,
or one that a failed run or a trial left, has the same recipe and is still whole.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from bigsvd.errors import CheckError, InputError, remedied
from bigsvd.workflow.inputs.files import InputFile, list_files
from bigsvd.workflow.inputs.incremental import IncrementalInput
from bigsvd.workflow.inputs.listing import digest_of
from bigsvd.workflow.inputs.night import Night, by_day
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.output.kept import KeptDays, folder_of
from bigsvd.workflow.records import Ledger, Recipe, Result
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import as_ranges
from bigsvd.workflow.spec.functions import UserFunction
from bigsvd.workflow.spec.stage import Stage

HELD = "its inputs are held back by a rollback"


@dataclass(frozen=True)
class Step:
    """The decision on one stage, with the ``reason`` that the log and the plan show."""

    stage: Stage
    recipe: Recipe
    reason: str
    reuse: Result | None = None
    """The result to use; without one, the stage runs."""


class RunPlan:
    """Lists the inputs when it is made. It writes nothing, but a run should save its ``state``."""

    def __init__(self, request: Request, output: Output) -> None:
        self.request, self.pipeline, self.output = request, request.pipeline, output
        self.published = output.current.results if output.current else {}
        self.ledger = output.current.ledger if output.current else Ledger()
        self.notes: list[str] = []
        self.state = output.state.model_copy(deep=True)
        self._release_and_exclude()
        self.files_of: dict[tuple[str, str], list[InputFile]] = defaultdict(list)
        """The files of each (stage, parameter), other than those of the incremental input."""
        for stage, key, path in self.pipeline.input_paths():
            if not self.is_incremental(stage, key):
                self.files_of[stage.name, key] += list_files(path, stage, self.pipeline.secrets)
        self.files = [file for files in self.files_of.values() for file in files]
        self.signatures = {file.label: file.listing.signature for file in self.files}
        self.incremental, self.night = None, Night([], fresh=True)
        self.kept = KeptDays(output.store, self.pipeline)
        if reader := self.pipeline.incremental_stage:
            known = self.ledger, self.state, self.kept, not self._is_as_published(reader)
            self.incremental = IncrementalInput(request, reader, *known)
            self.incremental.notes[:0], self.notes = self.notes, self.incremental.notes
            self.choose_night()
        undone = bool(self.state.held_inputs) and self.state.held_inputs == self.signatures
        self.held = undone and not (self.incremental or request.force)
        """Whether running would only repeat what a rollback undid."""

    @property
    def days(self) -> list[date]:
        """The days that the rows belong to; with no incremental input, the run's own day."""
        return list(self.night.spans) or [self.pipeline.day]

    def choose_night(self) -> None:
        """Take the next day that waits, or else one that is absorbed."""
        assert self.incremental is not None
        failed = self._failed_days() if self.request.refit else {}
        self.night = self.incremental.tonight(failed) or self._earlier_night()

    def settled_days(self, stage: Stage) -> set[date]:
        """Return those of the night's days whose published rows an imputer must leave as they are.

        They change only if the day's input does, or if a refit is to fill them in another way.
        """
        if not (stage.keeps_rows and self.incremental) or (self.night.new and not self.night.fresh):
            return set()
        source: Stage | None = stage
        while source and self.night.fresh:
            if source.name in self.request.force or not self._is_as_published(source):
                return set()
            source = self.pipeline.data_source(source)
        absorbed, tonight = by_day(self.incremental.ledger.parts), by_day(self.night.parts)
        days = (x for x in self.night.spans if not self.night.new or tonight[x] == absorbed[x])
        return {day for day in days if self.kept.has(stage, day)}

    def days_that_grow(self) -> set[date]:
        """Return the night's day if its rows join absorbed ones, which stay as they are."""
        night = self.night
        adds = self.incremental and night.new and not (night.fresh or night.replaced)
        return set(self.days) & set(self.ledger.days) if adds else set()

    def is_incremental(self, stage: Stage, key: str) -> bool:
        """Return whether the input ``key`` of ``stage`` gets only tonight's rows."""
        reader = self.pipeline.incremental_stage
        same_paths = reader is not None and stage.data_paths == reader.data_paths
        return same_paths and key == stage.data_parameter

    def drift_history(self, stage: str, results: Mapping[str, Result]) -> list[dict[str, Any]]:
        """Return a stage's drift on each night, with tonight's if ``results`` has that."""
        nights = self.ledger.drift.get(stage, [])
        is_new = self.night.new and stage in results and "drift" in results[stage].summary
        if not is_new:
            return nights
        redone = {str(x.day) for x in self.night.replaced}
        return [*(x for x in nights if x["day"] not in redone), results[stage].summary["drift"]]

    def label_mismatch(self, stage: Stage, result: Result) -> str:
        """Say how the labels of ``result`` clash with those of the published days, or return ""."""
        if self.incremental:
            kept = stage.settings.partition or stage is self.incremental.stage
            joins = kept and self.night.new and not self.night.fresh
        else:
            days = self.output.store.names(stage.name) if stage.settings.partition else []
            joins = any(x.startswith("date=") and x != f"date={self.pipeline.day}" for x in days)
        before = self.published.get(stage.name)
        old, new = before.summary.get("labels") if before else None, result.summary.get("labels")
        if not joins or old is None or new is None or not (odd := sorted({*old} ^ {*new})):
            return ""
        return (
            f"{stage.name}: {self.days[-1]} {'has' if odd[0] in new else 'lacks'} the label column "
            f"{odd[0]!r}, unlike the published days"
        )

    def steps(self, run_id: str) -> list[Step]:
        """Decide on each stage in turn. ``run_id`` is the run that would make the new results."""
        steps, made_by = [], dict[str, str]()
        for name, stage in self.pipeline.stages.items():
            step = self._step(stage, self._recipe(stage, made_by))
            made_by[name] = step.reuse.made_by if step.reuse else run_id
            steps.append(step)
        if self.incremental and not self.night.new and not all(x.reuse for x in steps):
            # What is made again takes the place of a whole day, and not of its last rows only.
            absorbed = by_day(self.incremental.ledger.parts)
            parts = [x for day in self.night.spans for x in absorbed[day]]
            if len(parts) > len(self.night.parts):
                self.night = Night(parts)
                return self.steps(run_id)
        return steps

    def _release_and_exclude(self) -> None:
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
        """Return the rows to use when none are new: a day to be redone, or else the last night."""
        current, day = self.output.current, self.pipeline.day
        if current is None or not self.ledger.parts or self.request.refit:
            reasons = "; ".join(self.notes) or "every day is excluded, held or yet to come"
            raise InputError(f"there are no rows to fit: {reasons}")
        parts = [x for x in self.ledger.parts if x.day == day] if self.request.days else []
        stages = self.pipeline.stages.values()
        redo = self.request.force or any(self._lacks_partition(x, [day]) for x in stages)
        return Night(parts if parts and redo else current.night)

    def _failed_days(self) -> dict[date, str]:
        """Return the days whose last night failed a check, each with the ID of that run."""
        failed: dict[date, str] = {}
        for run in self.output.runs(len(self.output.run_ids())):
            if run.status == "published":
                failed = {day: x for day, x in failed.items() if day not in run.new_days}
            elif run.failure and run.failure.exit_code == CheckError.exit_code:
                is_night = len(run.new_days) == 1 and "--refit" not in run.command.split()
                failed |= {run.new_days[0]: run.id} if is_night else {}
        return failed

    def _is_as_published(self, stage: Stage) -> bool:
        """Return whether the stage's function and parameters are those of its published result."""
        if (published := self.published.get(stage.name)) is None:
            return False
        old, new = published.recipe, self._recipe(stage, defaultdict(str))
        return (old.use, old.digest, old.code) == (new.use, new.digest, new.code)

    def _recipe(self, stage: Stage, made_by: Mapping[str, str]) -> Recipe:
        """Return a stage's recipe. Its keys and digests are stored, so they must never change."""
        inputs = {f"stage {name}": made_by[name] for _, name in stage.links}
        links = dict(stage.upstream)
        for key in stage.paths:
            if self.is_incremental(stage, key):
                rows = [(x.path, x.start, x.stop, x.digest) for x in self.night.parts]
                repeats = [x.repeats for x in self.night.parts]
                inputs["tonight's input"] = digest_of((rows, repeats) if any(repeats) else rows)
            else:
                links[key] = [file.label for file in self.files_of[stage.name, key]]
                inputs |= {x.label: x.listing.signature for x in self.files_of[stage.name, key]}
        for key, value in vars(stage.settings.form).items():
            inputs |= {f"the {key} of its file": value} if value else {}
        if stage.settings.window:
            inputs["the window"] = str(stage.settings.window)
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
        night, published = self.night, self.published.get(stage.name)
        if stage.settings.update and not night.fresh:
            _require_same_fit(stage.name, recipe, published)
            if stage.absorbs and not night.new:
                return Step(stage, recipe, "it has absorbed all the rows that there are", published)
        if stage.name in self.request.force:
            return Step(stage, recipe, "--force")
        reason = self._why_unusable(stage, recipe, published)
        if not reason and self._lacks_partition(stage, self.days):
            reason = "a day's partition is missing"
        if stage.settings.update and night.new:
            reason = "--refit" if self.request.refit else reason or "there are new rows"
        if not reason:
            return Step(stage, recipe, "nothing has changed", published)
        if result := self._unpublished_result(stage, recipe):
            return Step(stage, recipe, f"the run {result.made_by} finished it", result)
        return Step(stage, recipe, reason)

    def _unpublished_result(self, stage: Stage, recipe: Recipe) -> Result | None:
        """Return the newest usable result of ``stage`` that a failed run or a trial left."""
        # A file may have been mended in its labels or its header, which no digest covers.
        signatures = {x.signature for x in self.night.parts if self.night.new}
        for other in self.output.unpublished():
            same_start = (other.parent, other.fresh) == (self.output.current_id, self.night.fresh)
            comparable = (same_start and other.version > 1) or not stage.settings.update
            same_files = signatures <= {x.signature for x in other.night}
            result = other.results.get(stage.name)
            if comparable and same_files and not self._why_unusable(stage, recipe, result):
                return result
        return None

    def _why_unusable(self, stage: Stage, recipe: Recipe, result: Result | None) -> str:
        """Say why ``result`` cannot stand for ``recipe``, or return "" if it can."""
        if result is None:
            return "it has no published result"
        if difference := _difference(result.recipe, recipe):
            return difference
        stores_data = result.kind in ("Matrix", "Imputation") and not stage.function.only_opens
        needed = stores_data and self.pipeline.is_consumed(stage.name)
        if needed and f"{stage.name}.zarr" not in result.files:
            return "another stage now needs it as zarr"
        for name in (stage.name + ending for ending in stage.settings.further_files):
            if name not in result.files:
                return f"it now stores {name} too"
        if self.output.store.signature(result.files) != result.stored:
            return "its stored result is missing or damaged"
        return ""

    def _lacks_partition(self, stage: Stage, days: list[date]) -> bool:
        if not stage.settings.partition:
            return False
        wanted = days if stage.function.gives == "Matrix" else days[-1:]
        folders = {stage.name, folder_of(stage, f"{stage.name}.model.zarr") or stage.name}
        present = {name for folder in folders for name in self.output.store.names(folder)}
        return not {f"date={day}" for day in wanted} <= present


def _require_same_fit(name: str, recipe: Recipe, published: Result | None) -> None:
    """Raise unless an ``update`` stage has a published model with the same parameters."""
    if published is None:
        fault = "is new, and has not seen the rows absorbed so far"
    elif (old := published.recipe).use != recipe.use or old.digest != recipe.digest:
        change = _difference(old, recipe.model_copy(update={"inputs": old.inputs}))
        fault = f"cannot go on from the published model: {change}"
    else:
        return
    raise remedied(InputError(f"{name} {fault}; use --refit"), "--refit")


def _difference(old: Recipe, new: Recipe) -> str:
    """Describe the first difference between two recipes, or return "" if there is none."""
    if old.use != new.use:
        return f"use changed from {old.use} to {new.use}"
    for key in old.parameters | new.parameters:
        before, after = (str(x.parameters.get(key, "its default")) for x in (old, new))
        if before != after and old.digest != new.digest:  # 1 and 1.0 may be the same value
            return f"{key} changed from {before:.60} to {after:.60}"
    if old.code != new.code:
        return "its function's code changed"
    if changed := [x for x in new.inputs | old.inputs if old.inputs.get(x) != new.inputs.get(x)]:
        first, more = changed[0], f", and {len(changed) - 1} more" if len(changed) > 1 else ""
        if first not in old.inputs:
            return f"{first} is new{more}"
        return f"{first} {'changed' if first in new.inputs else 'is gone'}{more}"
    if old.digest != new.digest:
        return "an environment variable, the order of its inputs, or update changed"
    if old.format != new.format:
        return "its format changed"
    return "its partition changed" if old.partition != new.partition else ""
