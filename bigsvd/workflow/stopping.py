"""Turns SIGTERM and a run's deadline into exceptions, so that the run stops cleanly."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NoReturn


class Overdue(BaseException):
    """The deadline has passed. No ``except Exception`` on the way may swallow this."""


class Deadline:
    """A limit on the ``seconds`` from now, or None for no limit."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self._started = seconds, time.monotonic()

    def check(self) -> None:
        """Raise ``Overdue`` if the time is up. A run outside the main thread gets no signal."""
        if self.seconds is not None and time.monotonic() - self._started > self.seconds:
            raise Overdue

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Interrupt the code inside with an exception, on SIGTERM or at the deadline."""
        with unwinding(), ExitStack() as stack:
            if self.seconds is not None and stack.enter_context(_handling(_stop, signal.SIGALRM)):
                stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, max(self.seconds, 1e-3))
            yield


def unwinding() -> AbstractContextManager[bool]:
    """Turn SIGTERM into ``SystemExit``, so that half-written results are removed on the way out."""
    return _handling(_stop, signal.SIGTERM)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off SIGTERM and Ctrl-C until the end, and ignore the deadline, as the work is done."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGALRM)
    with _handling(lambda number, frame: caught.append(number), *numbers):
        yield
    for number in set(caught) - {signal.SIGALRM}:
        signal.raise_signal(number)


@contextmanager
def _handling(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[bool]:
    """Handle these signals inside. Yield False outside the main thread, where Python cannot."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in numbers if is_main else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield is_main


def _stop(number: int, frame: object) -> NoReturn:
    raise Overdue() if number == signal.SIGALRM else SystemExit(128 + number)
