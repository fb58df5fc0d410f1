"""Reports the progress of sweeps to whichever reporter the caller has set, such as a terminal."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
"""Takes the number of further rows that are done. It may be called from any thread."""
Reporter: TypeAlias = Callable[[str, int], AbstractContextManager[Advance]]
"""Takes a sweep's title and its number of rows, and is entered for as long as the sweep runs."""


@contextmanager
def _silent(title: str, total: int) -> Iterator[Advance]:
    yield lambda rows: None


_reporter: ContextVar[Reporter] = ContextVar("reporter", default=_silent)


@contextmanager
def reporting(reporter: Reporter = _silent) -> Iterator[None]:
    """Send the progress of the sweeps inside to ``reporter``; by default, nowhere."""
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def retitled(title: str) -> AbstractContextManager[None]:
    """Report the sweeps inside under ``title``, in which ``{}`` stands for their own."""
    outer = _reporter.get()
    return reporting(lambda own, total: outer(title.format(own), total))


def track(title: str, total: int) -> AbstractContextManager[Advance]:
    """Report a piece of work of ``total`` rows to the current reporter."""
    return _reporter.get()(title, total)
