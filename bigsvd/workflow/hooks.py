"""``on_success`` and ``on_failure``."""

from __future__ import annotations

import logging
import os
import subprocess

from bigsvd.workflow.records import Run
from bigsvd.workflow.spec.pipeline import Pipeline

log = logging.getLogger("bigsvd")

TIMEOUT = 300.0


def notify(pipeline: Pipeline, record: Run) -> None:
    """Run the command for this outcome, with no shell. Its failure does not change the run's."""
    hook = "on_failure" if record.failure else "on_success"
    if record.status == "trial" or not (command := pipeline.on(record.day).command(hook)):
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
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        log.warning("%s was stopped after %g s", hook, TIMEOUT)
    except OSError as error:
        log.warning("%s could not start: %s", hook, pipeline.secrets.hide(str(error)))
    else:
        said = pipeline.secrets.hide(done.stdout.decode(errors="replace").strip())
        if done.returncode:
            log.warning("%s exited with %d: %s", hook, done.returncode, said)
        elif said:
            log.info("%s: %s", hook, said)
