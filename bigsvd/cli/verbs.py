"""Makes a command of a verb, with a flag for each parameter.

A flag only splits its text into values. The verb checks them, as it does in Python.
"""

import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, zip_longest
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from click import Option

from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.options.writing import WriteOptions
from bigsvd.verbs.verb import REQUIRED, Parameter, Verb, parameters_of

JSON = Option(["--json", "as_json"], is_flag=True, help="Print one JSON object.")
_OUTPUT = Option(
    ["-o", "--output"], metavar="PATH", help="Save the result; its extension is the format."
)
_OVERWRITE = Option(["--overwrite"], is_flag=True, help="Replace a file that bigsvd did not write.")
_SAVE_MODEL = Option(["--save-model"], metavar="PATH", help="Save the model, to use on new rows.")
_STD = Option(["--std"], metavar="PATH", help="Save the standard error of each fill.")
_MASK = Option(["--mask"], metavar="PATH", help="Save 1 where a gap was filled, and 0 elsewhere.")
_DRAW = Option(
    ["--draw", "draws"],
    multiple=True,
    metavar="PATH",
    help="Save the matrix with a random draw in each gap. Repeat it for more draws.",
)
_CONFIG = Option(
    ["--config"], metavar="PATH", help="A file that says where to compute, as in configs/."
)
_SECTIONS: dict[type | None, str] = {
    ReadOptions: "Reading IN",
    RunOptions: "Computing",
    WriteOptions: "Writing",
}
_METAVARS = {int: "N", float: "X", Path: "PATH", dict: "JSON", list: "A,B,...", tuple: "A,B"}


class SectionedCommand(click.Command):
    """A command whose help lists its options under headings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let a switch that can take a word, as ``--scale`` can, stand alone before an input."""
        words = {x.opts[0]: x.words for x in self.params if isinstance(x, Flag) and x.words}
        pairs = zip_longest(args, args[1:])
        args = [f"{x}=true" if x in words and after not in words[x] else x for x, after in pairs]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def section(option: click.Parameter) -> str:
            return _SECTIONS.get(option.group, "Options") if isinstance(option, Flag) else "Common"

        options = [x for x in self.get_params(ctx) if isinstance(x, Option)]
        for title, members in groupby(options, section):
            with formatter.section(title):
                formatter.write_dl([r for x in members if (r := x.get_help_record(ctx))], 26)


def verb_command(verb: Verb[Any]) -> click.Command:
    """Return the command that runs ``verb``, with ``-o`` if it gives something to save."""

    def callback(**given: Any) -> None:
        from bigsvd.cli.execute import execute

        execute(verb, **given)

    own = [x for x in verb.parameters.values() if x.name not in ("input", "output", "overwrite")]
    if verb.gives in ("Matrix", "Imputation"):
        own += [x for x in parameters_of(WriteOptions) if x.name not in verb.parameters]
    params: list[click.Parameter] = [*map(Flag, own)]
    writes_itself = "output" in verb.parameters
    if "input" in verb.parameters:
        required = verb.parameters["input"].default is REQUIRED
        metavar = "IN... OUT" if writes_itself else "IN..." if required else "[IN...]"
        params.append(click.Argument(["input"], nargs=-1, required=required, metavar=metavar))
    if writes_itself or verb.gives != "Info":
        params += [_OUTPUT, _OVERWRITE]
    if verb.gives == "Imputation" or verb.gives_model:
        params.append(_SAVE_MODEL)
    if verb.gives == "Imputation":
        params += [_STD, _MASK, _DRAW]
    params += [_CONFIG, JSON]
    return SectionedCommand(verb.name, params=params, callback=callback, help=inspect.getdoc(verb))


class Flag(Option):
    """A verb's parameter as an option. It is None unless given, so the verb's default applies."""

    def __init__(self, parameter: Parameter) -> None:
        self.group, name = parameter.group, parameter.name.replace("_", "-")
        types = [x for x in _alternatives(parameter.annotation) if x is not NoneType]
        text, default = parameter.help, parameter.default
        if default not in (REQUIRED, None, False):
            text += f" Default: {'on' if default is True else default}."
        self.words = _literals(types) if bool in types else []
        if types == [bool]:
            switch = f"--{name}" if default is False else f"--{name}/--no-{name}"
            super().__init__([switch], is_flag=True, default=None, help=text)
            return
        metavar = "|".join(dict.fromkeys(map(_metavar, types)))
        metavar = f"[{'|'.join(self.words)}]" if self.words else metavar
        super().__init__(
            [f"--{name}"],
            multiple=True,
            required=default is REQUIRED,
            metavar="PATH" if parameter.role == "model" else metavar,
            callback=lambda ctx, flag, texts: _value(texts, types) if texts else None,
            help=text,
        )


def _value(texts: tuple[str, ...], types: list[Any]) -> Any:
    """Parse a flag's texts. A list may be written with commas, by repeating it, or as JSON."""
    kinds = {get_origin(x) or x: x for x in types}
    sequence = kinds.get(tuple) or kinds.get(list)
    if (sequence or dict in kinds) and texts[-1].startswith(("[", "{")):
        with suppress(ValueError):  # then it is a name with a bracket in it
            return json.loads(texts[-1])
    items = [item.strip() for text in texts for item in text.split(",")]
    if sequence and len(items) > 1:
        item_types = [x for argument in get_args(sequence) for x in _alternatives(argument)]
        return [_scalar(item, item_types) for item in items]
    takes_scalar = {str, int, float} & kinds.keys() or texts[-1] in _literals(types)
    return items if sequence and not takes_scalar else _scalar(texts[-1], types)


def _scalar(text: str, types: list[Any]) -> Any:
    if NoneType in types and text.lower() in ("", "none", "null"):
        return None
    # Where a name and a position are both allowed, 1960 may be either: the reader decides.
    if float in types or (int in types and str not in types):
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    return text


def _alternatives(annotation: Any) -> Iterator[Any]:
    """Yield each type that an annotation allows, looking through unions and ``Annotated``."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _alternatives(argument)
    else:
        yield annotation


def _literals(types: list[Any]) -> list[str]:
    return [str(value) for x in types if get_origin(x) is Literal for value in get_args(x)]


def _metavar(kind: Any) -> str:
    return "|".join(_literals([kind])) or _METAVARS.get(get_origin(kind) or kind, "TEXT")
