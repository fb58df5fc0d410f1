"""Makes a command of a verb."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from bigsvd.cli.flags import Flag
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.verbs.verb import REQUIRED, Verb

if TYPE_CHECKING:
    from bigsvd.cli.results import Destinations

_OWN = ("input", "output", "overwrite")
"""Parameters that every command spells the same way."""
_SECTIONS: dict[type | None, str] = {ReadOptions: "Reading IN", RunOptions: "Computing"}


class VerbCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def section(option: click.Parameter) -> str:
            return _SECTIONS.get(option.group, "Options") if isinstance(option, Flag) else "Common"

        options = [x for x in self.get_params(ctx) if isinstance(x, click.Option)]
        for title, members in groupby(options, section):
            with formatter.section(title):
                formatter.write_dl([r for x in members if (r := x.get_help_record(ctx))], 26)


def verb_command(verb: Verb[Any]) -> click.Command:
    own = {name: x for name, x in verb.parameters.items() if name not in _OWN}
    params: list[click.Parameter] = [Flag(parameter) for parameter in own.values()]
    if "input" in verb.parameters:
        required = verb.parameters["input"].default is REQUIRED
        metavar = "IN... OUT" if verb.name == "convert" else "IN..." if required else "[IN...]"
        params.append(click.Argument(["input"], nargs=-1, required=required, metavar=metavar))
    if verb.name != "info":
        params.append(
            _option("-o", "--output", help="Save the result; its extension is the format.")
        )
        params.append(_switch("--overwrite", help="Replace a file that bigsvd did not write."))
    if verb.name == "impute":
        params.append(_option("--save-model", help="Save the imputer, to fill new rows with."))
    params.append(_option("--config", help="A file that says where to compute, as in configs/."))
    params.append(_switch("--json", "as_json", help="Print one JSON object."))
    return VerbCommand(
        verb.name,
        params=params,
        callback=lambda **given: _run(verb, **given),
        help=inspect.getdoc(verb.function),
    )


def _option(*names: str, help: str) -> click.Option:
    return click.Option(names, metavar="PATH", help=help)


def _switch(*names: str, help: str) -> click.Option:
    return click.Option(names, is_flag=True, help=help)


def _run(
    verb: Verb[Any],
    as_json: bool,
    config: str | None,
    input: tuple[str, ...] = (),
    output: str | None = None,
    save_model: str | None = None,
    overwrite: bool = False,
    **flags: Any,
) -> None:
    from bigsvd.cli.results import Destinations, show
    from bigsvd.execution.context import computing, using
    from bigsvd.matrix import as_matrix

    paths, arguments = list(input), {k: v for k, v in flags.items() if v is not None}
    if verb.name == "convert" and output is None:
        if len(paths) < 2:
            raise click.UsageError("convert needs IN and OUT")
        output = paths.pop()
    if paths:
        arguments["input"] = paths if len(paths) > 1 else paths[0]
    if "output" in verb.parameters and output is not None:
        arguments |= {"output": output, "overwrite": overwrite}
    checked = verb.check(arguments)
    destinations = Destinations(output, save_model, overwrite, checked.get("storage_options"))
    destinations.check(verb, paths, checked.get("model"))
    with _computing(config, paths, destinations), using(verb.options(RunOptions, checked)):
        matrix = None
        if paths:  # opened here, to tell the user what was made of it
            matrix = as_matrix(checked["input"], verb.options(ReadOptions, checked))
            checked = {k: v for k, v in checked.items() if not _only_reads(verb, k)}
            checked["input"] = matrix
        # A fill that is planned as one job with its writing cannot be refused after the fit.
        with computing() if verb.gives == "Imputation" else nullcontext():
            result = verb(**checked)
            if "output" not in verb.parameters:
                destinations.save(result)
            show(result, matrix, destinations, as_json)


def _only_reads(verb: Verb[Any], name: str) -> bool:
    return verb.parameters[name].group is ReadOptions and name != "storage_options"


def _computing(
    config: str | None, inputs: list[str], destinations: Destinations
) -> AbstractContextManager[None]:
    if config is None:
        return nullcontext()
    from bigsvd.execution.connect import connected
    from bigsvd.workflow.config import load_config

    # Workers write a matrix's chunks themselves; everything else passes through this process.
    storage, output = destinations.storage_options, destinations.output or ""
    stores = [output] if output.rstrip("/").lower().endswith(".zarr") else []
    reads, writes = ([(path, storage) for path in paths] for paths in (inputs, stores))
    return connected(load_config(config), reads, writes)
