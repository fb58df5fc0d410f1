"""The ways of solving a problem: which method, in which precision, along which axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from bigsvd.blocks.source import Source
from bigsvd.blocks.views import transposed
from bigsvd.decompose import wide
from bigsvd.decompose.eigen import few
from bigsvd.decompose.problem import FLOAT64, Problem

ONE_PASS = ("gram", "tsqr")
EXACT_STATE = 2048
"""Up to this many columns, ``auto`` keeps to methods whose models update exactly."""
TRIVIAL_FLOPS = 5e7
"""Work this small is done in float64 from the start."""
FLOAT32_TOL = 2e-5
"""Long sums in float32 cannot be trusted to meet a smaller ``tol``."""


@dataclass(frozen=True)
class Route:
    method: str
    dtype: np.dtype[Any]
    wide: bool
    """Whether the sweeps take blocks of columns."""
    staged: bool
    whole: bool
    """Whether the moments that it finds are whole, so that the model updates exactly."""
    compiled: bool

    @property
    def exactness(self) -> int:
        squares = self.method in ("gram", "krylov")
        return (self.dtype == FLOAT64) + (not squares and self.dtype == FLOAT64)

    def oriented(self, source: Source) -> Source:
        return transposed(source) if self.wide else source

    def posed(self, problem: Problem, swept: Source) -> Problem:
        """The problem as the method sees it, given the oriented source to sweep."""
        problem = replace(problem, dtype=self.dtype, compiled=self.compiled)
        if self.wide:
            problem = replace(problem, all_vectors=self.whole)
            return wide.turned(problem, swept, stay_sparse=self.method not in ONE_PASS)
        return replace(problem, source=swept)

    def root_rows(self, problem: Problem, rank: int) -> int:
        """How many rows of UᵀA a wide route computes."""
        return problem.source.shape[0] if self.whole else rank


def routes(problem: Problem, method: str, after: Route | None) -> Iterator[Route]:
    """Every route that ``method`` allows; given ``after``, those that are more exact."""
    layout = problem.source.layout
    m, n = layout.shape
    for name, dtype in _methods(problem, method, after):
        for is_wide in (False, True) if problem.prior is None else (False,):
            swept = layout.transposed() if is_wide else layout
            if is_wide and m >= n and layout.row_edges is None:
                continue
            # A copy can only help where the bands to sweep are few.
            coarse = swept.row_edges is not None and len(swept.row_edges) <= 33
            wholes = {name in ONE_PASS and not is_wide}
            if name in ONE_PASS and problem.updatable and small_state(m, n):
                wholes.add(True)
            stagings = {False, coarse and not layout.sparse}
            compilings = {False, name == "krylov" and layout.sparse}
            for choices in product(*map(sorted, (stagings, wholes, compilings))):
                yield Route(name, dtype, is_wide, *choices)


def small_state(m: int, n: int) -> bool:
    """Whether a wide matrix is small enough for its model to hold all of its variation."""
    return m <= n and (n <= EXACT_STATE or (m <= 256 and m * n <= EXACT_STATE**2))


def _methods(problem: Problem, method: str, after: Route | None) -> list[tuple[str, np.dtype[Any]]]:
    dtype = problem.source.layout.dtype
    m, n = problem.source.shape
    # float32 cannot reach the small end of most spectra, and gains little on few columns.
    whole = not problem.target.from_data and problem.target.expected(min(m, n), 0) == min(m, n)
    cheap = min(m, n) <= 32 or m * n * min(m, n) < TRIVIAL_FLOPS
    if after or problem.prior or whole or cheap or problem.tol < FLOAT32_TOL:
        dtype = FLOAT64
    if problem.prior is not None:
        names = ["tsqr"] if after or method == "tsqr" else ["gram"]
    elif after is None:
        names = ["gram", "krylov", "tsqr"] if method == "auto" else [method]
    elif after.exactness == 0:
        names = ["gram", "krylov"] if method == "auto" else [after.method]
    else:
        stable = {"gram": ["tsqr"], "krylov": ["compressed"]}
        names = stable.get(method, ["tsqr", "compressed"])
    # Where solving outweighs multiplying, float32 saves little and risks solving twice.
    solving = max(m, n) < 6 * min(m, n) and not few(problem.target.rank, min(m, n))
    return [(x, FLOAT64 if x == "tsqr" or (x == "gram" and solving) else dtype) for x in names]
