"""A pipeline file, checked as a whole and filled in for one day."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from operator import getitem
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from bigsvd.errors import ParameterError
from bigsvd.options.reading import listed
from bigsvd.options.running import RunOptions
from bigsvd.workflow.spec.days import parse_seconds
from bigsvd.workflow.spec.document import Document, Keys, read_document
from bigsvd.workflow.spec.overrides import override
from bigsvd.workflow.spec.settings import TOP_KEYS, Settings, by_name, refuse_unknown, take
from bigsvd.workflow.spec.stage import Input, Stage, checked_run_options, parse_stage
from bigsvd.workflow.spec.templates import Secrets, Template, leading_param

_ANOTHER_DAY = date(1111, 11, 11)
_WRONG_KINDS = {"data": ("Decomposition", "Report"), "model": ("Matrix", "Report", "Compressed")}
_NEED_GAPS = ("predict", "recommend")


@dataclass(frozen=True)
class Pipeline:
    """Each part is checked when first used, so ``status`` works on a file with a broken stage."""

    document: Document
    folder: Path
    secrets: Secrets
    given_day: date | None = None

    def on(self, day: date) -> Pipeline:
        return replace(self, given_day=day)

    def validate(self) -> None:
        _ = self.settings, self.run_options, self.stages, self.feed, self.markers
        _ = self.command("on_success"), self.command("on_failure")

    @cached_property
    def timezone(self) -> tzinfo:
        template = self._template(_ANOTHER_DAY)
        name = str(template.fill(self.document.value.get("timezone", "UTC"), ("timezone",)))
        try:
            return UTC if name == "UTC" else ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            hint = "use a name such as Europe/Oslo"
            raise self.document.error(("timezone",), f"{name!r} is unknown; {hint}") from None

    @cached_property
    def day(self) -> date:
        return self.given_day or datetime.now(self.timezone).date()

    @cached_property
    def settings(self) -> Settings:
        wanted = by_name(Settings).keys() - {"on_success", "on_failure", "ready"}
        with self.document.blaming():
            settings = take(Settings, self._filled(*wanted))
            if not settings.output:
                raise ParameterError("a pipeline needs 'output', the folder for its results")
        with self.document.blaming("wait"):
            parse_seconds(settings.wait, "wait")
        self.secrets.add_credentials(settings.storage_options)
        output, name = self._locate(("output", 0)), settings.name or Path(self.document.name).stem
        if output.dated:
            raise self.document.error(("output",), "for a folder a day, use partition: date")
        return replace(settings, name=name, output=output.pattern)

    @cached_property
    def run_options(self) -> RunOptions:
        with self.document.blaming():
            return self._anchored(checked_run_options(self._filled(*by_name(RunOptions))))

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """In an order in which they can run."""
        given, stages = self.document.value.get("stages"), {}
        if not given or not isinstance(given, dict):
            raise self.document.error(("stages",), "give a mapping from names to stages")
        template, options = self._template(self.day), self.settings.storage_options
        for name in given:
            with self.document.blaming("stages", name):
                stage = parse_stage(name, template, self.folder, self._locate, options)
            stages[name] = replace(stage, run_options=self._anchored(stage.run_options))
        for stage in stages.values():
            self._check_sources(stage, stages)
        return {name: stages[name] for name in self._ordered(stages)}

    @cached_property
    def feed(self) -> Stage | None:
        """The stage that reads the files from which the ``update`` stages take new rows."""
        feed = None
        for stage in (x for x in self.stages.values() if x.settings.update):
            root = stage
            while len(sources := root.upstream.get(root.data_parameter, [])) == 1:
                root = self.stages[sources[0]]
            feed = feed or root
            if not root.paths.get(root.data_parameter) or not same_data(root, feed):
                fault = "all the stages that update should take their rows from one read stage"
                raise self.document.error(("stages", stage.name, "update"), fault)
        return feed

    @cached_property
    def markers(self) -> list[str]:
        """The ``ready`` files."""
        places: list[Keys] = [("stages", x.name) for x in self.stages.values() if x.settings.ready]
        with self.document.blaming():
            places += [()] if take(Settings, self._filled("ready")).ready else []
        return [self._locate((*place, "ready", 0)).pattern for place in places]

    @cached_property
    def params(self) -> dict[str, Any]:
        """As a record may show them."""
        template = replace(self._template(self.day), params={}).concealing()
        return dict(self.secrets.hide(template.fill(self._params, ("params",))))

    @property
    def is_dated(self) -> bool:
        """Whether what it reads, or where it writes, depends on the day."""
        stages = self.stages.values()
        sources = (x for stage in stages for found in stage.paths.values() for x in found)
        return any(x.dated for x in sources) or any(x.settings.partition for x in stages)

    @property
    def typed_options(self) -> RunOptions:
        """Those that ``--set`` gave, which overrule a config."""
        options = vars(self.run_options).items()
        return RunOptions(**{k: v for k, v in options if self.document.lines.get((k,)) == 0})

    def command(self, hook: str) -> list[str] | None:
        given = self._filled(hook).get(hook)
        if isinstance(given, str):
            raise self.document.error((hook,), 'give a list of arguments, as in ["echo", "done"]')
        with self.document.blaming():
            words = [str(word) for word in given] if isinstance(given, list) else given
            command: list[str] | None = by_name(Settings)[hook].check(words)
        return command

    def label(self, path: str, source: Input) -> str:
        """What records call a file: the same wherever the project's folder is moved."""
        return str(self.secrets.hide(os.path.relpath(path, source.base) if source.base else path))

    def consumed(self, name: str) -> bool:
        """Whether another stage takes this one's result as data."""
        links = (
            (x.roles[key], x.upstream[key]) for x in self.stages.values() for key in x.upstream
        )
        return any(role == "data" and name in sources for role, sources in links)

    @property
    def _params(self) -> dict[str, Any]:
        return dict(self.document.value.get("params", {}))

    def _template(self, day: date) -> Template:
        return Template(self.document, day, self.secrets, self._params)

    def _filled(self, *keys: str) -> dict[str, Any]:
        given = {key: value for key, value in self.document.value.items() if key in keys}
        return dict(self._template(self.day).fill(given, ()))

    def _locate(self, keys: Keys) -> Input:
        """The path at ``keys``, the last of which is its place in a list of one or more."""
        *way, index = keys
        raw = reduce(getitem, way, self.document.value)
        text, other = (
            listed(self._template(day).fill(raw, tuple(way)))[int(index)]
            for day in (self.day, _ANOTHER_DAY)
        )
        param = leading_param(raw[int(index)] if isinstance(raw, list) else raw)
        typed = 0 in (self.document.lines.get(x) for x in (tuple(way), ("params", param or "")))
        folder = Path.cwd() if typed else self.folder
        pattern = _absolute(text, folder)
        relative = not (typed or "://" in text or text.startswith(("/", "~")))
        fixed = os.path.commonprefix([pattern, _absolute(other, folder)])  # noqa: RUF071
        return Input(pattern, self.folder if relative else None, fixed)

    def _anchored(self, options: RunOptions) -> RunOptions:
        scratch = options.scratch and self.folder / options.scratch.expanduser()
        return replace(options, scratch=scratch)

    def _check_sources(self, stage: Stage, stages: Mapping[str, Stage]) -> None:
        for key, names in stage.upstream.items():
            for source in (stages[name] for name in names):
                if source.gives in _WRONG_KINDS[stage.roles[key]]:
                    fault = f"{source.name} gives a {source.gives}, which cannot be the {key}"
                    raise self.document.error(("stages", stage.name, key), fault)
                if stage.use in _NEED_GAPS and key == "input" and source.gives == "Imputation":
                    fault = f"{stage.use} needs the rows with their gaps: {source.name}'s input"
                    raise self.document.error(("stages", stage.name, key), fault)

    def _ordered(self, stages: Mapping[str, Stage]) -> list[str]:
        """The file's order, except that a stage waits for its sources."""
        try:
            TopologicalSorter({x.name: x.sources for x in stages.values()}).prepare()
        except CycleError as error:
            cycle = error.args[1]
            fault = f"these stages wait for each other: {' -> '.join(cycle)}"
            raise self.document.error(("stages", cycle[0]), fault) from None
        order: dict[str, None] = {}
        while waiting := [x for x in stages.values() if x.name not in order]:
            order[next(x.name for x in waiting if order.keys() >= set(x.sources))] = None
        return list(order)


def same_data(stage: Stage, other: Stage) -> bool:
    return stage.paths.get(stage.data_parameter) == other.paths.get(other.data_parameter)


def load_pipeline(
    path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Pipeline:
    """``overrides`` maps a param, a top-level key or ``STAGE.KEY`` to a new value."""
    document, secrets = read_document(Path(path)), Secrets()
    if not isinstance(document.value, dict):
        raise document.error((), "a pipeline is a mapping, with the keys output and stages")
    with document.blaming():
        refuse_unknown(document.value, TOP_KEYS, "a pipeline")
    params = document.value.get("params", {})
    if not isinstance(params, dict) or "date" in params:
        raise document.error(("params",), "give a mapping from names, other than date, to values")
    for key, value in (overrides or {}).items():
        secrets.add_credentials(value, key)
        override(document, key, value)
    secrets.add_credentials(document.value.get("params"))
    return Pipeline(document, Path(path).absolute().parent.resolve(), secrets)


def _absolute(path: str, folder: Path) -> str:
    if "://" in path and not path.startswith("file://"):
        return path.rstrip("/")
    return os.path.normpath(folder / Path(path.removeprefix("file://")).expanduser())
