"""``--set``: changes to a pipeline file for one run."""

from __future__ import annotations

import os
import re
from copy import deepcopy
from datetime import date
from typing import Any

from bigsvd.errors import ParameterError, nearest
from bigsvd.workflow.spec.document import Document, parse_document
from bigsvd.workflow.spec.settings import TOP_KEYS
from bigsvd.workflow.spec.templates import leading_param

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def parse_override(text: str) -> tuple[str, Any]:
    """``KEY=VALUE``. The value is text, unless it is true, false, null, a list or a mapping."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ParameterError(f"--set {text} should be KEY=VALUE")
    if leading_param(value) or value.startswith("{date"):
        return key, value
    if value.startswith(("[", "{", '"')) or value.lower() in ("true", "false", "null"):
        return key, parse_document(value, f"--set {key}").value
    return key, value


def override(document: Document, key: str, value: Any) -> None:
    """Set a param, a top-level key or ``STAGE.KEY``. Its line becomes 0, to mark it as typed."""
    top, keys = document.value, tuple(key.split("."))
    params, stages = top.get("params", {}), top.get("stages")
    stages = stages if isinstance(stages, dict) else {}
    if key in params:
        keys = ("params", key)
    elif keys[0] in stages and len(keys) > 1:
        keys = ("stages", *keys)
    elif keys[0] not in TOP_KEYS or key in ("stages", "params"):
        hint = nearest(key, [*params, *(f"{name}.KEY" for name in stages), *TOP_KEYS[2:]])
        hint = "use --date" if key == "date" else hint
        raise ParameterError(f"{document.name} has no param {key!r} to set; {hint}")
    holder = top
    for step in keys[:-1]:
        if not isinstance(holder := holder.setdefault(step, {}), dict):
            raise ParameterError(f"cannot set {key}: {step} is not a mapping")
    document.spellings.pop(keys, None)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        document.spellings[keys], value = value, parse_document(value, key).value
    holder[keys[-1]], document.lines[keys] = _plain(value), 0


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, os.PathLike | date) else deepcopy(value)
