"""Checks one stage of a pipeline file, and sorts its keys into inputs, arguments and settings."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.options.running import RunOptions
from bigsvd.verbs import VERBS
from bigsvd.verbs.verb import REQUIRED, Verb
from bigsvd.workflow.spec.checks import Limits, measures_of, parse_limits
from bigsvd.workflow.spec.functions import UserFunction, load_function
from bigsvd.workflow.spec.settings import StageSettings, build, fields_of, refuse_unknown
from bigsvd.workflow.spec.templates import PathPattern, Template, leading_param

STAGE_VERBS = {name: verb for name, verb in VERBS.items() if verb.gives != "Info"}
RESERVED_NAMES = ("latest", "generations", "runs", "work")
"""The folders of an output, which a stage's partitions would clash with."""
_NEUTRAL = (*fields_of(RunOptions), "storage_options")
"""Parameters that cannot change a result."""


@dataclass(frozen=True)
class Stage:
    """A checked stage. Each of its inputs is in ``roles``, and in ``upstream`` or ``paths``."""

    name: str
    use: str
    function: Verb[Any] | UserFunction
    arguments: dict[str, Any]
    """The checked values that shape the result, other than inputs and a verb's defaults."""
    shown: dict[str, Any]
    """Those arguments as the file spells them, with no secret, for a record."""
    roles: dict[str, str]
    """For each parameter that is an input: "data", "model" or "file"."""
    upstream: dict[str, list[str]]
    """The names of the stages that an input comes from."""
    paths: dict[str, list[PathPattern]]
    settings: StageSettings
    limits: Limits
    run_options: RunOptions
    storage_options: dict[str, Any] | None

    @property
    def data_parameter(self) -> str:
        return self.function.data_parameter or "input"

    @property
    def data_paths(self) -> list[PathPattern]:
        return self.paths.get(self.data_parameter, [])

    @property
    def absorbs(self) -> bool:
        """Whether each night's rows are added to the published model."""
        return self.settings.update and self.function.update == "absorb"

    @property
    def read_arguments(self) -> dict[str, Any]:
        """Those of its arguments that say how to open its input."""
        names = [x.name for x in self.function.parameters.values() if x.group is ReadOptions]
        return {key: value for key, value in self.arguments.items() if key in names}

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.read_arguments, storage_options=self.storage_options)

    @property
    def links(self) -> list[tuple[str, str]]:
        """Each stage that it reads, as (the parameter, that stage's name)."""
        return [(key, name) for key, names in self.upstream.items() for name in names]


def parse_stage(name: str, template: Template, storage_options: dict[str, Any] | None) -> Stage:
    """Return the stage ``name`` of the template's file, or raise a ``ParameterError``."""
    stages, keys = template.document.value["stages"], ("stages", name)
    if not re.fullmatch(r"[^\W_][\w-]{0,79}", name) or name.lower() in RESERVED_NAMES:
        rule = f"letters, digits, _ and -, and not one of {', '.join(RESERVED_NAMES)}"
        raise ParameterError(f"a stage's name should be {rule}")
    if not isinstance(stages[name], dict) or "use" not in stages[name]:
        raise ParameterError("a stage needs 'use', as in {use: pca, input: table}")
    given = template.fill(stages[name], keys)
    use = str(given.pop("use"))
    function = load_function(use, template.folder) if ":" in use else _stage_verb(use)
    own = function.parameters
    if own:
        refuse_unknown(given, [*own, *fields_of(StageSettings)], use)
    setting_keys = [key for key in fields_of(StageSettings) if key in given and key not in own]
    settings = build(StageSettings, {key: given.pop(key) for key in setting_keys}, template.folder)
    run_options = build(RunOptions, given, template.folder)
    storage = given.get("storage_options", storage_options)
    storage = fields_of(ReadOptions)["storage_options"].check(storage)
    template.secrets.add_credentials(storage)

    values = {key: value for key, value in given.items() if key not in _NEUTRAL}
    for key in (key for key in values if values[key] in (None, "", [])):
        if key == "input" or (key in own and own[key].default is REQUIRED):
            param = leading_param(stages[name][key]) or f"{name}.{key}"
            raise ParameterError(f"it needs a value; use --set {param}=VALUE", key)
    roles = {key: role for key in values if (role := _role(function, key)) and values[key]}
    arguments = {k: v for k, v in function.check(values).items() if k not in roles}
    arguments = {k: v for k, v in arguments.items() if k not in own or v != own[k].default}
    shown = replace(template, reveal=False).fill({k: stages[name][k] for k in arguments}, keys)
    shown = template.secrets.hide(shown)

    upstream, paths = {}, {}
    for key, role in roles.items():
        others = [] if function.only_opens or role == "file" else [x for x in stages if x != name]
        items = _input_items(values[key], key, role)
        if all(item in others for item in items):
            upstream[key] = items
        else:
            paths[key] = [template.path((*keys, key), i) for i in range(len(items))]
            _refuse_misspelled(items, paths[key], others, key)

    _check_settings(settings, use, function, has_model="model" in values)
    with template.document.errors_under(*keys, "expect"):
        limits = parse_limits(settings.expect or {}, measures_of(function.gives, settings.update))
    inputs, options = (roles, upstream, paths), (run_options, storage)
    return Stage(name, use, function, arguments, shown, *inputs, settings, limits, *options)


