"""One run of a pipeline, for one day: compute what is out of date, check it and publish it."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from bigsvd import __version__
from bigsvd.errors import BigSVDError, CheckError, DeadlineError
from bigsvd.execution.budget import metered
from bigsvd.execution.checkpoint import checkpointing
from bigsvd.execution.context import budget_for, using
from bigsvd.io.paths import DataPath
from bigsvd.workflow.agenda import Agenda, Step
from bigsvd.workflow.inputs.listing import digest_of
from bigsvd.workflow.journal import Journal
from bigsvd.workflow.output.draft import Draft, stored_signature
from bigsvd.workflow.output.folder import Output, folder_of
from bigsvd.workflow.products import Producer
from bigsvd.workflow.records import Generation, Result, Status, now
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.checks import failures
from bigsvd.workflow.spec.days import parse_seconds
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.stopping import Deadline, uninterrupted

POLL = 1.0
"""Seconds between looks for a ``ready`` marker."""


class Attempt:
    """``connect`` starts the cluster, and is called only when there is work for it."""

    def __init__(
        self,
        pipeline: Pipeline,
        output: Output,
        request: Request,
        deadline: Deadline,
        connect: Callable[[], None],
    ) -> None:
        self.pipeline, self.output, self.request = pipeline, output, request
        self.deadline, self.connect = deadline, connect
        self.journal = Journal(pipeline, output, request)
        self.record = self.journal.record

    def run(self) -> bool:
        """Returns whether another night is waiting."""
        self._wait_until_ready()
        self.agenda = agenda = self._look()
        steps = agenda.steps(self.record.id)
        reused = {x.stage.name: x.reuse for x in steps if x.reuse}
        if agenda.held:
            self._hold()
        elif len(reused) == len(steps) and reused == agenda.published and not self._absorbs:
            producer = Producer(agenda, reused)
            for step in steps:
                self._finish(step, reused[step.stage.name], producer)
            if self.record.accepted:  # only a new generation can remember that
                self._build(steps, reused)
            else:
                self._end("unchanged", self.output.current)
        else:
            self._build(steps, reused)
        return bool(agenda.night and agenda.night.more and self.request.publish)

    @property
    def _absorbs(self) -> bool:
        return bool(self.agenda.night and self.agenda.night.new)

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

    def _look(self) -> Agenda:
        """List the inputs, and recognise tonight's rows."""
        agenda = Agenda(self.pipeline, self.output, self.request)
        files = [x for found in agenda.files.values() for x in found]
        if agenda.intake and agenda.night and agenda.night.new:
            self.record.new_days = agenda.days
            self.connect()
            agenda.night = agenda.intake.measured(agenda.night)
            files += [agenda.intake.feed.rows[x.path].file for x in agenda.night.parts]
        if self.request.publish and agenda.state != self.output.state:
            self.output.state = agenda.state
            self.output.save_state()
        self.record.inputs = {x.label: x.listing.summary() for x in files}
        for note in agenda.notes:
            self.journal.note(note)
        for doubt in agenda.night.doubts if agenda.night else ():
            self._overrule(CheckError(doubt))
        return agenda

    def _build(self, steps: list[Step], reused: dict[str, Result]) -> None:
        agenda, parent, record = self.agenda, self.output.current_id, self.record
        generation = Generation(id=record.id, parent=parent, day=record.day, fresh=agenda.fresh)
        generation.night = agenda.night.parts if agenda.night else []
        draft, producer = Draft(self.output, generation), Producer(agenda, generation.results)
        draft.carry(reused)
        for step in steps:
            if not step.reuse:
                self._compute(step, draft, producer)
            self._finish(step, generation.results[step.stage.name], producer)
        self._seal(draft)
        self.deadline.check()
        with uninterrupted():
            if self.request.publish:
                self.output.publish(generation)
            self._end("published" if self.request.publish else "trial", generation)

    def _compute(self, step: Step, draft: Draft, producer: Producer) -> None:
        stage, entry, night = step.stage, self.record.stages[step.stage.name], self.agenda.night
        self.deadline.check()
        self.connect()
        self.record.running = stage.name
        self.journal.say(f"Running {stage.name}: {step.reason}")
        self.journal.save()
        days = night.spans if night and stage.settings.partition else {}
        with using(stage.run_options):
            budget = budget_for()
            checkpoints = self._checkpoints(step, budget.options.scratch)
            with checkpointing(checkpoints), metered(budget) as meter:
                product = producer.produce(stage)
                files = draft.write(stage.name, product, days)
                entry.seconds, entry.peak_memory = meter.seconds, meter.peak_memory
        result = Result(
            recipe=step.recipe,
            made_by=self.record.id,
            kind=product.kind,
            files=files,
            stored=stored_signature(self.output.store, files),
            summary=self.pipeline.secrets.hide(product.summary),
            measures=product.measures,
        )
        draft.add(stage.name, result)
        shutil.rmtree(checkpoints.parent, ignore_errors=True)
        entry.status = "ran"

    def _checkpoints(self, step: Step, scratch: Path | None) -> Path:
        """A folder for this job alone. What another job of the same stage left is removed."""
        store, origin = self.output.store, self.output.current_id
        if store.place.local:
            work = Path(store.place.fs_path, "work")
        else:
            cache = scratch or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
            work = cache / "bigsvd" / digest_of(store.url)
        start = step.stage.settings.update and (origin, self.agenda.fresh)
        job = digest_of((step.recipe.model_dump_json(), start, __version__))
        for other in (work / step.stage.name).glob("[0-9a-f]" * len(job)):
            if other.name != job:
                shutil.rmtree(other, ignore_errors=True)
        return work / step.stage.name / job

    def _finish(self, step: Step, result: Result, producer: Producer) -> None:
        """Record a stage's result, new or not, and hold it to today's limits."""
        stage, entry = step.stage, self.record.stages[step.stage.name]
        self.record.running = stage.name
        if "gaps" in stage.limits and "gaps" not in result.measures:
            result.measures["gaps"] = producer.share_of_gaps(stage.name)
        entry.reason, entry.measures, entry.summary = step.reason, result.measures, result.summary
        entry.files = [name for name in result.files if not name.startswith(".")]
        if step.reuse:
            self.journal.say(f"Skipping {stage.name}: {step.reason}")
        if doubt := self.agenda.relabelled(stage, result):
            self._overrule(CheckError(doubt))
        column = result.summary.get("drift", {}).get("shifted_column")
        failed = failures(stage.name, stage.limits, result.measures, column)
        if failed := [x for x in failed if str(x) not in result.accepted]:
            for check in failed[1:]:
                self.journal.note(str(check))
            self._overrule(*failed)
            result.accepted += map(str, failed)
        self.record.running = None

    def _overrule(self, *checks: CheckError) -> None:
        if not self.request.accept:
            raise checks[0]
        self.record.accepted += self.pipeline.secrets.hide([str(x) for x in checks])
        self.journal.note(f"accepted: {checks[0]}")

    def _seal(self, draft: Draft) -> None:
        """Make sure that the inputs are still what was read, and complete the generation."""
        agenda, generation = self.agenda, draft.generation
        for file in (x for files in agenda.files.values() for x in files):
            if file.relisted() != file:
                raise file.changed_meanwhile()
        current, later_batch = self.output.current, False
        generation.inputs = agenda.inputs
        generation.fed = current.fed if current and current.inputs == agenda.inputs else now()
        if agenda.intake and agenda.night:
            agenda.intake.feed.recheck(agenda.night.parts)
            drift = {x: agenda.history(x, generation.results) for x in generation.results}
            update = {"drift": {stage: nights for stage, nights in drift.items() if nights}}
            generation.ledger = agenda.intake.absorbing(agenda.night).model_copy(update=update)
            later_batch = any(
                x.day == agenda.days[-1] and not any(map(x.overlaps, generation.night))
                for x in agenda.intake.ledger.parts
            )
        for name, stage in self.pipeline.stages.items():
            published = agenda.published.get(name)
            new = not published or published.made_by != generation.results[name].made_by
            if stage.settings.partition and new and self.request.publish:
                draft.partition(name, agenda.days[-1], later_batch)
        if self.request.publish:
            self.output.require_latest()
        for name, result in generation.results.items():
            if stored_signature(self.output.store, result.files) != result.stored:
                raise BigSVDError(f"the result of {name} was changed during the run; run again")
        generation.complete = True
        draft.save()

    def _hold(self) -> None:
        self.journal.note(
            "a rollback undid these inputs, which have not changed; see --release all"
        )
        for entry in self.record.stages.values():
            entry.reason = "its inputs are held back by a rollback"
        self._end("unchanged", self.output.current)

    def _end(self, status: Status, generation: Generation | None) -> None:
        record = self.record
        record.status, record.finished = status, now()
        if generation:
            folder = folder_of(generation.id) if status == "trial" else "latest"
            record.generation = generation.id
            record.results = self.pipeline.secrets.hide(self.output.store.url_of(folder))
        self.journal.save()
