"""Every error and warning that bigsvd raises, with the exit code of each, and its logger."""

import logging
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import takewhile
from traceback import walk_stack

log = logging.getLogger("bigsvd")


class BigSVDError(Exception):
    """The job failed."""

    exit_code = 1
    flags = ""
    """The flags of ``bigsvd run`` that would get a pipeline past this error, if any are known."""


class InputError(BigSVDError, ValueError):
    """A parameter or the data is at fault."""

    exit_code = 2


class ParameterError(InputError):
    """One named parameter is unknown, absent or out of range."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


class BudgetError(InputError):
    """The job cannot fit in ``memory``. ``needed`` is the smallest budget that would do."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class CellError(InputError):
    """One cell is an infinity, or a gap where none may be."""

    def __init__(
        self, row: int | str, column: int | str, infinite: bool, name: str = "the input"
    ) -> None:
        super().__init__(row, column, infinite, name)
        self.row, self.column, self.infinite, self.name = row, column, infinite, name

    def __str__(self) -> str:
        cell = f"row {self.row}, column {self.column} of {self.name}"
        if self.infinite:
            return f"{cell} is infinite; replace it with a number, or with NaN and use impute"
        return f"{cell} is a gap (NaN); fit with gaps='mean' or gaps='impute', or use impute first"


class NoRowsError(InputError):
    """No row of the input has an observed cell."""


class UnseenPeriodError(InputError):
    """A row is in a month or on a day for which a model of anomalies has no normal."""


class AccuracyError(BigSVDError):
    """No method that fits the budget reached the accuracy asked for."""


class ClusterError(BigSVDError):
    """The cluster is not fit to run the job."""


class CheckError(BigSVDError):
    """A result failed one of its ``expect`` checks."""

    exit_code = 3


class LockedError(BigSVDError):
    """Another run holds the output."""

    exit_code = 75


class DeadlineError(BigSVDError):
    """The run passed its deadline."""

    exit_code = 124


class AccuracyWarning(UserWarning):
    """A result is less accurate than ``tol``, because of a limit that the user set."""


def warn_of_accuracy(message: str) -> None:
    """Issue an ``AccuracyWarning`` from the user's own line, however deep in bigsvd this is."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    depth = sum(1 for _ in takewhile(lambda name: name.startswith("bigsvd."), modules))
    warnings.warn(message, AccuracyWarning, stacklevel=depth + 1)


def remedied(error: BigSVDError, flags: str) -> BigSVDError:
    """Return ``error``, with the ``flags`` that get a pipeline past it."""
    error.flags = flags
    return error


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return the end of an error message about an unknown ``name``: what was probably meant."""
    names = list(valid)
    if close := get_close_matches(name.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}"
