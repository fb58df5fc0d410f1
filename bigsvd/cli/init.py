"""``bigsvd init``: writes a starter pipeline and config for some data."""

import shlex
from pathlib import Path
from typing import Any

import click

from bigsvd.cli.terminal import say
from bigsvd.cli.verbs import Flag, SectionedCommand
from bigsvd.errors import InputError
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.verbs.verb import parameters_of


@click.command(cls=SectionedCommand, params=[Flag(x) for x in parameters_of(ReadOptions)])
@click.argument("inputs", nargs=-1, required=True, metavar="IN...")
@click.option("--folder", default=".", metavar="PATH", help="Where to put pipelines/ and configs/.")
@click.option("--name", help="The pipeline's name. Default: that of the data.")
def init(inputs: tuple[str, ...], folder: str, name: str | None, **flags: Any) -> None:
    """Write a starter pipeline and config for your data."""
    from bigsvd.cli import starter
    from bigsvd.io.faults import writing

    name = starter.plain_name(name or inputs[0])
    pipeline = Path(folder, "pipelines", f"{name}.yaml")
    config = Path(folder, "configs", "laptop.yaml")
    if pipeline.exists():
        raise InputError(f"{pipeline} exists; remove it, or choose another --name")
    reading = {key: value for key, value in flags.items() if value is not None}
    matrix, guessed = starter.opened(inputs, reading)
    if not all(matrix.shape):
        raise InputError(f"{matrix.data.name} has no cells")
    if guessed:
        spelt = " ".join(_spelt(key, value) for key, value in guessed.items())
        remedy = "give those flags otherwise, or --columns, to overrule that"
        say(f"taken for one cell a line: {spelt}; {remedy}")
    reading |= guessed
    text = starter.pipeline_text(name, matrix, inputs, reading, pipeline.parent)
    for path, content in ((pipeline, text), (config, starter.CONFIG)):
        if not path.exists():
            with writing(str(path)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(content, "utf-8")
            say(f"wrote {path}")
    say(f"next: {shlex.join(['bigsvd', 'run', str(pipeline), '--config', str(config)])}")


def _spelt(option: str, value: Any) -> str:
    """Return a reading option as a flag."""
    return f"--no-{option}" if value is False else f"--{option} {','.join(listed(value))}"
