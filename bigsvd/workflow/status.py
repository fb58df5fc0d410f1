"""``bigsvd status``: reads an output's last runs, its generations and the days that it holds."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from bigsvd.workflow.health.history import History
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import now
from bigsvd.workflow.spec.days import days_between
from bigsvd.workflow.spec.pipeline import Pipeline, load_pipeline


class Status:
    """An output with its last ``count`` runs and nights, read with no lock.

    Its attributes are the keys of ``bigsvd status --json``.
    """

    def __init__(self, pipeline: Pipeline, count: int) -> None:
        output = Output(pipeline)
        state, current = output.state, output.current
        self.pipeline, self.output = output.name, pipeline.secrets.hide(output.store.url)
        self.holder = output.store.holder()
        """The process that has the lock, if any."""
        self.latest, self.generations = output.current_id, output.restorable()
        runs = output.runs(count)
        alive = runs[-1:] if self.holder else []
        self.runs = [x.as_killed() if x.status == "running" and x not in alive else x for x in runs]
        days = (current.ledger.days if current else []) or _partition_days(output)
        self.newest_day = days[-1] if days else None
        since = current.fed if current else None
        if days:
            since = datetime.combine(days[-1] + timedelta(1), time(), pipeline.timezone)
        self.age = max((now() - since).total_seconds(), 0) if since else None
        """Seconds since that day ended; for data with no days, since its inputs last changed."""
        held = {part.day for part in state.held}
        span = days_between(days[0], days[-1]) if days else []
        self.missing = sorted(set(span) - {*days, *held, *state.excluded})
        self.held, self.excluded = sorted(held), state.excluded
        self.drift = {k: v[-count:] for k, v in current.ledger.drift.items()} if current else {}


def drift_history(
    pipeline: str | os.PathLike[str], params: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Return the drift of each night that the published models absorbed, in that order."""
    current = Output(load_pipeline(pipeline, params)).current
    drift = current.ledger.drift if current else {}
    return [{"stage": stage, **night} for stage, nights in drift.items() for night in nights]


def sensor_health(
    pipeline: str | os.PathLike[str], params: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the ``states`` and ``scores`` of the ``sensors`` on each of the recent ``days``."""
    return History.published(Output(load_pipeline(pipeline, params))).summary()


def _partition_days(output: Output) -> list[date]:
    days = set()
    for name in (x for stage in output.state.partitioned for x in output.store.names(stage)):
        with suppress(ValueError):
            days.add(date.fromisoformat(name.removeprefix("date=")))
    return sorted(days)
