"""Loads a pipeline file, applies ``--set`` to it, and checks it as a whole for one day."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.running import RunOptions
from bigsvd.workflow.spec.checks import Levels, parse_levels
from bigsvd.workflow.spec.days import parse_seconds
from bigsvd.workflow.spec.document import Document, Keys, read_document
from bigsvd.workflow.spec.settings import Settings, build, fields_of, refuse_unknown
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.spec.templates import PathPattern, Secrets, Template, leading_param

_HOOKS = ("on_success", "on_failure")
_SCORING = ("transform", "left_vectors", "inverse_transform")
_WRONG_KINDS = {"data": ("Decomposition", "Report"), "model": ("Matrix", "Report", "Compressed")}


@dataclass(frozen=True)
class Pipeline:
    """A pipeline file. Each part is checked on first use, so ``status`` survives a broken stage."""

    document: Document
    folder: Path
    secrets: Secrets
    given_day: date | None = None

    def on(self, day: date) -> Self:
        """Return the pipeline with ``day`` in the place of ``{date}``."""
        return replace(self, given_day=day)

    def validate(self) -> None:
        """Check every part now, and that a run would not read what it writes or removes."""
        _ = self.settings, self.run_options, self.stages, self.levels, self.markers
        for hook in _HOOKS:
            self.command(hook)
        for stage, key, path in self.input_paths():
            if path.may_overlap(self.settings.output):
                fault = f"it overlaps the output, {self.settings.output}; move one of them"
                raise self.document.error(("stages", stage.name, key), fault)

    @cached_property
    def timezone(self) -> tzinfo:
        name = str(self._filled("timezone", day=date.today()).get("timezone", "UTC"))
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
        """The top-level settings, other than those that ``command`` and ``markers`` give."""
        keys = fields_of(Settings).keys() - {*_HOOKS, "ready"}
        with self.document.errors_under():
            settings = build(Settings, self._filled(*keys), self.folder)
            if not settings.output:
                raise ParameterError("a pipeline needs 'output', the folder for its results")
        with self.document.errors_under("wait"):
            parse_seconds(settings.wait, "wait")
        self.secrets.add_credentials(settings.storage_options)
        output = self._template().path(("output",))
        if output.dated:
            raise self.document.error(("output",), "for a folder a day, use partition: date")
        name = settings.name or Path(self.document.name).stem
        return replace(settings, name=name, output=output.pattern)

    @cached_property
    def run_options(self) -> RunOptions:
        with self.document.errors_under():
            return build(RunOptions, self._filled(*fields_of(RunOptions)), self.folder)

    @property
    def overridden_options(self) -> RunOptions:
        """The run options that ``--set`` gave, which overrule those of a config file."""
        options = vars(self.run_options).items()
        return RunOptions(**{k: v for k, v in options if self.document.is_overridden(k)})

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """The stages in the file's order, except that each comes after those that it reads."""
        given, stages = self.document.value.get("stages"), {}
        if not given or not isinstance(given, dict):
            raise self.document.error(("stages",), "give a mapping from names to stages")
        for name in given:
            with self.document.errors_under("stages", name):
                stages[name] = Stage(name, self._template(), self.settings.storage_options)
        for stage in stages.values():
            for key, name in stage.links:
                self._check_link(stage, key, stages[name])
        return {name: stages[name] for name in self._order(stages)}

    @cached_property
    def incremental_stage(self) -> Stage | None:
        """The stage that reads the files from which the ``update`` stages take new rows."""
        found = None
        for stage in (x for x in self.stages.values() if x.settings.update):
            root = stage
            while source := self.data_source(root):
                root = source
            found = found or root
            if not root.data_paths or root.data_paths != found.data_paths:
                fault = "all the stages that update should take their rows from one read stage"
                raise self.document.error(("stages", stage.name, "update"), fault)
        return found

    @cached_property
    def levels(self) -> Levels | None:
        """What ``checks`` asks for, or None if there are no checks on each night's rows."""
        with self.document.errors_under():
            levels = parse_levels(self.settings.checks)
            if not self.incremental_stage and levels:
                raise ParameterError("checks is for a pipeline with update: true", "checks")
        return levels

    @cached_property
    def markers(self) -> list[str]:
        """The paths of the ``ready`` files to wait for: each stage's, and then the pipeline's."""
        owners: list[Keys] = [("stages", x.name) for x in self.stages.values() if x.settings.ready]
        with self.document.errors_under():
            owners += [()] if build(Settings, self._filled("ready"), self.folder).ready else []
        return [self._template().path((*keys, "ready")).pattern for keys in owners]

    @cached_property
    def params(self) -> dict[str, Any]:
        """The params as a record may show them, with no secret."""
        template = replace(self._template(), params={}, reveal=False)
        return dict(self.secrets.hide(template.fill(self.document.value["params"], ("params",))))

    @property
    def is_dated(self) -> bool:
        """Whether what it reads, or where it writes, depends on the day."""
        partitioned = any(stage.settings.partition for stage in self.stages.values())
        return partitioned or any(path.dated for _, _, path in self.input_paths())

    def input_paths(self) -> Iterator[tuple[Stage, str, PathPattern]]:
        """Yield each path that a stage reads, after the stage and the name of the parameter."""
        for stage in self.stages.values():
            for key, paths in stage.paths.items():
                yield from ((stage, key, path) for path in paths)

    def command(self, hook: str) -> list[str] | None:
        """Return the arguments of the command in ``on_success`` or ``on_failure``, if any."""
        given = self._filled(hook).get(hook)
        if isinstance(given, str):
            raise self.document.error((hook,), 'give a list of arguments, as in ["echo", "done"]')
        with self.document.errors_under():
            words = [str(word) for word in given] if isinstance(given, list) else given
            command: list[str] | None = fields_of(Settings)[hook].check(words)
        return command

    def data_source(self, stage: Stage) -> Stage | None:
        """Return the stage from which ``stage`` takes its rows, if that is a single stage."""
        sources = stage.upstream.get(stage.data_parameter, [])
        return self.stages[sources[0]] if len(sources) == 1 else None

    def uses_axes(self, stage: Stage) -> bool:
        """Return whether ``stage`` gives or takes scores that are on a model's fixed axes.

        They are whenever an updating model's scores are kept by day.
        """
        model = stage.upstream.get("model")
        alike = [x for x in self.stages.values() if x.use in _SCORING]
        kept = any(x.settings.partition and x.upstream.get("model") == model for x in alike)
        return bool(model and self.stages[model[0]].absorbs) and kept and stage in alike

    def is_consumed(self, name: str) -> bool:
        """Return whether another stage takes the result of the stage ``name`` as data."""
        roles = (x.roles[key] for x in self.stages.values() for key, y in x.links if y == name)
        return "data" in roles

    def _template(self, day: date | None = None) -> Template:
        params = self.document.value["params"]
        return Template(self.document, self.folder, day or self.day, self.secrets, params)

    def _filled(self, *keys: str, day: date | None = None) -> dict[str, Any]:
        """Return those of these top-level keys that the file has, with placeholders filled in."""
        given = {key: value for key, value in self.document.value.items() if key in keys}
        return dict(self._template(day).fill(given, ()))

    def _check_link(self, stage: Stage, key: str, source: Stage) -> None:
        """Refuse a ``source`` whose kind of result cannot be the input ``key`` of ``stage``."""
        keys, kind = ("stages", stage.name, key), source.function.gives
        is_model = stage.roles[key] == "model" and source.stores_model
        if kind in _WRONG_KINDS[stage.roles[key]] and not is_model:
            fault = f"{source.name} gives a {kind}, which cannot be the {key}"
            raise self.document.error(keys, fault)
        if stage.function.needs_gaps and key == "input" and kind == "Imputation":
            fault = f"{stage.use} needs the rows with their gaps: {source.name}'s input"
            raise self.document.error(keys, fault)

    def _order(self, stages: Mapping[str, Stage]) -> list[str]:
        sources = {x.name: [name for _, name in x.links] for x in stages.values()}
        try:
            TopologicalSorter(sources).prepare()
        except CycleError as error:
            cycle = error.args[1]
            fault = f"these stages wait for each other: {' -> '.join(cycle)}"
            raise self.document.error(("stages", cycle[0]), fault) from None
        order: list[str] = []
        while waiting := [name for name in sources if name not in order]:
            order.append(next(name for name in waiting if set(sources[name]) <= set(order)))
        return order


