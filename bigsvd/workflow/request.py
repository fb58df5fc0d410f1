"""Checks the flags of ``bigsvd run`` or ``plan`` against their pipeline, and holds them."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.cluster import ComputeConfig
from bigsvd.workflow.spec.days import parse_days, parse_seconds
from bigsvd.workflow.spec.pipeline import Pipeline, load_pipeline
from bigsvd.workflow.spec.settings import load_config


@dataclass(frozen=True)
class Request:
    """The checked flags of one ``bigsvd run``, which may cover several days."""

    config: ComputeConfig = field(default_factory=ComputeConfig)
    days: tuple[date, ...] = ()
    """The dates that were given; none, for today."""
    force: frozenset[str] = frozenset()
    publish: bool = True
    accept: bool = False
    refit: bool = False
    exclude: frozenset[date] = frozenset()
    release: frozenset[date] = frozenset()
    release_all: bool = False
    deadline: float | None = None
    command: str = ""
    """The shell command that runs this pipeline again, without a date."""

    def releases(self, day: date) -> bool:
        return self.release_all or day in self.release


def prepare(
    path: str | os.PathLike[str],
    config: str | os.PathLike[str] | ComputeConfig | None = None,
    day: str | date | None = None,
    params: Mapping[str, Any] | None = None,
    **flags: Any,
) -> tuple[Pipeline, Request]:
    """Check a pipeline, and all that is asked of it, without reading any data."""
    days = parse_days(day) if day else []
    pipeline = load_pipeline(path, params)
    words = ["bigsvd", "run", os.fspath(path)]
    with pipeline.secrets.masking():
        pipeline = pipeline.on(days[-1] if days else pipeline.day)
        pipeline.validate()
        if isinstance(config, str | os.PathLike):
            words += ["--config", os.fspath(config)]
            config = load_config(config, pipeline.secrets)
    for key, value in pipeline.secrets.hide(params or {}).items():
        text = json.dumps(value, default=str) if isinstance(value, list | dict | None) else value
        words += ["--set", f"{key}={text}"]
    release, deadline = _as_list(flags.pop("release", ())), flags.pop("deadline", None)
    request = Request(
        config or ComputeConfig(),
        tuple(days),
        force=frozenset(_as_list(flags.pop("force", ()))),
        exclude=_days(flags.pop("exclude", ()), "exclude"),
        release=_days([x for x in release if x != "all"], "release"),
        release_all="all" in release,
        deadline=None if deadline is None else parse_seconds(deadline, "deadline"),
        command=shlex.join(words),
        **flags,
    )
    for name in sorted(request.force):
        if name not in pipeline.stages:
            hint = nearest(name, pipeline.stages)
            raise ParameterError(f"--force {name}: there is no such stage; {hint}")
        if pipeline.stages[name].absorbs:
            raise ParameterError(f"--force {name} would absorb rows twice; use --refit")
    if not pipeline.incremental_stage and (request.refit or request.exclude):
        raise ParameterError("--refit and --exclude are for a pipeline with update: true")
    return pipeline, request


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | date) else list(given)


def _days(given: Any, parameter: str) -> frozenset[date]:
    return frozenset(day for item in _as_list(given) for day in parse_days(item, parameter))
