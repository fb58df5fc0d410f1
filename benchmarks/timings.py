"""Measures the unit of work behind each constant in ``bigsvd.execution.timings``, on one core.

python -m benchmarks.timings
"""

import tempfile
import time

import numpy as np
import zarr
from scipy import sparse
from threadpoolctl import threadpool_limits

import bigsvd
from benchmarks.contest import heading, row, timed
from bigsvd.blocks.arithmetic import times
from bigsvd.blocks.packed import Packed, pack
from bigsvd.decompose.gram import eigenpairs
from bigsvd.execution import timings
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import Orientation


def jobs(folder):
    """Yield each constant's name, the job that it prices, and that job's units of work."""
    random = np.random.default_rng(0)
    m, n, k = 20_000, 500, 32
    x = random.standard_normal((m, n)) / np.arange(1, n + 1)
    thin, strips = x[:, :k].copy(), np.split(x, 100)
    zarr.create_array(f"{folder}/x.zarr", data=x, chunks=(2000, n))
    source = bigsvd.read(f"{folder}/x.zarr").data.source
    yield "READ", lambda: source.read(slice(0, 2000), slice(0, n)), x.nbytes / 10
    yield "STAGE", lambda: [s.T.copy().tofile(f"{folder}/copy") for s in np.split(x, 10)], x.nbytes
    staged = Orientation(bigsvd.read(np.ones((20, 5000))).data.source, staged=True)
    copy = staged.stage(Budget(10**9, 1))
    yield "PIECE", lambda: copy.read(slice(0, 10), slice(0, 5000)), 5000
    yield "FLOP", lambda: x.T @ x, m * n * n * 8
    yield "CENTRE", lambda: [len(s - s.mean(0)) for s in strips], x.nbytes
    yield "STRIP", lambda: [s @ x[0] for s in strips], x.nbytes
    total, part = np.zeros((n, n)), np.ones((n, n))
    yield "MERGE", lambda: np.add(total, part, out=total), 2 * total.nbytes
    yield "PASS", lambda: bigsvd.info(x[:4, :4]), 1

    lean, full = (sparse.random_array((m, 2000), density=d, rng=0).tocsr() for d in (5e-4, 0.02))
    vectors = random.standard_normal((2000, 16))
    yield "SPARSE_ENTRY", lambda: lean.T @ lean, lean.nnz
    yield "SPARSE_PAIR", lambda: full.T @ full, full.nnz**2 / m
    yield "SCIPY_PRODUCT", lambda: full.T @ (full @ vectors), full.nnz * 16 * 8
    yield "SPARSE_PROJECTION", lambda: full.T @ (full @ vectors), full.nnz * 16
    start = time.perf_counter()
    from bigsvd.blocks.compiled import gram_of, sparse_times

    sparse_times(full, vectors)
    yield "COMPILER", time.perf_counter() - start, 1
    gram_of(dense_rows := sparse.random_array((m // 10, 2000), density=0.1, rng=0).tocsr())
    yield "NUMBA_PAIR", lambda: gram_of(dense_rows), dense_rows.nnz**2 / (m // 10)
    yield "NUMBA_PRODUCT", lambda: sparse_times(full.T, sparse_times(full, vectors)), full.nnz * 128
    calls = Packed(
        pack(random.choice(4, (4096, 4096), p=[0.1, 0.01, 0.39, 0.5])),
        4096,
        np.ones((4096, 4), "f4"),
    )
    right = np.ones((4096, 16), "f4")
    yield "LOOKUP", lambda: times(calls.T, times(calls, right)), 4096**2 * 16

    wide = random.standard_normal((3000, 1500)) / np.arange(1, 1501)
    scatter = wide.T @ wide
    yield "EIGH", lambda: eigenpairs(scatter, None), 1500**3
    yield "LEADING_EIGH", lambda: eigenpairs(scatter, 20), 1500**3
    yield "QR", lambda: np.linalg.qr(x, "r"), m * n * n
    yield "QR_CELL", lambda: np.linalg.qr(thin - thin.mean(0), "r"), m * k
    yield "SVD", lambda: np.linalg.svd(x[:n]), n**3
    yield "THIN_QR", lambda: np.linalg.qr(thin), m * k * k
    yield "THIN_SVD", lambda: np.linalg.svd(thin, full_matrices=False), m * k * k


def spinning():
    """Return the processor time that each of BLAS's other threads uses after a product."""
    x = np.ones((1000, 1000))
    with threadpool_limits(2):
        x @ x
        start = time.process_time()
        time.sleep(1)
        return time.process_time() - start


def main():
    heading("Timing constants", "Constant", "In use", "Measured")
    row(["BLAS_SPIN", timings.BLAS_SPIN_SECONDS, f"{spinning():.2g}"])
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name, job, units in jobs(folder):
            seconds = timed(job, 3)[0] if callable(job) else job
            row([name, f"{getattr(timings, name + '_SECONDS'):.2g}", f"{seconds / units:.2g}"])


if __name__ == "__main__":
    main()
