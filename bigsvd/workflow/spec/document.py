"""Reads a YAML file into plain values, and remembers the line of each for error messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import YAMLError

from bigsvd.errors import InputError, ParameterError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 50_000
"""The most values in a file, counted with every alias written out."""

Keys: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a file to one value."""

_QUOTE_BRACES = 'put quotes around text with braces, as in "data/{date}.csv"'
_LEADING_ZERO = re.compile(r"0[\d_]+")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Document:
    """The ``value`` of a YAML file, as dicts, lists and scalars, and where each part stood."""

    def __init__(self, content: bytes | str, name: str) -> None:
        self.name, self._constructor = name, YAML(typ="safe", pure=True).constructor
        self.lines: dict[Keys, int] = {}
        """The line of each value, or 0 for one that ``--set`` gave."""
        self.spellings: dict[Keys, str] = {}
        """Each scalar as it was typed, so that 1.10 can go into a path unchanged."""
        try:
            _check_limits(content, name)
            root = YAML(typ="safe", pure=True).compose(content)
            self.value: Any = None if root is None else self._build(root, ())
        except YAMLError as error:
            raise _syntax_error(error, content, name) from None

    def error(self, keys: Keys, message: str) -> InputError:
        """Return an error about the value at ``keys`` that starts with the file, line and key."""
        known = (keys[:length] for length in range(len(keys), 0, -1))
        line = next((self.lines[x] for x in known if x in self.lines), 1)
        where = f"{self.name}:{line}" if line else f"{self.name} with --set"
        key = ".".join(map(str, keys))
        return InputError(": ".join(filter(None, (where, key, message))))

    @contextmanager
    def errors_under(self, *keys: str | int) -> Iterator[None]:
        """Add the file, line and key to a ``ParameterError`` about a value under ``keys``."""
        try:
            yield
        except ParameterError as error:
            raise self.error((*keys, *filter(None, [error.parameter])), str(error)) from None

    def override(self, name: str, keys: Keys, value: Any) -> None:
        """Put ``value`` at ``keys``, for ``--set name=...``. Digits become a number."""
        holder = self.value
        for key in keys[:-1]:
            if not isinstance(holder := holder.setdefault(key, {}), dict):
                raise ParameterError(f"cannot set {name}: {key} is not a mapping")
        self.spellings.pop(keys, None)
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            self.spellings[keys], value = value, Document(value, name).value
        holder[keys[-1]], self.lines[keys] = _as_yaml_value(value), 0

    def is_overridden(self, *keys: str | int) -> bool:
        return self.lines.get(keys) == 0

    def _build(self, node: nodes.Node, keys: Keys) -> Any:
        """Return the plain value of YAML's ``node``, and note its line."""
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > MAX_DEPTH:
            raise self.error(keys[:1], f"nesting is over the limit of {MAX_DEPTH} levels")
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if kind == "map" and isinstance(node, nodes.MappingNode):
            return self._mapping(node, keys)
        if kind == "seq" and isinstance(node, nodes.SequenceNode):
            return [self._build(item, (*keys, i)) for i, item in enumerate(node.value)]
        if isinstance(node, nodes.ScalarNode):
            return self._scalar(node, kind, keys)
        raise self.error(keys, f"the tag {node.tag} is not allowed")

    def _scalar(self, node: nodes.ScalarNode, kind: str, keys: Keys) -> Any:
        self.spellings[keys] = text = node.value
        if kind in ("str", "timestamp", "value") or _LEADING_ZERO.fullmatch(text):
            return text
        if kind not in ("int", "float", "bool", "null"):
            raise self.error(keys, f"the tag {node.tag} is not allowed")
        try:
            return self._constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.error(keys, f"{text!r:.80} is not a valid {kind}") from None

    def _mapping(self, node: nodes.MappingNode, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, nodes.ScalarNode):
                raise self.error(keys, f"a key should be a name; {_QUOTE_BRACES}")
            here = (*keys, key.value)
            first, self.lines[here] = self.lines.get(here), key.start_mark.line + 1
            if key.value in own:
                raise self.error(here, f"this key is repeated; it is also on line {first}")
            if key.value == "<<":
                for base in value.value if isinstance(value, nodes.SequenceNode) else [value]:
                    if not isinstance(inherited := self._build(base, here), dict):
                        raise self.error(here, "only a mapping can be merged")
                    merged = inherited | merged
            elif value.value == "" and not value.style:
                hint = _QUOTE_BRACES if node.flow_style else "give one, or remove the key"
                raise self.error(here, f"this key has no value; {hint}")
            else:
                own[key.value] = self._build(value, here)
        return merged | own


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return Document(content, str(path))


def _as_yaml_value(value: Any) -> Any:
    """Return a copy of a value from Python, with tuples as lists and paths and dates as text."""
    if isinstance(value, list | tuple):
        return [_as_yaml_value(item) for item in value]
    return str(value) if isinstance(value, os.PathLike | date) else deepcopy(value)


def _check_limits(content: bytes | str, name: str) -> None:
    """Refuse what would be costly to build, from the parser's events alone."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES:,} bytes")
    values = 0
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and values before it
    sizes: dict[str | None, int] = {}  # the values that each anchor stands for
    for event in YAML(typ="safe", pure=True).parse(content):
        fault = ""
        if isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, events.DocumentStartEvent) and event.version == (1, 1):
            fault = "YAML 1.1 misreads words such as no; remove the %YAML line"
        values += isinstance(event, events.NodeEvent)
        if isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 0)
        if len(opened) > MAX_DEPTH:
            fault = f"nesting is over the limit of {MAX_DEPTH} levels"
        if values > MAX_VALUES:
            fault = f"with its aliases written out, it is over the limit of {MAX_VALUES:,} values"
        if fault:
            raise InputError(f"{name}:{event.start_mark.line + 1}: {fault}")


def _syntax_error(error: YAMLError, content: bytes | str, name: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError(f"{name} is not UTF-8 text: {str(error).splitlines()[0]}")
    problem = " ".join(filter(None, (getattr(error, x) for x in ("context", "problem"))))
    if "'\\t'" in problem:
        problem = "YAML does not allow this tab; use spaces"
    elif isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content:
        problem += "; the file has no-break spaces, which YAML does not take for spaces"
    elif "'{'" in problem or "<scalar>" in problem:
        problem += f"; {_QUOTE_BRACES}"
    return InputError(f"{name}:{mark.line + 1}: {problem}")
