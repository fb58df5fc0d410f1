"""Finds the leading components of the items, by subspace iteration on G = AᵀA, shape (n, n).

A ranker needs hundreds of components, but only roughly. So a few passes are taken, and each ends
in the Nyström approximation G ≈ RᵀR (Tropp and Webber, 2023). Weighing the items by a diagonal D
turns that into (RD)ᵀ(RD), so other weights can be tried with no further pass.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from bigsvd.blocks.arithmetic import COMPILER_BYTES
from bigsvd.blocks.source import Array, Source, regular_edges, spans
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Problem
from bigsvd.decompose.target import Target
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.planner import Cost, Schedule, plan_sweep

RANKS = (256, 192, 128, 96, 64, 32, 16)
"""The first of these that fits in the budget is the number of components found."""
GROUPS = (64, 16)
"""Vectors are multiplied this many at a time: in the processor's cache, or in less memory."""
WORTH_COMPILING = 2_000_000
"""With this many lines, the compiled product repays the second that Numba takes."""
NEGLIGIBLE = 1e-6
"""An eigenvalue below this share of the largest is rounding in float32."""


@dataclass(frozen=True)
class Search:
    """How many components to find, and how the passes that find them run."""

    rank: int
    group: int
    compiled: bool
    schedule: Schedule

    @classmethod
    def plan(cls, source: Source, between: int, budget: Budget, what: str) -> "Search":
        """Return the search for the most components that fit, or raise a ``BudgetError``.

        ``between`` is what the caller needs between searches, beside copies of the components.
        """
        (m, n), large = source.shape, (source.layout.nnz or 0) >= WORTH_COMPILING
        for most, compiled, widest in product(RANKS, (large, False), GROUPS):
            rank = min(most, m, n)
            group = min(widest, rank)
            held = n * (24 * rank + 100) + compiled * COMPILER_BYTES
            task = n * (16 * group + 96)
            cost = Cost(
                held + 28 * n * group, task, 12 * group, copies=1.2, driver=held + between, passes=9
            )
            try:
                return cls(rank, group, compiled, plan_sweep(source, cost, budget, what))
            except BudgetError as error:
                refusal = error
        raise refusal

    def root(self, source: Source, scale: Array, guess: Array, steps: int, seed: int) -> Array:
        """Return R, shape (k, n), for the weights in ``source``, after ``steps`` steps on DGD.

        ``scale``, shape (n,), is the diagonal of D. ``guess`` holds any rows to start from.
        """
        n, random = len(scale), np.random.default_rng(seed)
        if self.rank == n:  # All of G is found at once.
            vectors, steps = np.eye(n, dtype=np.float32), 1
        else:
            vectors = random.standard_normal((self.rank, n), np.float32) / np.float32(n**0.5)
            vectors[: len(guess)] = guess
        with caching(source, self.schedule) as cached:
            dtype = source.layout.dtype
            problem = Problem(cached, Target(self.rank), dtype=dtype, compiled=self.compiled)
            operator = Operator(problem, self.schedule, "ranking")
            for _ in range(steps - 1):
                vectors *= scale
                vectors = eigenpairs(_nystrom(operator, vectors, self.group), scale)[1]
            return _nystrom(operator, vectors * scale, self.group)


def eigenpairs(root: Array, scale: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of DGD, largest first, and its eigenvectors as rows, shape (k, n)."""
    scaled = root * scale
    values, whitening = _whitening(scaled @ scaled.T)
    return values, whitening @ scaled


def _nystrom(operator: Operator, vectors: Array, at_once: int) -> Array:
    """Return the R for which RᵀR agrees with G on the rows of ``vectors``, shape (k, n)."""
    products = np.empty_like(vectors)
    for group in spans(regular_edges(len(vectors), at_once)):
        products[group] = operator.gram_times(vectors[group])
    return np.asarray(_whitening(products @ vectors.T)[1] @ products)


def _whitening(gram: Array) -> tuple[Array, Array]:
    """Return the eigenvalues that are not negligible, and the W that makes W gram Wᵀ = I."""
    values, vectors = np.linalg.eigh((gram + gram.T).astype(np.float64) / 2)
    kept = np.flatnonzero(values > NEGLIGIBLE * values.max(initial=0))[::-1]
    return values[kept], (vectors[:, kept] / np.sqrt(values[kept])).T.astype(np.float32)