def _stage_verb(name: str) -> Verb[Any]:
    if name in STAGE_VERBS:
        return STAGE_VERBS[name]
    if name in VERBS and "output" in VERBS[name].parameters:
        raise ParameterError(f"to {name} in a pipeline, use read with format: zarr", "use")
    hint = nearest(name, [*STAGE_VERBS, "your_module:function"])
    raise ParameterError(f"there is no stage {name!r}; {hint}", "use")


def _role(function: Verb[Any] | UserFunction, key: str) -> str | None:
    """Return "data", "model" or "file" if the parameter ``key`` is an input, and else None."""
    if isinstance(function, UserFunction):
        return function.role(key)
    parameter = function.parameters[key]
    if parameter.role != "value":
        return parameter.role
    kind = get_args(parameter.annotation)[0]
    return "file" if Path in (kind, *get_args(kind)) else None


def _input_items(value: Any, key: str, role: str) -> list[str]:
    """Return the stage names or paths that an input gives. Only data may have several."""
    items = listed(value)
    if not all(isinstance(x, str) and x for x in items) or (len(items) > 1 and role != "data"):
        wanted = "a path" if role == "file" else "a stage's name or a path"
        raise ParameterError(f"{key}={value!r:.80} should be {wanted}", key)
    return items


def _refuse_misspelled(
    items: list[str], paths: list[PathPattern], stages: Collection[str], key: str
) -> None:
    """Refuse a stage's name among paths, and a bare word that names neither stage nor file."""
    for item, path in zip(items, paths, strict=True):
        if item in stages:
            raise ParameterError(f"{key} mixes stages and paths; read the paths in a stage", key)
        if stages and re.fullmatch(r"[\w-]+", item) and not os.path.lexists(path.pattern):
            hint = nearest(item, stages)
            raise ParameterError(f"there is no other stage or file named {item!r}; {hint}", key)


def _check_settings(
    settings: StageSettings, use: str, function: Verb[Any] | UserFunction, has_model: bool
) -> None:
    if settings.update and (has_model or not function.update):
        raise ParameterError("update is for pca, svd and impute stages that fit a model", "update")
    if settings.forget and not (settings.update and function.update == "absorb"):
        raise ParameterError("forget is for a pca or svd stage with update: true", "forget")
    if settings.expect and not measures_of(function.gives, settings.update):
        raise ParameterError(f"expect is for matrices and models, and {use} gives none", "expect")
    if settings.format and function.gives not in (None, "Matrix", "Imputation"):
        raise ParameterError(f"format is for matrices, and {use} does not give one", "format")
