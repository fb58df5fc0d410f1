"""Runs a verb's command: checks where the result will go, computes it, saves it and prints it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from bigsvd.cli.terminal import say, say_json
from bigsvd.errors import InputError
from bigsvd.io.formats import extension
from bigsvd.io.inputs import expand
from bigsvd.io.target import check_output
from bigsvd.io.writing import check_format, write
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import Info, columns_used, describe
from bigsvd.options.reading import ReadOptions
from bigsvd.options.writing import WriteOptions
from bigsvd.paths import DataPath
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
    std: str | None = None,
    mask: str | None = None,
    draws: tuple[str, ...] = (),
    overwrite: bool = False,
    **flags: Any,
) -> None:
    """Run ``verb`` with what click parsed. ``flags`` holds None for each that was not given."""
    paths, arguments = list(input), {k: v for k, v in flags.items() if v is not None}
    # A verb with its own ``output``, such as convert, may take it as the last path.
    if writes_itself := "output" in verb.parameters:
        if output is None and len(paths) < 2:
            raise click.UsageError(f"{verb.name} needs IN and OUT")
        output = paths.pop() if output is None else output
        arguments |= {"output": output, "overwrite": overwrite}
    if paths:
        arguments["input"] = paths if len(paths) > 1 else paths[0]
    of_form = (vars(WriteOptions()).keys() - verb.parameters.keys()) & arguments.keys()
    form = WriteOptions(**(stated := {name: arguments.pop(name) for name in of_form}))
    checked = verb.check(arguments)
    storage = checked.get("storage_options")
    views = [(output, "filled", 0), (std, "std", 0), (mask, "mask", 0)]
    views += [(path, "draw", checked.get("seed", 0) + i) for i, path in enumerate(draws)]
    matrices = [(path, kind, seed) for path, kind, seed in views if path is not None]
    for path, _, _ in matrices if stated else ():
        form.check(check_format(path))
    kinds = [(output, verb.gives), *((x, "Matrix") for x in (std, mask, *draws))]
    kinds.append((save_model, "Imputer"))
    targets = [_target(path, kind, overwrite, storage) for path, kind in kinds if path is not None]
    # An updated decomposition may be saved over the one it came from. Other models are protected.
    model = None if verb.gives == "Decomposition" else checked.get("model")
    _protect_inputs(targets, paths, model, storage)
    with ExitStack() as stack:
        if config is not None:
            from bigsvd.execution.context import connected, using
            from bigsvd.io.inputs import read_by_workers
            from bigsvd.options.running import RunOptions
            from bigsvd.workflow.spec.settings import load_config

            # Workers write a zarr store themselves; other files pass through this process.
            writes = [(path, storage) for path, _, _ in matrices if extension(path)[0] == "zarr"]
            reads = read_by_workers((path, storage) for path in paths)
            stack.enter_context(using(RunOptions(), storage=storage))
            stack.enter_context(connected(load_config(config), reads, writes))
        opened = stack.enter_context(verb.opening(checked))
        write_budget = fit_budget = None
        if verb.gives == "Imputation":
            from bigsvd.imputation.planning import shared_budgets

            endings = [check_format(path) for path, _, _ in matrices]
            fit_budget, write_budget = shared_budgets(opened["input"], endings)
        result = verb.call(opened, fit_budget)
        if save_model is not None:
            result.model.save(save_model, storage)
        if write_budget is not None:
            for target, (_, kind, seed) in zip(targets, matrices, strict=False):
                write(result.view(kind, seed).data, target, None, overwrite, {}, write_budget, form)
        elif output is not None and hasattr(result, "save"):
            result.save(output, storage)
        elif output is not None and not writes_itself:
            result.write(output, **stated, overwrite=overwrite, storage_options=storage)
        _show(result, opened.get("input"), [target.name for target in targets], as_json)


def _target(path: str, kind: str, overwrite: bool, storage: Any) -> DataPath:
    """Return where a ``kind`` of result goes. Refuse now what would fail after hours of work."""
    target = DataPath.at(path, storage)
    if (suffix := _SUFFIXES.get(kind)) is None:
        check_format(path)
    elif not target.basename.lower().endswith(suffix):
        raise InputError(f"the {kind.lower()} is saved as {suffix}; end {target.name} in that")
    check_output(target, overwrite)
    return target


def _protect_inputs(targets: list[DataPath], paths: list[str], model: Any, storage: Any) -> None:
    """Refuse a target that is, holds or lies inside an input, the model or another target."""
    inputs = expand(paths, storage) if paths and targets else []
    protected = [DataPath.at(path, storage) for path in (*inputs, model) if path is not None]
    for target in targets:
        if clash := next((x for x in protected if _overlap(target, x)), None):
            message = f"writing {target.name} would destroy {clash.name}; choose another path"
            raise InputError(message)
        protected.append(target)


def _overlap(*paths: DataPath) -> bool:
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
