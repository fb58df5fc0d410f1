"""Checks the flags of ``bigsvd run`` or ``plan`` against their pipeline, and holds them."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from copy import copy
from datetime import date
from typing import Any, Self

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.cluster import ComputeConfig
from bigsvd.workflow.spec.days import parse_days, parse_seconds
from bigsvd.workflow.spec.pipeline import load_pipeline
from bigsvd.workflow.spec.settings import load_config
from bigsvd.workflow.stopping import Deadline

Days = str | date | Iterable[str | date]


class Request:
    """A pipeline with the flags of one ``bigsvd run``, all checked without reading any data."""

    def __init__(
        self,
        pipeline: str | os.PathLike[str],
        config: str | os.PathLike[str] | ComputeConfig | None = None,
        date: str | date | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        force: str | Iterable[str] = (),
        publish: bool = True,
        accept: bool = False,
        refit: bool = False,
        exclude: Days = (),
        release: Days = (),
        deadline: str | float | None = None,
        hold: bool = False,
    ) -> None:
        self.days = parse_days(date) if date else []
        """The dates that were given; none, for today."""
        words = ["bigsvd", "run", os.fspath(pipeline)]
        loaded = load_pipeline(pipeline, params)
        with loaded.secrets.masking():
            self.pipeline = loaded.on(self.days[-1] if self.days else loaded.day)
            self.pipeline.validate()
            if isinstance(config, str | os.PathLike):
                words += ["--config", os.fspath(config)]
                config = load_config(config, self.pipeline.secrets)
        for key, x in self.pipeline.secrets.hide(params or {}).items():
            text = json.dumps(x, default=str) if isinstance(x, list | dict | None) else x
            words += ["--set", f"{key}={text}"]
        self.command = shlex.join(words)
        """The shell command that runs this pipeline again, without a date."""
        self.config, self.force = config or ComputeConfig(), set(_as_list(force))
        self.publish, self.accept, self.refit, self.hold = publish, accept, refit, hold
        self.exclude = {day for x in _as_list(exclude) for day in parse_days(x, "exclude")}
        released = _as_list(release)
        self.release = {day for x in released if x != "all" for day in parse_days(x, "release")}
        self.release_all = "all" in released
        self.deadline = Deadline(None if deadline is None else parse_seconds(deadline, "deadline"))
        for name in sorted(self.force):
            if name not in self.pipeline.stages:
                hint = nearest(name, self.pipeline.stages)
                raise ParameterError(f"--force {name}: there is no such stage; {hint}")
            if self.pipeline.stages[name].absorbs:
                raise ParameterError(f"--force {name} would absorb rows twice; use --refit")
        if not self.pipeline.incremental_stage and (refit or hold or self.exclude):
            raise ParameterError(
                "--refit, --hold and --exclude are for a pipeline with update: true"
            )

    def on(self, day: date, accept: bool) -> Self:
        """Return the request for one of its runs, with ``day`` in the place of ``{date}``."""
        request = copy(self)
        request.pipeline, request.accept = self.pipeline.on(day), accept
        return request

    def releases(self, day: date) -> bool:
        return self.release_all or day in self.release


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | date) else list(given)
