"""Block Krylov iteration on AᵀA, with Nyström extraction (Tropp and Webber, 2023).

Three or four passes on dense data, which starts from a sample of its rows; more, with narrow
blocks, on sparse data. Memory is a basis of a few times the rank, by n.
"""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import COMPILER_BYTES
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.narrow import InStrips
from bigsvd.blocks.source import Array, grouped_edges
from bigsvd.decompose.basis import Basis
from bigsvd.decompose.iteration import OVERSAMPLING, Convergence, assess, out_of_room, starting_rows
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import LONG_SUM, Estimate, Problem, Spectrum
from bigsvd.decompose.target import Target
from bigsvd.execution import timings
from bigsvd.execution.checkpoint import Checkpoint, checkpointing
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.progress import reporting

SPARSE_WIDTH = 16


def block_width(problem: Problem) -> int:
    """Return how many vectors each pass multiplies."""
    layout = problem.source.layout
    rank = problem.target.expected(min(layout.shape))
    # On dense data a margin of 60% costs less than the pass that it saves.
    margin = int(np.clip(0.6 * rank, OVERSAMPLING, 8 * OVERSAMPLING))
    if problem.compiled:  # Look-ups take that many at once, and a pass by them reads little.
        margin = 6 + -(rank + 6) % SPARSE_WIDTH
    return min(SPARSE_WIDTH if layout.sparse else rank + margin, layout.shape[1])


