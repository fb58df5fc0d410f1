"""Writes a run's figures, and each sensor's, as a text file that Prometheus can collect."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time
from typing import TypeAlias, get_args

import numpy as np
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from bigsvd.errors import InputError
from bigsvd.workflow.health.history import STATES, Day, History
from bigsvd.workflow.output.disk import Disk
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import Run, RunStatus
from bigsvd.workflow.spec.checks import FAULTS
from bigsvd.workflow.spec.pipeline import Pipeline

FILE = "metrics.prom"
_HELP = {
    "run_success": "1 if the last run ended well, and else 0.",
    "run_status": "1 for the way in which the last run ended.",
    "run_exit_code": "The exit code of the last run.",
    "run_timestamp_seconds": "When the last run ended.",
    "run_duration_seconds": "How long the last run took.",
    "run_warnings": "The number of checks that the last run failed without stopping.",
    "run_faults": "The number of sensors with each fault in the last run, or 1 for a short day.",
    "published_timestamp_seconds": "When the latest results were published.",
    "newest_day_timestamp_seconds": "The start, in UTC, of the newest absorbed day.",
    "held_days": "The number of days that are held back until their input changes.",
    "stage_duration_seconds": "How long a stage took; 0 if it was skipped.",
    "stage_peak_memory_bytes": "The most memory that a stage held.",
    "stage_measure": "A measure of a stage's result, which expect and warn can limit.",
    "sensor_healthy": "1 unless the sensor had a fault, or was absent, on the last judged day.",
    "sensor_state": "1 for the sensor's state on the last judged day.",
    "sensor_score": "How far the sensor was from what the others predict; 1 is its limit.",
    "sensor_gaps_ratio": "The share of the sensor's cells that were gaps.",
}
_Sample: TypeAlias = tuple[str, dict[str, str], float | None]


def write_metrics(pipeline: Pipeline, output: Output, record: Run, judged: Day | None) -> None:
    """Replace the pipeline's metrics. If the run ``judged`` no day, they show the newest."""
    if judged is None and (days := History.published(output).days):
        judged = days[max(days)]
    samples = [*_of_run(record), *_of_output(output), *(_of_sensors(judged) if judged else ())]
    content = _text(pipeline, samples)
    path = pipeline.settings.metrics
    store, key = (Disk(str(path.parent)), path.name) if path else (output.store, FILE)
    if (old := store.read(key)) and not old.startswith(b"# HELP bigsvd_"):
        raise InputError(f"{store.url_of(key)} exists and bigsvd did not write it")
    store.write(key, content)


def _text(pipeline: Pipeline, samples: Iterable[_Sample]) -> bytes:
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for name, own, value in samples:
        if value is not None and not np.isnan(value):
            labels = pipeline.secrets.hide({"pipeline": pipeline.settings.name, **own})
            if name not in gauges:
                gauges[name] = Gauge(f"bigsvd_{name}", _HELP[name], labels, registry=registry)
            gauges[name].labels(**labels).set(value)
    return generate_latest(registry)


def _of_run(record: Run) -> Iterator[_Sample]:
    finished = record.finished or record.started
    yield "run_success", {}, record.failure is None
    for status in (x for x in get_args(RunStatus) if x not in ("running", "trial", "killed")):
        yield "run_status", {"status": status}, record.status == status
    yield "run_exit_code", {}, record.failure.exit_code if record.failure else 0
    yield "run_timestamp_seconds", {}, finished.timestamp()
    yield "run_duration_seconds", {}, (finished - record.started).total_seconds()
    yield "run_warnings", {}, len(record.warnings)
    for kind in FAULTS:
        count = sum(len(x.sensors) or 1 for x in record.faults if x.kind == kind)
        yield "run_faults", {"kind": kind}, count
    for name, stage in record.stages.items():
        yield "stage_duration_seconds", {"stage": name}, stage.seconds
        yield "stage_peak_memory_bytes", {"stage": name}, stage.peak_memory
        for measure, value in stage.measures.items():
            yield "stage_measure", {"stage": name, "measure": measure}, value


def _of_output(output: Output) -> Iterator[_Sample]:
    yield "held_days", {}, len({part.day for part in output.state.held})
    if (current := output.current) and (served := output.state.served.get(current.id)):
        yield "published_timestamp_seconds", {}, served[0].timestamp()
        for day in current.ledger.days[-1:]:
            yield "newest_day_timestamp_seconds", {}, datetime.combine(day, time(), UTC).timestamp()


def _of_sensors(day: Day) -> Iterator[_Sample]:
    for name, sensor in zip(day.names, day.sensors, strict=True):
        labels, state = {"sensor": name}, STATES[sensor["state"]]
        yield "sensor_healthy", labels, state in ("ok", "unjudged")
        yield "sensor_state", {**labels, "state": state}, 1
        yield "sensor_score", labels, round(float(sensor["score"]), 4)
        yield "sensor_gaps_ratio", labels, round(float(sensor["gaps"]), 6)
