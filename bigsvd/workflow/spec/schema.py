"""The JSON Schema of a pipeline file, for editors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bigsvd.options.running import RunOptions
from bigsvd.verbs import find_verb
from bigsvd.verbs.verb import REQUIRED, Parameter
from bigsvd.workflow.spec.settings import Settings, StageSettings, by_name
from bigsvd.workflow.spec.stage import STAGE_VERBS

_PLACEHOLDER = {"type": "string", "pattern": r"\{.+\}"}
_LINK = {"type": ["string", "array"], "items": {"type": "string"}}


def pipeline_schema() -> dict[str, Any]:
    uses = [{"const": name, "description": find_verb(name).summary} for name in STAGE_VERBS]
    own = {"type": "string", "pattern": ":", "description": "Your own module:function."}
    stage = {
        "type": "object",
        "required": ["use"],
        "properties": {"use": {"anyOf": [*uses, own]}},
        "allOf": [
            {"if": {"properties": {"use": {"const": name}}}, "then": _verb(name)}
            for name in STAGE_VERBS
        ],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "bigsvd pipeline",
        "type": "object",
        "required": ["output", "stages"],
        "additionalProperties": False,
        "properties": {
            **_properties(by_name(Settings, RunOptions).values()),
            "params": {"type": "object", "description": "Values for {name}; --set changes them."},
            "stages": {"type": "object", "minProperties": 1, "additionalProperties": stage},
        },
    }


def _verb(name: str) -> dict[str, Any]:
    parameters = by_name(StageSettings) | find_verb(name).parameters
    return {
        "properties": {"use": True, **_properties(parameters.values())},
        "required": [x.name for x in parameters.values() if x.default is REQUIRED],
        "additionalProperties": False,
    }


def _properties(parameters: Iterable[Parameter]) -> dict[str, Any]:
    return {
        x.name: {
            "description": x.help,
            "anyOf": [x.adapter.json_schema(), _PLACEHOLDER] if x.role == "value" else [_LINK],
        }
        for x in parameters
    }
