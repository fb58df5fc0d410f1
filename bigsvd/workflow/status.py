"""``bigsvd status``: reads an output's last runs, its generations and the days that it holds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.records import Run, now
from bigsvd.workflow.spec.days import days_between
from bigsvd.workflow.spec.pipeline import Pipeline, load_pipeline


@dataclass(frozen=True)
class Status:
    pipeline: str
    output: str
    holder: str | None
    """The process that has the lock, if any."""
    latest: str | None
    generations: list[str]
    """The IDs that ``rollback --to`` can reach, oldest first."""
    runs: list[Run]
    newest_day: date | None
    age: float | None
    """Seconds since the end of that day; for data with no days, since its inputs last changed."""
    missing: list[date]
    held: list[date]
    excluded: list[date]
    drift: dict[str, list[dict[str, Any]]]
    """The drift of each stage on its last nights."""


def read_status(pipeline: Pipeline, count: int) -> Status:
    """Return the status, with the last ``count`` runs and nights. It takes no lock."""
    output = Output(pipeline)
    state, current, holder = output.state, output.current, output.store.holder()
    runs = output.runs(count)
    alive = runs[-1:] if holder else []
    runs = [x.as_killed() if x.status == "running" and x not in alive else x for x in runs]
    days = (current.ledger.days if current else []) or _partition_days(output)
    held = sorted({part.day for part in state.held})
    span = days_between(days[0], days[-1]) if days else []
    since = current and current.fed
    if days:
        since = datetime.combine(days[-1] + timedelta(1), time(), pipeline.timezone)
    return Status(
        output.name,
        pipeline.secrets.hide(output.store.url),
        holder,
        output.current_id,
        output.restorable(),
        runs,
        days[-1] if days else None,
        max((now() - since).total_seconds(), 0) if since else None,
        sorted(set(span) - {*days, *held, *state.excluded}),
        held,
        state.excluded,
        {k: v[-count:] for k, v in current.ledger.drift.items()} if current else {},
    )


def drift_history(
    pipeline: str | os.PathLike[str], params: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Return the drift of each night that the published models absorbed, in that order."""
    current = Output(load_pipeline(pipeline, params)).current
    drift = current.ledger.drift if current else {}
    return [{"stage": stage, **night} for stage, nights in drift.items() for night in nights]


def _partition_days(output: Output) -> list[date]:
    days = set()
    for name in (x for stage in output.state.partitioned for x in output.store.names(stage)):
        with suppress(ValueError):
            days.add(date.fromisoformat(name.removeprefix("date=")))
    return sorted(days)
