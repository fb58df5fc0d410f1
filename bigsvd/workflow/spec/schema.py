"""Builds the JSON Schema of a pipeline file, for editors, from the verbs' parameters."""

from collections.abc import Iterable
from typing import Any

from bigsvd.options.running import RunOptions
from bigsvd.verbs.verb import REQUIRED, Parameter, Verb
from bigsvd.workflow.spec.settings import Settings, StageSettings, fields_of
from bigsvd.workflow.spec.stage import STAGE_VERBS

_PLACEHOLDER = {"type": "string", "pattern": r"\{.+\}"}
_LINK = {"type": ["string", "array"], "items": {"type": "string"}}


def pipeline_schema() -> dict[str, Any]:
    uses = [{"const": name, "description": verb.summary} for name, verb in STAGE_VERBS.items()]
    own = {"type": "string", "pattern": ":", "description": "Your own module:function."}
    stage = {
        "type": "object",
        "required": ["use"],
        "properties": {"use": {"anyOf": [*uses, own]}},
        "allOf": [
            {"if": {"properties": {"use": {"const": name}}}, "then": _stage_schema(verb)}
            for name, verb in STAGE_VERBS.items()
        ],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "bigsvd pipeline",
        "type": "object",
        "required": ["output", "stages"],
        "additionalProperties": False,
        "properties": {
            **_properties(fields_of(Settings, RunOptions).values()),
            "params": {"type": "object", "description": "Values for {name}; --set changes them."},
            "stages": {"type": "object", "minProperties": 1, "additionalProperties": stage},
        },
    }


def _stage_schema(verb: Verb[Any]) -> dict[str, Any]:
    parameters = fields_of(StageSettings) | verb.parameters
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
