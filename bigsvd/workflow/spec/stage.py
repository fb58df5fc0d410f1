"""One checked stage of a pipeline."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from bigsvd.errors import ParameterError, nearest
from bigsvd.execution.resources import parse_memory
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.options.running import RunOptions
from bigsvd.verbs import VERBS, find_verb
from bigsvd.verbs.verb import REQUIRED, Verb
from bigsvd.workflow.spec.checks import DRIFT, MEASURES, Limits, parse_limits
from bigsvd.workflow.spec.document import Keys
from bigsvd.workflow.spec.functions import UserFunction, load_function
from bigsvd.workflow.spec.settings import StageSettings, by_name, refuse_unknown, take
from bigsvd.workflow.spec.templates import Template, leading_param

STAGE_VERBS = [name for name in VERBS if name not in ("info", "convert")]
UPDATING = ("pca", "svd", "impute")
_RESERVED = ("latest", "generations", "runs", "work")
_NEUTRAL = (*by_name(RunOptions), "storage_options")
"""Parameters that cannot change a result."""


@dataclass(frozen=True)
class Input:
    """A path or a glob that a stage reads."""

    pattern: str
    base: Path | None
    """The folder that it was written relative to, if it was."""
    fixed: str
    """The start of the pattern that is the same on every day."""

    @property
    def dated(self) -> bool:
        return self.fixed != self.pattern

    @property
    def root(self) -> str:
        """The deepest folder that holds every match on every day."""
        return re.split(r"[*?\[]", self.fixed)[0].rpartition("/")[0]


@dataclass(frozen=True)
class Stage:
    name: str
    use: str
    function: Verb[Any] | UserFunction
    arguments: dict[str, Any]
    """The checked values, other than inputs and ``run_options``."""
    roles: dict[str, str]
    """Whether each input is data, a model or a plain file."""
    upstream: dict[str, list[str]]
    paths: dict[str, list[Input]]
    """Each input is in one of these two."""
    settings: StageSettings
    limits: Limits
    run_options: RunOptions
    storage_options: dict[str, Any] | None
    shown: dict[str, Any]
    """The parameters that shape the result, as a record may show them."""

    @property
    def gives(self) -> str | None:
        """The name of its result's type, where that is known beforehand."""
        return self.function.gives

    @property
    def data_parameter(self) -> str:
        return "path" if self.use == "read" else "input"

    @property
    def read_options(self) -> ReadOptions:
        own = self.arguments if isinstance(self.function, Verb) else {}
        known = {key: value for key, value in own.items() if key in by_name(ReadOptions)}
        return ReadOptions(**known, storage_options=self.storage_options)

    @property
    def sources(self) -> list[str]:
        return [name for names in self.upstream.values() for name in names]


def parse_stage(
    name: str,
    template: Template,
    folder: Path,
    locate: Callable[[Keys], Input],
    storage_options: dict[str, Any] | None,
) -> Stage:
    """Raises a ``ParameterError`` that names the key at fault."""
    stages, keys = template.document.value["stages"], ("stages", name)
    if not re.fullmatch(r"[^\W_][\w-]{0,79}", name) or name.lower() in _RESERVED:
        rule = f"letters, digits, _ and -, and not one of {', '.join(_RESERVED)}"
        raise ParameterError(f"a stage's name should be {rule}")
    if not isinstance(stages[name], dict) or "use" not in stages[name]:
        raise ParameterError("a stage needs 'use', as in {use: pca, input: table}")
    given = template.fill(stages[name], keys)
    use = str(given.pop("use"))
    function = _function(use, folder)
    own = function.parameters if isinstance(function, Verb) else {}
    if own:
        refuse_unknown(given, [*own, *by_name(StageSettings)], use)
    reserved = {key: given.pop(key) for key in by_name(StageSettings) if key in given.keys() - own}
    settings = take(StageSettings, reserved)
    run_options = checked_run_options(given)
    options = given.pop("storage_options", storage_options)
    options = by_name(ReadOptions)["storage_options"].check(options)
    template.secrets.add_credentials(options)
    values = {key: value for key, value in given.items() if key not in _NEUTRAL}
    for key in (key for key in values if values[key] in (None, "", [])):
        if key == "input" or (key in own and own[key].default is REQUIRED):
            param = leading_param(stages[name][key]) or f"{name}.{key}"
            raise ParameterError(f"it needs a value; use --set {param}=VALUE", key)
    roles = {key: role for key in values if (role := _role(function, key)) and values[key]}
    arguments = {k: v for k, v in function.check(values).items() if k not in roles}
    arguments = {k: v for k, v in arguments.items() if k not in own or v != own[k].default}
    upstream, paths = {}, {}
    for key in roles:
        others = [] if use == "read" or roles[key] == "file" else [x for x in stages if x != name]
        items = _items(values[key], key, roles[key])
        if all(item in others for item in items):
            upstream[key] = items
            continue
        paths[key] = [locate((*keys, key, i)) for i in range(len(items))]
        _refuse_misspelled(items, paths[key], others, key)
    _check_settings(settings, use, function, values)
    with template.document.blaming(*keys, "expect"):
        limits = parse_limits(settings.expect or {}, measures_of(function.gives, settings.update))
    shown = template.concealing().fill({key: stages[name][key] for key in arguments}, keys)
    fields = roles, upstream, paths, settings, limits, run_options, options
    return Stage(name, use, function, arguments, *fields, template.secrets.hide(shown))


