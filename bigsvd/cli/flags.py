"""Makes a flag of a verb's parameter. The verb does the checking; this only splits the text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click

from bigsvd.verbs.verb import REQUIRED, Parameter

_METAVARS = {int: "N", float: "X", Path: "PATH", dict: "JSON", list: "A,B,...", tuple: "A,B"}


class Flag(click.Option):
    """Its value is None unless the user gave one, so that the verb's own default applies."""

    def __init__(self, parameter: Parameter) -> None:
        self.group = parameter.group
        name, forms = f"--{parameter.name.replace('_', '-')}", _forms(parameter.annotation)
        text, default = parameter.help, parameter.default
        if default not in (REQUIRED, None, False):
            text += f" Default: {'on' if default is True else default}."
        if [_kind(form) for form in forms] == [bool]:
            both = name if default is False else f"{name}/--no-{name[2:]}"
            super().__init__([both, parameter.name], is_flag=True, default=None, help=text)
        else:
            super().__init__(
                [name, parameter.name],
                multiple=True,
                required=default is REQUIRED,
                metavar="PATH"
                if parameter.role == "model"
                else "|".join(dict.fromkeys(map(_metavar, forms))),
                callback=lambda ctx, flag, texts: _value(texts, forms),
                help=text,
            )


def _value(texts: tuple[str, ...], forms: list[Any]) -> Any:
    """A list may be written with commas, by repeating the flag, or as JSON."""
    if not texts:
        return None
    kinds = {_kind(form): form for form in forms}
    sequence = kinds.get(tuple) or kinds.get(list)
    if (sequence or dict in kinds) and texts[-1].startswith(("[", "{")):
        with suppress(ValueError):  # then it is a name with a bracket in it
            return json.loads(texts[-1])
    items = [item.strip() for text in texts for item in text.split(",")]
    if sequence and len(items) > 1:
        inside = [form for argument in get_args(sequence) for form in _alternatives(argument)]
        return [_scalar(item, inside) for item in items]
    if sequence and not {str, int, float} & kinds.keys() and texts[-1] not in _literals(forms):
        return items
    return _scalar(texts[-1], forms)


def _scalar(text: str, forms: list[Any]) -> Any:
    if NoneType in forms and text.lower() in ("", "none", "null"):
        return None
    for number in (int, float):
        # Where a name and a position are both allowed, 1960 may be either: the reader decides.
        if float in forms or (int in forms and str not in forms):
            with suppress(ValueError):
                return number(text)
    return text


def _forms(annotation: Any) -> list[Any]:
    return [form for form in _alternatives(annotation) if form is not NoneType]


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _alternatives(argument)
    else:
        yield annotation


def _kind(form: Any) -> Any:
    return get_origin(form) or form


def _literals(forms: list[Any]) -> list[str]:
    return [str(value) for form in forms if _kind(form) is Literal for value in get_args(form)]


def _metavar(form: Any) -> str:
    return "|".join(_literals([form])) or _METAVARS.get(_kind(form), "TEXT")
