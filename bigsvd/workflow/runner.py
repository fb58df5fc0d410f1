"""Runs a pipeline: takes the lock, and works through the days that were asked for."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import cache
from typing import Any

from bigsvd.errors import BigSVDError, DeadlineError
from bigsvd.execution.connect import connected
from bigsvd.execution.context import using
from bigsvd.options.cluster import ComputeConfig
from bigsvd.workflow.attempt import Attempt
from bigsvd.workflow.hooks import notify
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.output.retention import BRIEFLY, GRACE, prune
from bigsvd.workflow.records import Run
from bigsvd.workflow.request import Request, prepare
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.stopping import Deadline, Overdue

log = logging.getLogger("bigsvd")


def run(
    pipeline: str | os.PathLike[str],
    config: str | os.PathLike[str] | ComputeConfig | None = None,
    date: str | date | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    force: str | Iterable[str] = (),
    publish: bool = True,
    accept: bool = False,
    refit: bool = False,
    exclude: str | date | Iterable[str | date] = (),
    release: str | date | Iterable[str | date] = (),
    deadline: str | float | None = None,
) -> Run:
    """Run the stages of a pipeline file that are out of date, and publish their results.

    The parameters are the flags of ``bigsvd run``, with ``params`` for ``--set``. Returns the
    record of the run; of the last one, if there were several days.
    """
    flags = {"force": force, "exclude": exclude, "release": release, "deadline": deadline}
    switches = {"publish": publish, "accept": accept, "refit": refit}
    records: list[Run] = []
    execute(*prepare(pipeline, config, date, params, **flags, **switches), records)
    return records[-1]


def execute(pipeline: Pipeline, request: Request, records: list[Run]) -> None:
    """Each run's record is added to ``records``, even if it fails."""
    output, deadline = Output(pipeline), Deadline(request.deadline)
    try:
        with pipeline.secrets.masking(), deadline.enforced(), output.locked(), ExitStack() as stack:
            stack.enter_context(using(pipeline.run_options))
            _each_day(pipeline, request, output, deadline, stack, records)
    except Overdue:
        raise DeadlineError(f"the run passed its deadline of {request.deadline:g} s") from None
    finally:
        if records and request.publish:
            notify(pipeline, records[-1])


def _each_day(
    pipeline: Pipeline,
    request: Request,
    output: Output,
    deadline: Deadline,
    stack: ExitStack,
    records: list[Run],
) -> None:
    @cache
    def connect() -> None:
        stages = pipeline.stages.values()
        reads = [
            (source.pattern, stage.storage_options)
            for stage in stages
            for sources in stage.paths.values()
            for source in sources
        ]
        writes = [(output.store.url, output.store.options)]
        stack.enter_context(connected(request.config, reads, writes))
        stack.enter_context(using(pipeline.typed_options))

    # A refit takes in all its days at once.
    for day in [pipeline.day] if request.refit else request.days or [pipeline.day]:
        more, asked = True, request
        while more:
            attempt = Attempt(pipeline.on(day), output, asked, deadline, connect)
            records.append(attempt.record)
            try:
                with attempt.journal.keeping():
                    more = attempt.run()
            finally:
                _tidy(output, pipeline.settings.keep)
            asked = replace(request, accept=False)  # nobody has seen the next night's checks


def _tidy(output: Output, keep: int) -> None:
    try:
        prune(output, keep, GRACE, BRIEFLY)
    except (BigSVDError, OSError) as error:
        log.warning("old generations were not removed: %s", error)
