"""The ``bigsvd`` command: finds each subcommand when it is asked for, and sets the exit code."""

import atexit
import gc
import signal
from collections.abc import Callable
from copy import copy
from functools import partial
from threading import Timer
from typing import Any, NoReturn

import click

from bigsvd import __version__
from bigsvd.cli.init import init
from bigsvd.cli.pipelines import COMMANDS
from bigsvd.cli.terminal import logged, progress_reporter, say
from bigsvd.cli.verbs import verb_command
from bigsvd.errors import BigSVDError, nearest
from bigsvd.options.running import RunOptions
from bigsvd.verbs import VERBS
from bigsvd.workflow.stopping import unwinding

SMALL_JOB_SECONDS = 1.5
"""How long the garbage collector stays off after the start."""
MATRIX_COMMANDS = tuple(name for name in VERBS if name != "read")  # info and convert stand for it
PIPELINE_COMMANDS = {str(command.name): command for command in (init, *COMMANDS)}


class Commands(click.Group):
    """Builds a verb's command only when it is asked for, and turns errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MATRIX_COMMANDS, *PIPELINE_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        name = cmd_name.replace("-", "_")
        if name in MATRIX_COMMANDS:
            command = verb_command(VERBS[name])
        elif cmd_name in PIPELINE_COMMANDS:
            command = copy(PIPELINE_COMMANDS[cmd_name])
        else:
            ctx.fail(f"there is no command {cmd_name!r}; {nearest(name, self.list_commands(ctx))}")
        command.callback = partial(_run_command, command.callback)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in (("Matrices", MATRIX_COMMANDS), ("Pipelines", PIPELINE_COMMANDS)):
            with formatter.section(title):
                formatter.write_dl(
                    [(name, self.get_command(ctx, name).get_short_help_str(100)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _stop(ctx, error.format_message(), error.exit_code)
        except BigSVDError as error:
            _stop(ctx, str(error), error.exit_code)
        except MemoryError:
            _stop(ctx, "the machine ran out of memory; give a smaller --memory", 1)
        except KeyboardInterrupt:
            _stop(ctx, "interrupted", 128 + signal.SIGINT)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="bigsvd %(version)s")
def main() -> None:
    """SVD, streaming PCA and gap filling for matrices larger than memory.

    \b
    bigsvd pca data.csv --variance 0.95 -o model.zarr
    bigsvd impute data.csv -o filled.csv
    """
    # Searching the libraries' objects for garbage, as they load and again on the way out, would
    # take a third of a small job's time.
    gc.disable()
    timer = Timer(SMALL_JOB_SECONDS, gc.enable)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)


def _run_command(callback: Callable[..., Any] | None, /, **arguments: Any) -> Any:
    """Run a subcommand with logs and progress shown, and ``memory`` bounding the whole process."""
    # The arguments are parsed by now, so --help does without these imports.
    from bigsvd.execution.context import using
    from bigsvd.execution.progress import reporting

    assert callback is not None
    reporter = progress_reporter()
    with unwinding(), logged(), reporting(reporter), using(RunOptions(), whole_process=True):
        return callback(**arguments)


def _stop(ctx: click.Context, message: str, code: int) -> NoReturn:
    say(f"error: {message}", err=True)
    ctx.exit(code)
