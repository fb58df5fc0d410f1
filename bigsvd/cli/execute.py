"""Runs a verb's command: checks where the result will go, computes it, saves it and prints it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from bigsvd.cli.terminal import say, say_json
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, using
from bigsvd.io.formats import extension
from bigsvd.io.inputs import expand
from bigsvd.io.paths import DataPath
from bigsvd.io.target import check_output
from bigsvd.io.writing import check_format, less_writer, write
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import Info, columns_used, describe
from bigsvd.options import options_from
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.verbs.verb import Verb

_PREVIEW = ReadOptions(where="0:10", columns="0:8")
_SUFFIXES = {"Decomposition": ".zarr", "Imputer": ".zarr", "Compressed": ".zarr", "Report": ".html"}
"""The extension of each result that is not a matrix."""


def execute(
    verb: Verb[Any],
    as_json: bool,
    config: str | None,
    input: tuple[str, ...] = (),
    output: str | None = None,
    save_model: str | None = None,
    overwrite: bool = False,
    **flags: Any,
) -> None:
    """Run ``verb`` with what click parsed. ``flags`` holds None for each that was not given."""
    paths, arguments = list(input), {k: v for k, v in flags.items() if v is not None}
    if writes_itself := "output" in verb.parameters:
        if output is None and len(paths) < 2:
            raise click.UsageError(f"{verb.name} needs IN and OUT")
        output = paths.pop() if output is None else output
        arguments |= {"output": output, "overwrite": overwrite}
    if paths:
        arguments["input"] = paths if len(paths) > 1 else paths[0]
    checked = verb.check(arguments)
    storage = checked.get("storage_options")
    outputs = Outputs(output, save_model, overwrite, storage)
    outputs.check(verb.gives, paths, checked.get("model"))
    with ExitStack() as stack:
        if config is not None:
            from bigsvd.execution.connect import connected
            from bigsvd.workflow.spec.settings import load_config

            # Workers write a zarr store themselves; other files pass through this process.
            writes = [(output, storage)] if output and extension(output)[0] == "zarr" else []
            reads = [(path, storage) for path in paths]
            stack.enter_context(connected(load_config(config), reads, writes))
        stack.enter_context(using(options_from(RunOptions, checked)))
        opened = verb.open(checked)
        if verb.gives == "Imputation" and output:
            # The fit and the write share one budget, so the write cannot be refused afterwards.
            budget = budget_for()
            result = verb.call(opened, less_writer(budget, check_format(output)))
            outputs.save(result, budget)
        else:
            result = verb.call(opened)
            if not writes_itself:
                outputs.save(result)
        saved = [outputs.locate(path).name for path in outputs.paths]
        _show(result, opened.get("input"), saved, as_json)


@dataclass(frozen=True)
class Outputs:
    """The paths at which a command saves its result and its imputer, where it was given any."""

    result: str | None
    imputer: str | None
    overwrite: bool
    storage_options: Mapping[str, Any] | None

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.result, self.imputer) if path is not None]

    def locate(self, path: str) -> DataPath:
        return DataPath.at(path, self.storage_options)

    def check(self, gives: str, inputs: list[str], model: str | None) -> None:
        """Refuse now what could not be saved, or would destroy an input, after hours of work."""
        for path, kind in ((self.result, gives), (self.imputer, "Imputer")):
            if path is None:
                continue
            if kind not in _SUFFIXES:
                check_format(path)
            elif not self.locate(path).basename.lower().endswith(suffix := _SUFFIXES[kind]):
                name = self.locate(path).name
                raise InputError(f"the {kind.lower()} is saved as {suffix}; end {name} in that")
            check_output(path, self.overwrite, self.storage_options)
        protected = expand(inputs, self.storage_options) if inputs and self.paths else []
        if model is not None and gives != "Decomposition":  # update may replace its own model
            protected.append(model)
        for path in self.paths:
            target = self.locate(path)
            if clash := next((x for x in map(self.locate, protected) if _overlap(target, x)), None):
                message = f"writing {target.name} would destroy {clash.name}; choose another path"
                raise InputError(message)
            protected.append(path)

    def save(self, result: Any, budget: Budget | None = None) -> None:
        """Save ``result``. An imputation comes with the ``budget`` that it was planned in."""
        storage = self.storage_options
        if self.imputer is not None:
            result.model.save(self.imputer, storage)
        if self.result is None:
            return
        if budget is not None:
            write(result.filled.data, self.locate(self.result), None, self.overwrite, {}, budget)
        elif hasattr(result, "save"):
            result.save(self.result, storage)
        else:
            result.write(self.result, overwrite=self.overwrite, storage_options=storage)


def _overlap(*paths: DataPath) -> bool:
    """Return whether two paths are the same, or one lies inside the other."""
    a, b = (Path(x.fs_path).resolve() if x.local else Path(x.fs_path) for x in paths)
    return a.is_relative_to(b) or b.is_relative_to(a)


def _show(result: Any, input: Matrix | None, saved: list[str], as_json: bool) -> None:
    """Print the result, the columns of the input that were used, and the files that were saved."""
    used, lines = None, []
    if input is not None and not isinstance(result, Info):
        read = describe(input.data)
        used = {"shape": read.shape, "columns": read.columns, "labels": read.labels}
        lines = columns_used(input.data.columns, read.labels)
    if as_json:
        if isinstance(result, Matrix):
            summary = {"shape": result.shape, "dtype": str(result.dtype), **result.attrs}
        else:
            summary = result.summary()
        say_json({**summary, "input": used, "saved": saved})
        return
    text = repr(result)
    say("\n".join([*(x for x in lines if x not in text), text]))  # a model lists its own columns
    if isinstance(result, Matrix) and not saved and all(result.shape):
        say(as_matrix(result, _PREVIEW).to_pandas().to_string())
    for name in saved:
        say(f"saved {name}")
    if not saved and not isinstance(result, Info):
        say("nothing was saved; add -o PATH to keep it", err=True)
