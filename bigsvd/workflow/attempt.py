"""Runs a pipeline for one day: computes what is out of date, checks it and publishes it."""

import io
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bigsvd import __version__
from bigsvd.blocks.source import Array
from bigsvd.errors import BigSVDError, CheckError, DeadlineError, InputError, log
from bigsvd.execution.budget import Meter
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.context import budget_for, using
from bigsvd.paths import DataPath
from bigsvd.workflow.health import history
from bigsvd.workflow.health.metrics import write_metrics
from bigsvd.workflow.health.watch import Watch
from bigsvd.workflow.inputs.listing import digest_of
from bigsvd.workflow.journal import Journal
from bigsvd.workflow.output.builder import GenerationBuilder
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.output.kept import KEYS, folder_of, sums_folder
from bigsvd.workflow.output.retention import prune
from bigsvd.workflow.records import Fault, Generation, Part, Result, Run, now
from bigsvd.workflow.remedies import parts_at_fault, remedies
from bigsvd.workflow.request import Request
from bigsvd.workflow.run_plan import HELD, RunPlan, Step
from bigsvd.workflow.spec.checks import failures
from bigsvd.workflow.spec.days import parse_seconds
from bigsvd.workflow.stage_runner import StageRunner
from bigsvd.workflow.stopping import uninterrupted

POLL = 1.0
"""Seconds between looks for a ``ready`` marker."""


