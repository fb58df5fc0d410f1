"""Checks one stage of a pipeline file, and sorts its keys into inputs, arguments and settings."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.fitting import MAP_PARAMETERS
from bigsvd.options.reading import ReadOptions, file_and_variable, listed
from bigsvd.options.running import RunOptions
from bigsvd.verbs import VERBS
from bigsvd.verbs.verb import REQUIRED, Verb
from bigsvd.workflow.spec.checks import measures_of, parse_limits
from bigsvd.workflow.spec.functions import UserFunction
from bigsvd.workflow.spec.settings import StageSettings, build, fields_of, refuse_unknown
from bigsvd.workflow.spec.templates import PathPattern, Template, leading_param

STAGE_VERBS = {name: verb for name, verb in VERBS.items() if verb.gives != "Info"}
RESERVED_NAMES = ("latest", "generations", "runs", "work")
"""The folders of an output, which a stage's partitions would clash with."""
_NEUTRAL = (*fields_of(RunOptions), "storage_options")
"""Parameters that cannot change a result."""
_YIELDING = ("warn", "window", "also", "draws", "dtype", "vector")
"""Settings that go to a user's function instead, if it has a parameter of that name."""


class Stage:
    """The stage ``name`` of a template's file, checked. A fault raises a ``ParameterError``."""

    def __init__(self, name: str, template: Template, storage: dict[str, Any] | None) -> None:
        written, keys = template.document.value["stages"][name], ("stages", name)
        if not re.fullmatch(r"[^\W_][\w-]{0,79}", name) or name.lower() in RESERVED_NAMES:
            rule = f"letters, digits, _ and -, and not one of {', '.join(RESERVED_NAMES)}"
            raise ParameterError(f"a stage's name should be {rule}")
        if not isinstance(written, dict) or "use" not in written:
            raise ParameterError("a stage needs 'use', as in {use: pca, input: table}")
        given, folder = template.fill(written, keys), template.folder
        self.name, self.use = name, str(given.pop("use"))
        self.function = UserFunction(self.use, folder) if ":" in self.use else _stage_verb(self.use)
        self.data_parameter = self.function.data_parameter or "input"
        if own := self.function.parameters:
            refuse_unknown(given, [*own, *fields_of(StageSettings)], self.use)
        taken = set(own)
        if isinstance(self.function, UserFunction):
            taken = self.function.signature.parameters.keys() & _YIELDING
        setting_keys = [x for x in fields_of(StageSettings) if x in given and x not in taken]
        self.settings = build(StageSettings, {key: given.pop(key) for key in setting_keys}, folder)
        self.absorbs = self.settings.update and self.function.update == "absorb"
        """Whether each night's rows are added to the published model."""
        self.keeps_rows = self.settings.update and self.function.update == "apply"
        """Whether it fills each night's rows, and keeps them by day with their mask and std."""
        self.run_options = build(RunOptions, given, folder)
        storage = given.get("storage_options", storage)
        self.storage_options = storage = fields_of(ReadOptions)["storage_options"].check(storage)
        template.secrets.add_credentials(storage)

        values = {key: value for key, value in given.items() if key not in _NEUTRAL}
        for key in (key for key in values if values[key] in (None, "", [])):
            if key == "input" or (key in own and own[key].default is REQUIRED):
                param = leading_param(written[key]) or f"{name}.{key}"
                raise ParameterError(f"it needs a value; use --set {param}=VALUE", key)
        self.roles = {k: role for k, v in values.items() if (role := self._role(k, v)) and v}
        """For each parameter that is an input: "data", "model" or "file"."""
        checked = {k: v for k, v in self.function.check(values).items() if k not in self.roles}
        self.arguments = {k: v for k, v in checked.items() if k not in own or v != own[k].default}
        """The checked values that shape the result, other than inputs and a verb's defaults."""
        shown = replace(template, reveal=False).fill({k: written[k] for k in self.arguments}, keys)
        self.shown: dict[str, Any] = template.secrets.hide(shown)
        """Those arguments as the file spells them, with no secret, for a record."""
        reading = [x.name for x in own.values() if x.group is ReadOptions]
        self.read_arguments = {k: v for k, v in self.arguments.items() if k in reading}
        kind = self.function.reading if isinstance(self.function, Verb) else ReadOptions
        self.read_options = kind(**self.read_arguments, storage_options=storage)

        self.upstream: dict[str, list[str]] = {}
        """The names of the stages that an input comes from. Any other input is in ``paths``."""
        self.paths: dict[str, list[PathPattern]] = {}
        for key in self.roles:
            self._add_input(key, values[key], template)
        self.data_paths = self.paths.get(self.data_parameter, [])
        self.links = [(key, source) for key, names in self.upstream.items() for source in names]
        """Each stage that it reads, as (the parameter, that stage's name)."""

        self.stores_model = self.function.gives_model and "model" not in values
        """Whether it fits a model to store beside its matrix, as ``recommend`` may."""
        measures = measures_of(self.function.gives, self.settings.update)
        measures += ["ndcg"] if self.function.gives_model else []
        self._check_settings(has_model="model" in values, has_measures=bool(measures))
        with template.document.errors_under(*keys, "expect"):
            self.limits = parse_limits(self.settings.expect or {}, measures, "expect")
        with template.document.errors_under(*keys, "warn"):
            self.warning_limits = parse_limits(self.settings.warn or {}, measures, "warn")

    def _role(self, key: str, value: Any) -> str | None:
        """Return "data", "model" or "file" if the parameter ``key`` is an input, and else None."""
        if isinstance(self.function, UserFunction):
            return self.function.role(key)
        parameter = self.function.parameters[key]
        if parameter.role != "value":
            return parameter.role
        if key in MAP_PARAMETERS:
            return "file" if isinstance(value, str) and file_and_variable(value)[0] else None
        kind = get_args(parameter.annotation)[0]
        return "file" if Path in (kind, *get_args(kind)) else None

    def _add_input(self, key: str, value: Any, template: Template) -> None:
        """Put an input in ``upstream`` or in ``paths``. Only data may have several items."""
        role, items = self.roles[key], listed(value)
        if not all(isinstance(x, str) and x for x in items) or (len(items) > 1 and role != "data"):
            wanted = "a path" if role == "file" else "a stage's name or a path"
            raise ParameterError(f"{key}={value!r:.80} should be {wanted}", key)
        others = [x for x in template.document.value["stages"] if x != self.name]
        stages = [] if self.function.only_opens or role == "file" else others
        if all(item in stages for item in items):
            self.upstream[key] = items
            return
        self.paths[key] = [template.path(("stages", self.name, key), i) for i in range(len(items))]
        is_map = key in MAP_PARAMETERS and isinstance(self.function, Verb)
        if is_map and (variable := file_and_variable(items[0])[1]):
            self.arguments[key] = ending = f":{variable}"
            file = self.paths[key][0]
            pattern, fixed = (x.removesuffix(ending) for x in (file.pattern, file.fixed))
            self.paths[key] = [replace(file, pattern=pattern, fixed=fixed)]
        for item, path in zip(items, self.paths[key], strict=True):
            if item in stages:
                fault = f"{key} mixes stages and paths; read the paths in a stage"
                raise ParameterError(fault, key)
            if stages and re.fullmatch(r"[\w-]+", item) and not os.path.lexists(path.pattern):
                fault = f"there is no other stage or file named {item!r}; {nearest(item, stages)}"
                raise ParameterError(fault, key)

    def _check_settings(self, has_model: bool, has_measures: bool) -> None:
        """Refuse a setting that means nothing for this stage's function."""
        settings, use = self.settings, self.use
        if settings.update and (has_model or not self.function.update):
            fault = "update is for pca, svd and impute stages that fit a model"
            raise ParameterError(fault, "update")
        for key in ("forget", "window"):
            if getattr(settings, key) and not self.absorbs:
                raise ParameterError(f"{key} is for a pca or svd stage with update: true", key)
        if settings.window and self.arguments.get("base"):
            raise ParameterError("base would leave the window; give only one of the two", "window")
        if settings.further_files and self.function.gives != "Imputation":
            key = "also" if settings.also else "draws"
            raise ParameterError(f"{key} is for an impute stage, and this one uses {use}", key)
        for key in ("expect", "warn"):
            if getattr(settings, key) and not has_measures:
                raise ParameterError(f"{key} is for matrices and models, and {use} gives none", key)
        for key in (x for x in ("format", "dtype", "vector") if getattr(settings, x)):
            if self.function.gives not in (None, "Matrix", "Imputation"):
                raise ParameterError(f"{key} is for matrices, and {use} does not give one", key)
        settings.form.check(settings.format or "zarr")


def _stage_verb(name: str) -> Verb[Any]:
    if name in STAGE_VERBS:
        return STAGE_VERBS[name]
    if name in VERBS and "output" in VERBS[name].parameters:
        raise ParameterError(f"to {name} in a pipeline, use read with format: zarr", "use")
    hint = nearest(name, [*STAGE_VERBS, "your_module:function"])
    raise ParameterError(f"there is no stage {name!r}; {hint}", "use")