def load_pipeline(
    path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Pipeline:
    """Read a pipeline. ``overrides`` maps a param, a top-level key or ``STAGE.KEY`` to a value."""
    document, secrets = read_document(Path(path)), Secrets()
    if not isinstance(document.value, dict):
        raise document.error((), "a pipeline is a mapping, with the keys output and stages")
    with document.errors_under():
        keys = ["stages", "params", *fields_of(Settings, RunOptions)]
        refuse_unknown(document.value, keys, "a pipeline")
    params = document.value.setdefault("params", {})
    if not isinstance(params, dict) or "date" in params:
        raise document.error(("params",), "give a mapping from names, other than date, to values")
    for key, value in (overrides or {}).items():
        secrets.add_credentials(value, key)
        document.override(key, _overridden_keys(document, key), value)
    secrets.add_credentials(params)
    return Pipeline(document, Path(path).absolute().parent.resolve(), secrets)


def parse_override(text: str) -> tuple[str, Any]:
    """Split ``KEY=VALUE``. The value is text unless it is true, false, null, [...] or {...}."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ParameterError(f"--set {text} should be KEY=VALUE")
    is_yaml = value.startswith(("[", "{", '"')) or value.lower() in ("true", "false", "null")
    if is_yaml and not (leading_param(value) or value.startswith("{date")):
        return key, Document(value, f"--set {key}").value
    return key, value


def _overridden_keys(document: Document, key: str) -> Keys:
    """Return where in the file ``--set key=...`` puts its value."""
    params, stages = document.value["params"], document.value.get("stages")
    stages = stages if isinstance(stages, dict) else {}
    keys, settings = tuple(key.split(".")), fields_of(Settings, RunOptions)
    if key in params:
        return "params", key
    if len(keys) > 1 and keys[0] in stages:
        return "stages", *keys
    if keys[0] in settings or key.startswith(("stages.", "params.")):
        return keys
    hint = nearest(key, [*params, *(f"{name}.KEY" for name in stages), *settings])
    hint = "use --date" if key == "date" else hint
    raise ParameterError(f"{document.name} has no param {key!r} to set; {hint}")
