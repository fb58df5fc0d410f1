"""Measures what a truncated state has dropped, and so how far its singular values may be off.

A root R leaves out E = AᵀA - RᵀR = DᵀD. Its *sketch*, shape (2, s, n), holds s random combinations
of the rows of D, and E times s fixed random vectors. Both add up over updates. The first tells how
much of E lies along any direction, and the second bounds E's norm. A sum of each update's worst
case would grow without end, since different updates drop different directions.
"""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.statistics.moments import TINY
from bigsvd.statistics.standardize import unscaled

SPARE, SPARE_CELLS = 16, 2_000_000
"""A first fit keeps this many more components, or twice its rank, if they fit in these cells."""
WIDE = 65_536
"""With more columns, a sketch has half as many rows, to save memory."""


def spare_count(problem: Problem, memory: int) -> int:
    """Return how many components past the target a first fit can keep at next to no cost."""
    room = min(SPARE_CELLS, memory // 1200) // problem.source.shape[1]
    return max(min(max(problem.target.rank or 0, SPARE), room), 0) * problem.updatable


def with_spare(spectrum: Spectrum, root: Array, problem: Problem) -> Spectrum:
    """Make ``root`` the state of a first fit, if it has more rows than the components."""
    if (spare := len(root) - spectrum.rank) < 1:
        return spectrum
    # The last spare ones have not converged, so what they leave may be as large as an earlier one.
    rough = np.sort(np.linalg.norm(root[spectrum.rank :].astype(float), axis=1))[::-1]
    lost = at_most(rough[spare // 3], spectrum.values, spectrum.remainder, problem.eps)
    root = unscaled(root, problem.factors(spectrum.moments), problem.source.layout.dtype)
    root = root.astype(problem.source.layout.dtype, copy=False)
    return replace(spectrum, moments=replace(spectrum.moments, root=root, lost=lost))


def at_most(next_value: float, values: Array, remainder: float, eps: float) -> float:
    """Bound the norm of a first fit's E. The ``remainder`` after ``values`` may be all rounding."""
    return float(min(next_value**2, remainder + 8 * eps * (values @ values))) + TINY


def probe_count(n: int) -> int:
    return 32 if n <= WIDE else 16


def probes(n: int) -> Array:
    """Return the fixed random vectors, shape (s, n)."""
    return np.random.default_rng(n).standard_normal((probe_count(n), n))


def worst_case(norm: float, outside: Array, random: np.random.Generator) -> Array:
    """Return a sketch for any E of this ``norm`` that is 0 on the span of the rows ``outside``."""
    sketch = np.zeros((2, probe_count(n := outside.shape[1]), n))
    rows, basis = random.standard_normal(sketch.shape[1:]), np.linalg.qr(outside.T.astype(float))[0]
    # A worst case needs no margin, so that is taken off here.
    sketch[0] = (rows - rows @ basis @ basis.T) * np.sqrt(norm / _margin(sketch))
    sketch[1, 0] = rows[0] / np.linalg.norm(rows[0]) * norm * np.sqrt(len(rows) / _margin(sketch))
    return sketch


def norm_of(sketch: Array) -> float:
    """Return a bound on E's largest eigenvalue.

    Its many small ones add about the same to every probe, and a large one stands out from that.
    """
    size = float(np.abs(sketch[1]).max()) or 1.0  # keeps fourth powers of the data in range
    squares = np.linalg.eigvalsh((products := sketch[1] / size) @ products.T) / len(products)
    return size * float(np.sqrt(_margin(sketch) * max(squares[-1] - squares.mean(), 0)))


def shortfalls(sketch: Array, root: Array, rank: int) -> Array:
    """Return how much E may add to each of the first ``rank`` squared singular values.

    The rows of ``root`` are orthogonal, and the longest is first. Each figure is for the E that has
    the measured norm and the measured size along a row, and that turns that row the furthest.
    """
    norm, squares = norm_of(sketch), np.einsum("ij,ij->i", root, root)
    seen = sketch[0] @ root.T / np.sqrt(np.where(squares, squares, 1))
    along = _margin(sketch) * np.mean(seen**2, axis=0)
    along[rank:] = along[rank:].clip(max=norm)
    gaps = squares - norm - along
    rises = (np.hypot(gaps, 2 * np.sqrt(along) * np.sqrt(squares)) - gaps) / 2
    rises = np.maximum(np.minimum(rises, norm), along)
    # Near-equal components mix, so one direction of E may take its share from all of them.
    sizes = np.linalg.norm(seen[:, :rank], axis=0)
    shared = seen[:, :rank] * np.sqrt(rises[:rank]) / np.where(sizes, sizes, 1)
    leading = np.linalg.eigvalsh(np.diag(squares[:rank]) + shared.T @ shared)
    highest = np.sort(np.concatenate([leading, (squares + rises)[rank:]]))[::-1]
    return np.asarray((np.maximum(highest, norm) - squares).clip(0, np.maximum(rises, norm))[:rank])


def _margin(sketch: Array) -> float:
    """Return a factor that a mean of s squared normal numbers falls short by once in 1,000."""
    return float(1 + 48 / sketch.shape[1])
