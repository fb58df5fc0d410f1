"""Runs a pipeline: takes the lock, works through the days asked for, and then calls its hook."""

import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from inspect import signature
from typing import ParamSpec

from bigsvd.errors import DeadlineError, log
from bigsvd.execution.context import connected, using
from bigsvd.io.inputs import read_by_workers
from bigsvd.workflow.attempt import Attempt
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import Run
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.stopping import Overdue

HOOK_SECONDS = 300.0
P = ParamSpec("P")


def _with_parameters_of(request: Callable[P, Request]) -> Callable[P, Run]:
    def run(*args: P.args, **kwargs: P.kwargs) -> Run:
        """Run the stages of a pipeline file that are out of date, and publish their results.

        The parameters are the flags of ``bigsvd run``, with ``params`` for ``--set``. Returns the
        record of the run; of the last one, if there were several days.
        """
        records: list[Run] = []
        execute(request(*args, **kwargs), records)
        return records[-1]

    run.__qualname__ = "run"
    vars(run)["__signature__"] = signature(request).replace(return_annotation=Run)
    return run


run = _with_parameters_of(Request)


def execute(request: Request, records: list[Run]) -> None:
    """Make a run for each day or night, and add its record to ``records`` even if it fails."""
    pipeline, deadline = request.pipeline, request.deadline
    output, stack = Output(pipeline), ExitStack()

    @cache
    def connect() -> None:  # a run calls this only when there is work for a cluster
        reads = [(path.pattern, stage.storage_options) for stage, _, path in pipeline.input_paths()]
        writes = [(output.store.url, output.store.options)]
        stack.enter_context(connected(request.config, read_by_workers(reads), writes))
        stack.enter_context(using(pipeline.overridden_options))

    # A refit takes in all its days at once.
    days = request.days if request.days and not request.refit else [pipeline.day]
    try:
        with pipeline.secrets.masking(), deadline.enforced(), output.locked(), stack:
            stack.enter_context(using(pipeline.run_options, storage=output.store.options))
            for day in days:
                accept = request.accept
                while Attempt(request.on(day, accept), output, connect).run(records):
                    accept = False  # nobody has seen the next night's checks
    except Overdue:
        raise DeadlineError(f"the run passed its deadline of {deadline.seconds:g} s") from None
    finally:
        if records and request.publish:
            _call_hook(pipeline, records[-1])


def _call_hook(pipeline: Pipeline, record: Run) -> None:
    """Run ``on_success`` or ``on_failure``, with no shell. If it fails, that is only logged."""
    hook = "on_failure" if record.failure else "on_success"
    if not (command := pipeline.on(record.day).command(hook)):
        return
    facts = {
        "BIGSVD_PIPELINE": record.pipeline,
        "BIGSVD_RUN": record.id,
        "BIGSVD_DATE": str(record.day),
        "BIGSVD_STATUS": record.status,
        "BIGSVD_ERROR": record.failure.message if record.failure else "",
        "BIGSVD_LOG": record.log,
    }
    try:
        done = subprocess.run(
            command,
            input=record.encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=pipeline.folder,
            env=os.environ | facts,
            timeout=HOOK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        log.warning("%s was stopped after %g s", hook, HOOK_SECONDS)
    except OSError as error:
        log.warning("%s could not start: %s", hook, pipeline.secrets.hide(str(error)))
    else:
        said = pipeline.secrets.hide(done.stdout.decode(errors="replace").strip())
        if done.returncode:
            log.warning("%s exited with %d: %s", hook, done.returncode, said)
        elif said:
            log.info("%s: %s", hook, said)
