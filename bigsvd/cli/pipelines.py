"""The commands that work on a pipeline file. They import the runner only when they run."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click
from click import Option

from bigsvd.cli.terminal import say, say_json
from bigsvd.cli.verbs import JSON
from bigsvd.errors import CheckError

if TYPE_CHECKING:
    from bigsvd.workflow.records import Run
    from bigsvd.workflow.request import Request


def _parse_params(ctx: click.Context, option: click.Parameter, texts: list[str]) -> dict[str, Any]:
    from bigsvd.workflow.spec.pipeline import parse_override

    return dict(map(parse_override, texts))


_PIPELINE = [
    click.Argument(["path"], metavar="PIPELINE"),
    Option(
        ["--set", "params"],
        multiple=True,
        metavar="KEY=VALUE",
        callback=_parse_params,
        help="Change a param, a top-level key such as memory, or STAGE.KEY.",
    ),
    JSON,
]
_WHERE_AND_WHEN = [
    Option(["--config"], metavar="FILE", help="Where to compute, as in configs/."),
    Option(["--date"], metavar="DAY", help="A day, or FIRST..LAST. Default: today."),
    Option(["--memory"], metavar="SIZE", help="The budget, over the file's and the config's."),
]
_WHAT_TO_REDO = [
    Option(["--force"], multiple=True, metavar="STAGE", help="Run it even if up to date."),
    Option(["--refit"], is_flag=True, help="Fit the updating stages anew, on all their input."),
    Option(["--exclude"], multiple=True, metavar="DAY", help="Leave out this day, for good."),
    Option(
        ["--release"], multiple=True, metavar="DAY|all", help="Let in a held or an excluded day."
    ),
]


@click.command(params=[*_PIPELINE, *_WHERE_AND_WHEN, *_WHAT_TO_REDO])
@click.option("--publish/--no-publish", default=True, help="With --no-publish, it is a trial.")
@click.option("--accept", is_flag=True, help="Publish even if a check fails, on the record.")
@click.option("--hold", is_flag=True, help="Hold back a day that fails, until its input changes.")
@click.option("--deadline", metavar="TIME", help="Stop with exit 124 after this long, such as 2h.")
def run(as_json: bool, **given: Any) -> None:
    """Run the stages of a pipeline that are out of date, and publish their results."""
    from bigsvd.workflow.display import run_text
    from bigsvd.workflow.runner import execute

    records: list[Run] = []
    try:
        with redirect_stdout(sys.stderr):  # what a user's function prints is not the result
            execute(_request(**given), records)
    finally:
        if records:
            runs = [x.model_dump(include={"id", "day", "status", "new_days"}) for x in records]
            found = {**records[-1].summary(), "earlier_runs": runs[:-1]}
            _show(as_json, found, "\n".join(map(run_text, records)))


@click.command(params=[*_PIPELINE, *_WHERE_AND_WHEN, *_WHAT_TO_REDO])
def plan(as_json: bool, **given: Any) -> None:
    """Show which stages would run and why, with their method, passes, memory and disk."""
    from bigsvd.workflow import planning
    from bigsvd.workflow.display import plan_text

    request = _request(**given)
    with request.pipeline.secrets.masking():
        found = planning.plan(request)
    _show(as_json, found, plan_text(found))


@click.command(params=[*_PIPELINE, *_WHERE_AND_WHEN])
def validate(as_json: bool, **given: Any) -> None:
    """Check a pipeline file, and a config, without reading any data."""
    pipeline = _request(**given).pipeline
    stages = {x.name: {"use": x.use, "parameters": x.shown} for x in pipeline.stages.values()}
    output = pipeline.secrets.hide(pipeline.settings.output)
    found = {"pipeline": pipeline.settings.name, "output": output, "stages": stages}
    _show(as_json, found, f"{given['path']} is valid: {', '.join(stages)}")


@click.command(params=[*_PIPELINE])
@click.option("--last", type=click.IntRange(1), default=10, help="How many runs to show.")
@click.option("--max-age", metavar="TIME", help="Exit 3 if the newest data is older, such as 36h.")
def status(
    path: str, params: dict[str, Any], as_json: bool, last: int, max_age: str | None
) -> None:
    """Show the last runs, the days that are missing, and what to do about a failure."""
    from bigsvd.workflow.display import hours, status_text
    from bigsvd.workflow.spec.days import parse_seconds
    from bigsvd.workflow.spec.pipeline import load_pipeline
    from bigsvd.workflow.status import Status

    limit = None if max_age is None else parse_seconds(max_age, "max-age")
    found = Status(load_pipeline(path, params), last)
    _show(as_json, vars(found), status_text(found))
    if limit is not None and found.age is None:
        raise CheckError("no data is published")
    if limit is not None and found.age is not None and found.age > limit:
        raise CheckError(f"the newest data is {hours(found.age)} old, over --max-age {max_age}")


@click.command(params=[*_PIPELINE])
@click.option("--to", metavar="ID", help="The generation to restore. Default: the one before.")
def rollback(path: str, params: dict[str, Any], as_json: bool, to: str | None) -> None:
    """Publish an earlier generation again, and hold back the inputs that this undoes."""
    from bigsvd.workflow.output.folder import Output
    from bigsvd.workflow.spec.days import as_ranges
    from bigsvd.workflow.spec.pipeline import load_pipeline

    output = Output(load_pipeline(path, params))
    with output.locked():
        restored = output.rollback(to)
    days = sorted({part.day for part in output.state.held})
    held = as_ranges(days) or list(output.state.held_inputs)
    note = f"\nheld back until changed, or until run --release: {', '.join(held)}" if held else ""
    _show(as_json, {"latest": restored.id, "held": held}, f"latest is now {restored.id}{note}")


@click.command(params=[*_PIPELINE])
@click.option("--keep", type=click.IntRange(2), help="Good generations. Default: the pipeline's.")
@click.option("--now", is_flag=True, help="Do not spare what was replaced in the last day.")
def clean(path: str, params: dict[str, Any], as_json: bool, keep: int | None, now: bool) -> None:
    """Remove old generations. Partitions, and files that bigsvd did not write, stay."""
    from bigsvd.workflow.output.folder import Output
    from bigsvd.workflow.output.retention import GRACE, prune
    from bigsvd.workflow.spec.pipeline import load_pipeline

    pipeline = load_pipeline(path, params)
    output, grace = Output(pipeline), timedelta() if now else GRACE
    with output.locked():
        gone = prune(output, keep or pipeline.settings.keep, grace, min_served=timedelta())
    kept = [x.id for x in output.generations.values() if not x.expired]
    _show(as_json, {"removed": gone, "kept": kept}, f"removed {len(gone)}, kept {len(kept)}")


@click.command()
def schema() -> None:
    """Print the JSON Schema of a pipeline file, for an editor."""
    from bigsvd.workflow.spec.schema import pipeline_schema

    say_json(pipeline_schema())


def _request(path: str, memory: str | None, params: dict[str, Any], **given: Any) -> Request:
    """Load the pipeline and check the flags. ``--memory X`` is short for ``--set memory=X``."""
    from bigsvd.workflow.request import Request

    return Request(path, params=params | ({"memory": memory} if memory else {}), **given)


def _show(as_json: bool, value: Any, text: str) -> None:
    if as_json:
        say_json(value)
    else:
        say(text)


COMMANDS = (run, plan, validate, status, rollback, clean, schema)