def checked_run_options(given: Mapping[str, Any]) -> RunOptions:
    options = take(RunOptions, given)
    if options.memory is not None:
        parse_memory(options.memory)
    return options


def measures_of(kind: str | None, update: bool) -> list[str]:
    """What ``expect`` may limit on a stage that gives ``kind``, or an unknown kind."""
    names = MEASURES.get(kind, ()) if kind else sorted(set().union(*MEASURES.values()))
    return [*names, *(DRIFT if update and kind == "Decomposition" else ())]


def _function(use: str, folder: Path) -> Verb[Any] | UserFunction:
    if ":" in use:
        return load_function(use, folder)
    if use == "convert":
        raise ParameterError("to convert in a pipeline, use read with format: zarr", "use")
    if use not in STAGE_VERBS:
        hint = nearest(use, [*STAGE_VERBS, "your_module:function"])
        raise ParameterError(f"there is no stage {use!r}; {hint}", "use")
    return find_verb(use)


def _role(function: Verb[Any] | UserFunction, key: str) -> str | None:
    """How a parameter is an input, if it is one."""
    if isinstance(function, UserFunction):
        return function.role(key)
    parameter = function.parameters[key]
    if parameter.role != "value":
        return parameter.role
    kind = get_args(parameter.annotation)[0]
    return "file" if Path in (kind, *get_args(kind)) else None


def _items(value: Any, key: str, role: str) -> list[str]:
    items = listed(value)
    if not all(isinstance(x, str) and x for x in items) or (len(items) > 1 and role != "data"):
        wanted = "a path" if role == "file" else "a stage's name or a path"
        raise ParameterError(f"{key}={value!r:.80} should be {wanted}", key)
    return items


def _refuse_misspelled(
    items: list[str], inputs: list[Input], stages: Collection[str], key: str
) -> None:
    for item, found in zip(items, inputs, strict=True):
        if item in stages:
            raise ParameterError(f"{key} mixes stages and paths; read the paths in a stage", key)
        if stages and re.fullmatch(r"[\w-]+", item) and not os.path.lexists(found.pattern):
            hint = nearest(item, stages)
            raise ParameterError(f"there is no other stage or file named {item!r}; {hint}", key)


def _check_settings(
    settings: StageSettings, use: str, function: Verb[Any] | UserFunction, values: Mapping[str, Any]
) -> None:
    if settings.update and (use not in UPDATING or "model" in values):
        raise ParameterError("update is for pca, svd and impute stages that fit a model", "update")
    if settings.forget and not (settings.update and use != "impute"):
        raise ParameterError("forget is for a pca or svd stage with update: true", "forget")
    if settings.expect and not measures_of(function.gives, settings.update):
        raise ParameterError(f"expect is for matrices and models, and {use} gives none", "expect")
    if settings.format and function.gives not in (None, "Matrix", "Imputation"):
        raise ParameterError(f"format is for matrices, and {use} does not give one", "format")
