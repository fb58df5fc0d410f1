"""Stops a run cleanly: on SIGTERM, and at its deadline."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn


class Overdue(BaseException):
    """The deadline has passed. No ``except Exception`` on the way may swallow this."""


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self.seconds, self._started = seconds, time.monotonic()

    def check(self) -> None:
        """For threads other than the main one, which get no signals."""
        if self.seconds is not None and time.monotonic() - self._started > self.seconds:
            raise Overdue

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Turn SIGTERM and the deadline into exceptions, so that the run is recorded."""
        left = (self.seconds or 0) - (time.monotonic() - self._started)
        alarm = {signal.SIGALRM: _overdue} if self.seconds is not None else {}
        with unwinding(), _handling(alarm) as handled:
            if handled and alarm:
                signal.setitimer(signal.ITIMER_REAL, max(left, 1e-3))
            try:
                yield
            finally:
                if handled and alarm:
                    signal.setitimer(signal.ITIMER_REAL, 0)


def unwinding() -> AbstractContextManager[bool]:
    """Turn SIGTERM into an exception, which removes half-written results and scratch copies."""
    return _handling({signal.SIGTERM: _terminate})


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off SIGTERM and Ctrl-C until the end, and drop the deadline: the work is done."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGALRM)
    with _handling(dict.fromkeys(numbers, lambda number, frame: caught.append(number))):
        yield
    for number in set(caught) - {signal.SIGALRM}:
        signal.raise_signal(number)


@contextmanager
def _handling(handlers: Mapping[signal.Signals, Callable[[int, Any], None]]) -> Iterator[bool]:
    if threading.current_thread() is not threading.main_thread():
        yield False
        return
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield True
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _terminate(number: int, frame: object) -> NoReturn:
    raise SystemExit(128 + number)


def _overdue(number: int, frame: object) -> NoReturn:
    raise Overdue
