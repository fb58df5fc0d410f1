"""What the command line prints: results on stdout, and progress and logs on stderr."""

from __future__ import annotations

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bigsvd.execution.progress import Advance, Reporter

LOG_INTERVAL = 10.0
"""Seconds between lines of progress, where stderr is not a terminal."""
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
log = logging.getLogger("bigsvd")


def printable(text: str) -> str:
    """Return ``text`` with control characters spelled out, so no label can drive a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str, err: bool = False) -> None:
    print(printable(text), file=sys.stderr if err else sys.stdout, flush=True)


def say_json(value: Any) -> None:
    """Print strict JSON: NaN is null."""
    from pydantic_core import to_json

    print(to_json(value, inf_nan_mode="null", fallback=lambda x: x.tolist()).decode(), flush=True)


@contextmanager
def logged() -> Iterator[None]:
    """Show bigsvd's log, and any warning, as plain lines."""
    handler, level = _LogLines(logging.INFO), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **kwargs: log.warning("%s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def progress_reporter() -> Reporter:
    return _Bars() if sys.stderr.isatty() else _ProgressLines()


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        say(prefix + record.getMessage(), err=True)


class _Bars:
    """Shows a bar for each sweep that is running, which vanishes when the sweep ends."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True),
            "left",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )

    @contextmanager
    def __call__(self, title: str, total: int) -> Iterator[Advance]:
        task = self.bars.add_task(printable(title), total=total)
        try:
            self.bars.start()
            yield lambda rows: self.bars.advance(task, rows)
        finally:
            self.bars.remove_task(task)
            if not self.bars.tasks:
                self.bars.stop()


class _ProgressLines:
    """Logs one line of progress every ``LOG_INTERVAL`` at most, however many sweeps there are."""

    def __init__(self) -> None:
        self.last, self.lock = monotonic(), Lock()

    @contextmanager
    def __call__(self, title: str, total: int) -> Iterator[Advance]:
        start, done = monotonic(), 0

        def advance(rows: int) -> None:
            nonlocal done
            with self.lock:
                done, now = done + rows, monotonic()
                if 0 < done < total and now - self.last >= LOG_INTERVAL:
                    self.last = now
                    left = timedelta(seconds=round((now - start) * (total - done) / done))
                    log.info("%s: %d%%, %s left", title, 100 * done // total, left)

        yield advance