def estimate(problem: Problem, room: int) -> Estimate:
    layout, size = problem.source.layout, problem.dtype.itemsize
    (m, n), width = layout.shape, block_width(problem)
    rank = problem.target.expected(min(m, n))
    least = 3 * width if problem.target.from_data else rank + 2 * width + OVERSAMPLING
    wanted = n if problem.target.from_data else max(6 * width, 4 * rank + 8 * SPARSE_WIDTH)
    # The basis may take a third of the room, and so may the small eigenproblems.
    fits = min(room // 3 // (n * size), int(np.sqrt(room / 3 / 80)))
    capacity = min(max(min(wanted, fits), least), n)
    basis, vectors = capacity * n * size, width * n
    passes = 14 + 2 * rank // width if layout.sparse else 4
    used = min(capacity, width * passes)
    eigenproblem = 80 * (capacity if problem.target.from_data else used) ** 2
    compiler = COMPILER_BYTES if problem.compiled else 0
    source = problem.source
    shortest = 1 if isinstance(source, InStrips) else 512  # Those are made in the cache.
    compact = layout.sparse or (isinstance(source, InStrips) and source.packed)
    cost = Cost(
        shared=basis + vectors * size + 48 * n + compiler,
        task=vectors * (5 * size if layout.sparse else 24 + size) + 96 * n,
        row=2 * width * size if compact else n * (size + 1),
        strip=None if layout.sparse else max(4 * width, shortest, 2_000_000 // (n * size)),
        copies=1.2 if layout.sparse and not problem.compiled else 0,
        driver=basis + vectors * (16 + 3 * size) + rank * n * size + eigenproblem + compiler,
        passes=passes,
    )
    flop = timings.FLOP_SECONDS * size
    if layout.nnz is None and problem.compiled:
        each = m * (n + 2000) * width * timings.LOOKUP_SECONDS  # Each row's table costs that.
    elif layout.nnz is None:
        each = m * n * (4 * width * flop + size * timings.STRIP_SECONDS)
    else:
        rate = timings.NUMBA_PRODUCT_SECONDS if problem.compiled else timings.SCIPY_PRODUCT_SECONDS
        each = layout.nnz * width * size * rate
    between = 6 * vectors * used * flop + used**3 * timings.EIGH_SECONDS + timings.PASS_SECONDS
    serial = between * passes + (timings.COMPILER_SECONDS if problem.compiled else 0)
    return Estimate(cost, each * passes, serial, capacity)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    """Iterate, and begin again with a wider block while a cluster of values may fill it."""
    operator = Operator(problem, schedule, "krylov")
    guess = problem.start if problem.start is not None else _warm_start(problem, schedule, capacity)
    width = block_width(problem)
    while True:
        spectrum, missed = _iterate(operator, width, capacity, guess)
        k, allowed = spectrum.rank, problem.allowed(spectrum.values)
        wider = min(max(k + OVERSAMPLING, 2 * width), (capacity - k - OVERSAMPLING) // 2)
        if (missed <= allowed).all() or wider <= width or problem.max_passes:
            return replace(spectrum, errors=np.maximum(spectrum.errors, missed))
        width, guess = wider, None


def _iterate(
    operator: Operator, width: int, capacity: int, guess: Array | None
) -> tuple[Spectrum, Array]:
    """Return the spectrum, and how far values that the block was too narrow to find may move it."""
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
        spectrum, finished = assess(operator, found.nystrom, shortfall, rounding)
        if finished or basis.exhausted:
            missed = _missed_in_clusters(np.sqrt(found.nystrom.clip(0)), width)[: spectrum.rank]
            vectors = basis.vectors(found, spectrum.rank + problem.spare)
            spare = np.sqrt(found.nystrom[spectrum.rank : len(vectors)].clip(0))
            spectrum = replace(spectrum, vectors=vectors, spare=spare)
            return spectrum, np.zeros_like(missed) if basis.exhausted else missed
        if basis.full:
            keep = min(len(basis.rows) - 2 * basis.width, basis.done)
            if spectrum.settled and spectrum.rank <= keep:
                keep = min(keep, spectrum.rank + max((keep - spectrum.rank) // 2, OVERSAMPLING))
            elif found.ritz[:keep].sum() > 0.999 * found.nystrom[:keep].sum():
                raise out_of_room(operator, found.nystrom[:keep])  # The values no longer rise.
            basis.restart(found, keep)
            noise[:keep] = np.maximum(noise[:keep], found.noise[:keep])
            convergence.restarted = True
        checkpoint.save({"rows": basis.rows[: basis.size], "coefficients": basis.coefficients})


def _missed_in_clusters(values: Array, width: int) -> Array:
    """Return how far each value may be too low, if a tight cluster has members that were missed.

    A block finds at most ``width`` of a cluster, so one that has that many may have more. A run of
    values is a cluster if the gap below it is over 5 times its own spread.
    """
    first, last, after = values[:-width], values[width - 1 : -1], values[width:]
    full = 5 * (first - last) < last - after
    if width < 2 or not full.any():
        return np.zeros(len(values))
    start = int(full.argmax())
    lowest = last[start]
    # Rounding, or a warm start, lets a few more of the cluster in.
    top = int(np.argmax(5 * (values - lowest) < lowest - after[start]))
    start = top if start - top <= width // 2 else start
    missed: Array = values[start] - np.minimum(values, lowest)
    missed[:start] = 0
    return missed


def _warm_start(problem: Problem, schedule: Schedule, capacity: int) -> Array | None:
    """Return the leading vectors of a sample of rows, which save about a pass and a half."""
    source, width = problem.source, block_width(problem)
    m, n = source.shape
    room = schedule.keep + source.nbytes(slice(0, schedule.strip), source.all_columns)
    fits = room // (n * problem.dtype.itemsize) if not source.layout.resident else m
    rows = int(min(0.1 * m, 100 * width, fits))
    if source.layout.sparse or rows < 8 * width or capacity < 4 * width:
        return None
    sample = problem.sample(schedule, rows)
    if len(sample) < 4 * width:
        return None
    small = replace(problem, source=DenseSource(sample), target=Target(width), max_passes=3)
    edges = grouped_edges(None, len(sample), -(-len(sample) // schedule.threads))
    local = replace(schedule, edges=edges, budget=schedule.budget.local())
    with checkpointing(None), reporting():
        return _iterate(Operator(small, local, "sample"), width, 4 * width, None)[0].vectors
