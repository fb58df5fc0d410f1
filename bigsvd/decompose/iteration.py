"""What the two iterative methods, ``krylov`` and ``compressed``, share: how to start and stop.

Each pass gives two lower bounds on every squared singular value: the Ritz value, from the vectors
that were multiplied, and the closer Nyström value, which also uses their products.
"""

from dataclasses import dataclass, field

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Problem, Spectrum, value_errors
from bigsvd.errors import AccuracyError
from bigsvd.statistics.moments import TINY

MOST_PASSES = 1000
SLOWEST_RATE = 0.99
OVERSAMPLING = 14
"""The fewest vectors to iterate on beyond those that are wanted."""
CLUSTER = 0.03
"""Squares within this share of each other can seem to stand still before they are told apart."""


@dataclass
class Convergence:
    """Estimates, from their rise between passes, how low the squared singular values still are."""

    history: list[tuple[Array, Array]] = field(default_factory=list)
    """The Nyström and the Ritz values of the last three passes."""
    restarted: bool = False
    """A restart sets Nyström values back, so after one only the Ritz values show the pace."""
    rate: Array = field(default_factory=lambda: np.zeros(0))
    """Each value's last rise, over the rise before."""

    def errors(self, nystrom: Array, ritz: Array, noise: Array) -> Array:
        """Return how far each of ``nystrom`` may still rise: infinity until it is seen 3 times.

        The distance from the Ritz value, which is half a pass behind, flatters when convergence
        is slow; the extrapolated change flatters when it stalls. So the larger counts, or how far
        a value that is close behind may overtake.
        """
        self.history = [*self.history[-2:], (nystrom, ritz)]
        errors = np.full(len(nystrom), np.inf)
        if len(self.history) == 3:
            rising = [pair[1] if self.restarted else pair[0] for pair in self.history]
            seen = min(map(len, rising))
            first, second, third = (values[:seen] for values in rising)
            earlier, change = second - first, (third - second - noise[:seen]).clip(0)
            rate = change / np.maximum(earlier, change / SLOWEST_RATE).clip(TINY)
            # A restart makes the pace uneven, so the slower of the last two counts.
            before, self.rate = np.pad(self.rate, (0, seen))[:seen], rate
            rate = np.maximum(rate, before)
            errors[:seen] = np.maximum((nystrom - ritz)[:seen], 3 * change * rate / (1 - rate))
        reach = np.minimum(nystrom + 2 * errors, (1 + CLUSTER) * nystrom)
        overtaking = np.maximum.accumulate(reach[:0:-1])[::-1] - nystrom[:-1]
        return np.asarray(np.maximum(errors, np.append(overtaking, 0)))


def assess(
    operator: Operator, squares: Array, shortfall: Array, noise: Array
) -> tuple[Spectrum, bool]:
    """Return the spectrum so far, with no vectors, and whether to stop.

    Each of ``squares`` may be too low by its ``shortfall``, and off by its ``noise`` from rounding.
    It is time to stop at ``tol``, when rounding forbids that, or when the passes are used up.
    """
    problem, moments = operator.problem, operator.moments
    squares = squares.clip(0)
    values = np.sqrt(squares)
    choice = problem.target.choose(values, operator.total, moments.shape, problem.zero(values))
    k, reason = choice or (len(values), "")
    # No square can rise by more than what all of them together leave of the total.
    slack = 16 * float(np.finfo(problem.dtype).eps) * operator.total
    shortfall = np.minimum(shortfall, abs(operator.total - squares.sum()) + slack)
    errors = value_errors(squares[:k], (shortfall + noise)[:k])
    allowed = problem.allowed(values)[:k]
    rounding = value_errors(squares[:k], noise[:k])
    hopeless = (rounding > 0.7 * allowed) & (shortfall[:k] < 1e3 * noise[:k] + 0.1 * squares[:k])
    settled, passes = choice is not None, operator.passes
    finished = settled and bool((errors <= allowed).all() or hopeless.any())
    rest = max(operator.total - float(squares[:k].sum()), 0)
    spectrum = Spectrum(values[:k], errors, np.empty(0), rest, moments, passes, reason, settled)
    return spectrum, finished or passes >= (problem.max_passes or MOST_PASSES)


def out_of_room(operator: Operator, squares: Array) -> AccuracyError:
    return AccuracyError(
        f"the {len(squares)} components that fit in memory explain "
        f"{squares.sum() / operator.total:.2%} of the variance, and more are needed; "
        "ask for less, or raise memory"
    )


def starting_rows(
    problem: Problem, width: int, random: np.random.Generator, guess: Array | None
) -> Array:
    """Return ``width`` rows: those of ``guess``, and then random ones to find what it missed."""
    rows = random.standard_normal((width, problem.source.shape[1]), problem.dtype)
    if guess is not None:
        count = min(len(guess), width - max(width // 8, 1))
        rows[:count] = guess[:count]
        rows[count:] -= rows[count:] @ rows[:count].T @ rows[:count]
    return rows