class Attempt:
    """One run, with one record, under the output's lock. ``connect`` starts the cluster."""

    def __init__(self, request: Request, output: Output, connect: Callable[[], None]) -> None:
        self.request, self.output, self.connect = request, output, connect
        self.pipeline, self.deadline = request.pipeline, request.deadline
        self.journal = Journal(request, output)
        self.record = self.journal.record
        self.goes_on = False
        """Whether it has held a day back, so that another run should try those that remain."""
        self.watch: Watch | None = None

    def run(self, records: list[Run]) -> bool:
        """Do the run, add its record to ``records``, and return whether another night waits."""
        records.append(self.record)
        try:
            with self.journal.recording():
                self._run()
        finally:
            try:
                prune(self.output, self.pipeline.settings.keep)
            except (BigSVDError, OSError) as error:
                log.warning("old generations were not removed: %s", error)
            try:
                if self.request.publish:
                    judged = self.watch.last if self.watch else None
                    write_metrics(self.pipeline, self.output, self.record, judged)
            except (BigSVDError, OSError) as error:
                log.warning("the metrics were not written: %s", error)
        return self.goes_on or (self.plan.night.more and self.record.status == "published")

    def _run(self) -> None:
        self._wait_until_ready()
        while self.output.notes:
            self.journal.note(self.output.notes.pop())
        self.plan = plan = RunPlan(self.request, self.output)
        try:
            self._read_night()
            self._carry_out()
        except (InputError, CheckError) as error:
            if not (incremental := plan.incremental) or self.record.status != "running":
                raise
            # Whatever went wrong with a file that is still being written says nothing about it.
            if not plan.night.fresh and (path := incremental.changed_meanwhile(plan.night)):
                self.journal.note(f"{path} changed while it was being read, so it waits")
            elif not self._hold_back(parts_at_fault(plan, error), error):
                self.journal.suggest(*remedies(plan, error))
                raise
            self.record.new_days, self.record.running = [], None
            self.journal.finish("unchanged", self.output.current)

    def _hold_back(self, parts: list[Part], error: BigSVDError) -> bool:
        """With ``--hold``, set these rows aside until they change, and return whether it did."""
        state, request = self.plan.state, self.request
        if not (request.hold and request.publish and set(parts) - set(state.held)):
            return False
        state.held += parts
        state.waiting = [x for x in state.waiting if not x.overlaps(*parts)]
        self.output.state = state
        self.output.save_state()
        self.journal.note(f"{parts[0].day} is held back until its input changes: {error}")
        self.goes_on = True
        return True

    def _carry_out(self) -> None:
        plan = self.plan
        if plan.held:
            note = "a rollback undid these inputs, which have not changed; see --release all"
            self.journal.note(note)
            for entry in self.record.stages.values():
                entry.reason = HELD
            self.journal.finish("unchanged", self.output.current)
            return
        steps = plan.steps(self.record.id)
        reused = {x.stage.name: x.reuse for x in steps if x.reuse}
        if len(reused) == len(steps) and reused == plan.published and not plan.night.new:
            runner = StageRunner(plan, reused)
            for step in steps:
                self._check(step, runner)
            if not self.record.accepted:  # only a new generation can store an --accept
                self.journal.finish("unchanged", self.output.current)
                return
        self._build(steps, reused)

    def _wait_until_ready(self) -> None:
        settings, current = self.pipeline.settings, self.output.current
        done = [x.asked for x in current.ledger.parts if x.dated] if current else []
        if self.pipeline.day in (*done, *self.output.state.excluded, *self.request.exclude):
            return  # its marker may have expired, or may never come
        until = time.monotonic() + parse_seconds(settings.wait, "wait")
        for marker in (DataPath.at(x, settings.storage_options) for x in self.pipeline.markers):
            if not marker.exists():
                self.journal.say(f"Waiting for {marker.name}")
                self.journal.save()
            while not marker.exists():
                if (left := until - time.monotonic()) <= 0:
                    raise DeadlineError(f"{marker.name} did not appear within wait={settings.wait}")
                self.deadline.check()
                time.sleep(min(POLL, left))

    def _read_night(self) -> None:
        """Hash tonight's rows, and record what was found."""
        plan, files = self.plan, list(self.plan.files)
        try:
            while plan.incremental and plan.night.new:
                self.record.new_days = plan.days
                self.connect()
                if night := plan.incremental.hashed(plan.night):
                    plan.night, listed = night, plan.incremental.feed.files
                    self.record.new_days = plan.days
                    files += [listed[x.path] for x in night.parts if x.path in listed]
                    break
                self.record.new_days = []
                plan.choose_night()
        finally:
            for note in plan.notes:
                self.journal.note(note)
        if self.request.publish and plan.state != self.output.state:
            self.output.state = plan.state
            self.output.save_state()
        self.record.inputs = {file.label: file.listing.summary() for file in files}
        for message in plan.night.failed_checks:
            self._fail_or_accept(CheckError(message))

    def _build(self, steps: list[Step], reused: dict[str, Result]) -> None:
        """Make a new generation from reused and computed results, and publish it."""
        night, parent, record = self.plan.night, self.output.current_id, self.record
        generation = Generation(id=record.id, parent=parent, day=record.day, fresh=night.fresh)
        generation.night, generation.version = night.parts, 2 if self.plan.incremental else 1
        builder = GenerationBuilder(self.output, generation)
        builder.reuse(reused)
        runner = StageRunner(self.plan, generation.results, self._judge(builder))
        for step in steps:
            if not step.reuse:
                self._compute(step, builder, runner)
            self._check(step, runner)
        self._complete(builder)
        self.deadline.check()
        with uninterrupted():
            if self.request.publish:
                self.output.publish(generation)
            self.journal.finish("published" if self.request.publish else "trial", generation)

    def _judge(self, builder: GenerationBuilder) -> history.History | None:
        """Check tonight's rows before any stage takes them, and store the history with them."""
        if not (self.pipeline.levels and self.plan.incremental):
            return None
        reader, hide = self.plan.incremental.stage, self.pipeline.secrets.hide
        self.record.running, self.watch = reader.name, Watch(self.plan, self.pipeline.levels)
        with using(reader.run_options):
            faults = self.watch.judge()
        self.record.faults = [Fault.model_validate(hide(x.model_dump())) for x in faults]
        for fault in (x for x in faults if not x.stops):
            if fault.slight:
                self.journal.note(fault.message, routine=True)
            else:
                self.journal.warn(fault.message)
        if grave := [x for x in faults if x.stops]:
            days = {x.day for x in grave}
            paths = list(dict.fromkeys(x.path for x in self.plan.night.parts if x.day in days))
            where = ", ".join(paths[:3]) + ", ..." * (len(paths) > 3)
            self._fail_or_accept(CheckError(f"{where}: {'; '.join(x.message for x in grave)}"))
        if self.watch.history.days:
            builder.write_hidden(history.FILE, self.watch.history.encode())
        self.record.running = None
        return self.watch.history

    def _compute(self, step: Step, builder: GenerationBuilder, runner: StageRunner) -> None:
        """Run one stage, and store its result in the new generation."""
        stage, entry = step.stage, self.record.stages[step.stage.name]
        self.deadline.check()
        self.connect()
        self.record.running = stage.name
        self.journal.say(f"Running {stage.name}: {step.reason}")
        self.journal.save()
        days, settled = self.plan.night.spans, self.plan.settled_days(stage)
        with using(stage.run_options):
            budget = budget_for()
            checkpoints = self._checkpoint_folder(step, budget.options.scratch)
            with checkpointing(checkpoints), Meter(budget) as meter:
                made = runner.run(stage)
                files = builder.write(stage, made.files, days, settled, made.budget)
                files |= builder.write_days(sums_folder(stage), "sums.npz", made.sums)
                entry.seconds, entry.peak_memory = meter.seconds, meter.peak_memory
        builder.generation.results[stage.name] = Result(
            recipe=step.recipe,
            made_by=self.record.id,
            kind=made.kind,
            files=files,
            stored=self.output.store.signature(files),
            summary=self.pipeline.secrets.hide(made.summary),
            measures=made.measures,
            notes=self.pipeline.secrets.hide(made.notes),
        )
        self.output.save(builder.generation)
        shutil.rmtree(checkpoints.parent, ignore_errors=True)
        entry.status = "ran"

    def _checkpoint_folder(self, step: Step, scratch: Path | str | None) -> Path:
        """Return a folder for this very job, and remove any that the stage's other jobs left."""
        store = self.output.store
        if store.path.local:
            folder = Path(store.path.fs_path, "work", step.stage.name)
        else:
            cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
            cache = scratch if isinstance(scratch, Path) else cache  # a checkpoint needs a disk
            folder = cache / "bigsvd" / digest_of(store.url) / step.stage.name
        update = step.stage.settings.update  # it then also depends on the model that it continues
        start = (self.output.current_id, self.plan.night.fresh) if update else None
        job = digest_of((step.recipe.model_dump_json(), start, __version__))
        for other in folder.glob("[0-9a-f]" * len(job)):
            if other.name != job:
                shutil.rmtree(other, ignore_errors=True)
        return folder / job

    def _check(self, step: Step, runner: StageRunner) -> None:
        """Record a stage's result, new or reused, and hold it to today's limits."""
        stage, name = step.stage, step.stage.name
        entry, result = self.record.stages[name], runner.results[name]
        self.record.running = name
        if "gaps" in stage.limits | stage.warning_limits and "gaps" not in result.measures:
            result.measures["gaps"] = runner.share_of_gaps(name)
        entry.reason, entry.measures, entry.summary = step.reason, result.measures, result.summary
        entry.files = [file for file in result.files if not file.startswith(".")]
        if step.reuse:
            self.journal.say(f"Skipping {name}: {step.reason}")
        published = self.plan.published.get(name)
        for note in [] if published and published.made_by == result.made_by else result.notes:
            self.journal.note(note, routine=True)
        if mismatch := self.plan.label_mismatch(stage, result):
            self._fail_or_accept(CheckError(mismatch))
        column = result.summary.get("drift", {}).get("shifted_column")
        for check in failures(name, stage.warning_limits, result.measures, column):
            self.journal.warn(str(check))
        failed = failures(name, stage.limits, result.measures, column)
        if failed := [x for x in failed if str(x) not in result.accepted]:
            for check in failed[1:]:
                self.journal.note(str(check))
            self._fail_or_accept(*failed)
            result.accepted += map(str, failed)
        self.record.running = None

    def _fail_or_accept(self, *checks: CheckError) -> None:
        if not self.request.accept:
            raise checks[0]
        self.record.accepted += self.pipeline.secrets.hide([str(x) for x in checks])
        self.journal.note(f"accepted: {checks[0]}")

    def _complete(self, builder: GenerationBuilder) -> None:
        """Add the ledger and the partitions, if no input or result has changed during the run."""
        plan, generation, current = self.plan, builder.generation, self.output.current
        changed = next((file.label for file in plan.files if file.has_changed()), None)
        if plan.incremental:
            changed = changed or plan.incremental.changed_meanwhile(plan.night)
        if changed:
            raise InputError(
                f"{changed} changed while it was being read, so nothing was published; run "
                "again once it is whole, and let ready: name a file that says so"
            )
        generation.inputs = plan.signatures
        generation.fed = current.fed if current and current.inputs == plan.signatures else now()
        if incremental := plan.incremental:
            generation.ledger = incremental.ledger_with(plan.night)
            for name in generation.results:
                if nights := plan.drift_history(name, generation.results):
                    generation.ledger.drift[name] = nights
        if self.request.publish:
            self._partition(builder)
            self.output.require_latest()
        for name, result in generation.results.items():
            if self.output.store.signature(result.files) != result.stored:
                raise BigSVDError(f"the result of {name} was changed during the run; run again")
        generation.complete = True
        self.output.save(generation)

    def _partition(self, builder: GenerationBuilder) -> None:
        """Prepare what the days' folders will keep of the new results, and of the rows' keys."""
        plan, day, adds = self.plan, self.plan.days[-1], self.plan.days_that_grow()
        for name, stage in self.pipeline.stages.items():
            result, published = builder.generation.results[name], plan.published.get(name)
            if published and published.made_by == result.made_by:
                continue
            whole = {}
            if len(plan.days) == 1 and not plan.settled_days(stage):
                folders = {x: folder_of(stage, x) for x in result.files if "/" not in x}
                whole = {f"{y}/date={day}/{x}": result.files[x] for x, y in folders.items() if y}
            builder.partition(result.files, whole, adds)
        if plan.incremental is None:
            return
        keys = ((day, _npy(keys)) for day, keys in plan.night.keys.items())
        redone = {x.day for x in plan.night.replaced}
        grown = set(plan.incremental.ledger.days) - redone
        builder.partition(builder.write_days(KEYS, "keys.npy", keys), {}, grown)
        if plan.night.fresh:
            builder.set_aside(plan.night.spans)


def _npy(values: Array) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()
