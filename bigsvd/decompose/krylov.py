"""Block Krylov iteration on AᵀA, with Nyström extraction (Tropp and Webber, 2023).

Three or four passes on dense data, which starts from a sample of its rows; more, with narrow
blocks, on sparse data. Memory is a basis of a few times the rank, by n.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, grouped_edges
from bigsvd.decompose.basis import Basis, Extraction
from bigsvd.decompose.direct import LONG_SUM
from bigsvd.decompose.iteration import Convergence, Verdict, judge, out_of_room, starting_rows
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Estimate, Problem, Spectrum, flop_seconds
from bigsvd.decompose.target import Target
from bigsvd.execution.checkpoint import Checkpoint, checkpointing
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sampling import sample_rows
from bigsvd.statistics.gaps import finite_rows

SPARSE_WIDTH = 16
OVERSAMPLING = 14
GUESSED_RANK = 50
SAMPLE_SHARE = 0.1
COMPILER_BYTES, COMPILER_SECONDS = 115_000_000, 0.4
"""What loading Numba and compiling the sparse product cost each process."""


def block_width(problem: Problem) -> int:
    layout = problem.source.layout
    rank = problem.target.expected(min(layout.shape), GUESSED_RANK)
    # On dense data a margin of 60% costs less than the pass that it saves.
    margin = int(np.clip(0.6 * rank, OVERSAMPLING, 8 * OVERSAMPLING))
    return min(SPARSE_WIDTH if layout.sparse else rank + margin, layout.shape[1])


def estimate(problem: Problem, room: int) -> Estimate:
    layout, size = problem.source.layout, problem.dtype.itemsize
    (m, n), width = layout.shape, block_width(problem)
    rank = problem.target.expected(min(m, n), GUESSED_RANK)
    least = 3 * width if problem.target.from_data else rank + 2 * width + OVERSAMPLING
    wanted = n if problem.target.from_data else max(6 * width, 4 * rank + 8 * SPARSE_WIDTH)
    # The basis may take a third of the room, and so may the small eigenproblems.
    fits = min(room // 3 // (n * size), int(np.sqrt(room / 3 / 80)))
    capacity = min(max(min(wanted, fits), least), n)
    basis, vectors = capacity * n * size, width * n
    passes = 14 + 2 * rank // width if layout.sparse else 4
    used = min(capacity, width * passes) if not problem.target.from_data else capacity
    compiler = COMPILER_BYTES * problem.compiled
    cost = Cost(
        shared=basis + vectors * size + 48 * n + compiler,
        task=vectors * (5 * size if layout.sparse else 24 + size) + 96 * n,
        row=2 * width * size if layout.sparse else n * (size + 1),
        strip=None if layout.sparse else max(4 * width, 512, 2_000_000 // (n * size)),
        copies=1.2 * layout.sparse,
        driver=basis + vectors * (16 + 3 * size) + rank * n * size + 80 * used**2 + compiler,
        passes=passes,
    )
    if layout.nnz is None:
        each = m * n * (4 * width * flop_seconds(problem.dtype) + 1e-10 * size)
    else:
        each = layout.nnz * width * size * (4.5e-11 if problem.compiled else 1.1e-10)
    used = min(capacity, width * passes)
    driving = 6 * vectors * used * flop_seconds(problem.dtype) + 1e-10 * used**3 + 2e-3
    serial = driving * passes + COMPILER_SECONDS * problem.compiled
    return Estimate(cost, each * passes, serial, capacity)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    operator = Operator(problem, schedule, "krylov")
    guess = problem.start if problem.start is not None else _warm_start(problem, schedule, capacity)
    width = block_width(problem)
    while True:
        spectrum, doubt = _iterate(operator, width, capacity, guess)
        k, allowed = len(spectrum.values), problem.allowed(spectrum.values)
        wider = min(max(k + OVERSAMPLING, 2 * width), (capacity - k - OVERSAMPLING) // 2)
        if (doubt <= allowed).all() or wider <= width or problem.max_passes:
            return replace(spectrum, errors=np.maximum(spectrum.errors, doubt))
        width, guess = wider, None


def _iterate(
    operator: Operator, width: int, capacity: int, guess: Array | None
) -> tuple[Spectrum, Array]:
    """The spectrum, and how far values that the block was too narrow to find could move it."""
    problem = operator.problem
    random = np.random.default_rng(problem.seed)
    basis = Basis(starting_rows(problem, width, random, guess), capacity, random)
    checkpoint = Checkpoint(f"krylov-{problem.dtype}-{width}-{problem.source.shape[1]}")
    if (saved := checkpoint.load()) and len(saved["rows"]) + width <= capacity:
        basis.restore(saved["rows"], saved["coefficients"])
    convergence, noise = Convergence(), np.zeros(capacity)
    while True:
        basis.absorb(operator.gram_times(basis.pending))
        found = basis.extract()
        shortfall = convergence.errors(found.nystrom, found.ritz, found.noise)
        if basis.exhausted:
            shortfall[:] = 0
        # The measured noise misses rounding that takes the same share from every product.
        rounding = np.maximum(noise[: basis.done], found.noise)
        rounding += LONG_SUM * float(np.finfo(problem.dtype).eps) * found.nystrom.clip(0)
        verdict = judge(operator, found.nystrom, shortfall, rounding)
        if verdict.finished or basis.exhausted:
            doubt = _crowding(np.sqrt(verdict.squares), width)[: verdict.rank]
            spectrum = verdict.spectrum(operator, basis.vectors(found, verdict.rank))
            return spectrum, doubt * (not basis.exhausted)
        if basis.full:
            keep = _restart(operator, basis, found, verdict)
            noise[:keep] = np.maximum(noise[:keep], found.noise[:keep])
            convergence.restarted = True
        checkpoint.save({"rows": basis.rows[: basis.size], "coefficients": basis.coefficients})


def _restart(operator: Operator, basis: Basis, found: Extraction, verdict: Verdict) -> int:
    most = min(len(basis.rows) - 2 * basis.width, basis.done)
    if verdict.choice is None or verdict.rank > most:
        # More passes would only raise the values; see whether they have stopped rising.
        if found.ritz[:most].sum() > 0.999 * found.nystrom[:most].sum():
            raise out_of_room(operator, found.nystrom[:most])
        keep = most
    else:
        keep = min(most, verdict.rank + max((most - verdict.rank) // 2, OVERSAMPLING))
    basis.restart(found, keep)
    return keep


def _crowding(values: Array, width: int) -> Array:
    """A block finds at most ``width`` of a tight cluster of values, so a full one may hold more."""
    first, last, after = values[:-width], values[width - 1 : -1], values[width:]
    full = 5 * (first - last) < last - after
    if width < 2 or not full.any():
        return np.zeros(len(values))
    start = int(full.argmax())
    lowest = last[start]
    # Rounding, or a warm start, lets a few more of the cluster in.
    top = int(np.argmax(5 * (values - lowest) < lowest - after[start]))
    start = top if start - top <= width // 2 else start
    doubt: Array = values[start] - np.minimum(values, lowest)
    doubt[:start] = 0
    return doubt


def _warm_start(problem: Problem, schedule: Schedule, capacity: int) -> Array | None:
    """Leading vectors of a sample of rows, which save about a pass and a half."""
    source, width = problem.source, block_width(problem)
    m, n = source.shape
    room = schedule.keep + source.nbytes(slice(0, schedule.strip), source.all_columns)
    fits = room // (n * problem.dtype.itemsize) if not source.layout.resident else m
    rows = int(min(m * SAMPLE_SHARE, 100 * width, fits))
    if source.layout.sparse or rows < 8 * width or capacity < 4 * width:
        return None
    sample = finite_rows(dense(sample_rows(source, schedule, rows, problem.seed)[0]))
    if len(sample) < 4 * width:
        return None
    small = replace(problem, source=DenseSource(sample), target=Target(width), max_passes=3)
    edges = grouped_edges(None, len(sample), -(-len(sample) // schedule.threads))
    with checkpointing(None), reporting():
        operator = Operator(
            small, replace(schedule, edges=edges, budget=schedule.budget.local()), "sample"
        )
        return _iterate(operator, width, 4 * width, None)[0].vectors
