"""Holds the reported error against the true one, on seeded matrices that are hard to judge.

python -m benchmarks.honesty [COUNT [FIRST_SEED]]
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from scipy import sparse

import bigsvd
from benchmarks.contest import heading, row

KINDS = ("power", "steep", "flat tail", "clusters", "flat", "one block")
METHODS = ("krylov", "sparse krylov", "compressed", "gram", "sparse gram", "tsqr")
METHODS += ("dask_tsqr", "dask_compressed")


def hard_spectrum(seed: int) -> tuple[Any, int]:
    """Return a matrix and the rank to ask for. The larger ones get a warm start from a sample."""
    random = np.random.default_rng(seed)
    m, n = random.choice([600, 4000]), random.choice([150, 400])
    rank, index = int(random.choice([1, 3, 10, 25])), np.arange(1, n + 1)
    kind = KINDS[seed % len(KINDS)]
    values = {
        "steep": random.uniform(0.6, 0.9) ** index,
        "flat tail": np.maximum(index**-1.0, (1 - index * 1e-4) / random.integers(2, 30)),
        "clusters": (index // random.integers(2, 25) + 1.0) ** -0.5
        * (1 - index * 10 ** random.uniform(-7, -3)),
        "flat": 1 - index * 10 ** random.uniform(-4, -3),
    }.get(kind, index ** -random.uniform(0.2, 1.5))
    left, right = (np.linalg.qr(random.standard_normal((size, n)))[0] for size in (m, n))
    x = left * values @ right.T
    if kind == "one block":  # a few rows alone hold a direction that just makes the cut
        x -= np.outer(x @ right[:, -1], right[:, -1])
        top = random.integers(m - 4)
        x[top : top + 4] += right[:, -1] * values[rank - 1] * random.uniform(1.001, 1.2) / 2
    return (x + random.choice([0, 0.1])).astype(random.choice(["f4", "f8"])), rank


def exact_ties(seed: int) -> tuple[Any, int]:
    """Return a matrix with runs of equal singular values, and a rank near the end of one.

    Most runs are longer than the 16 vectors of a sparse Krylov block.
    """
    random = np.random.default_rng(seed)
    n = int(random.choice([300, 700]))
    index = np.arange(1, n + 1)
    values = (index ** -random.uniform(0.2, 1), np.linspace(1, 0, n), 0.97**index)[seed % 3]
    stop = 0
    for _ in range(random.integers(1, 3)):
        start = stop + random.choice([0, 1, 5, 20])
        stop = start + random.choice([2, 15, 16, 17, 20, 33, 60])
        values[start:stop] = values[start]
        values[stop:] *= values[start] / values[stop] * random.choice([0.5, 0.9, 0.98, 0.999])
    rank = int(random.choice([(start + stop) // 2, stop - 1, stop, stop + 1, stop + 5]))
    if random.random() < 0.5:  # Each row has its negative, so that the columns' means are zero.
        half = np.diag(values)[:, random.permutation(n)]
    else:
        half = values[:, None] * np.linalg.qr(random.standard_normal((n, n)))[0]
    return np.vstack([half, -half]).astype(random.choice(["f4", "f8"])), rank


def wild_cells(seed: int) -> tuple[Any, int]:
    """Return a matrix whose sums round badly, from outliers or one-hot columns, and a rank."""
    random = np.random.default_rng(seed)
    m, n = random.choice([4000, 8192, 12000]), random.choice([120, 200])
    x = random.standard_normal((m, n)) * np.arange(1, n + 1) ** -random.uniform(0, 1)
    if seed % 5 == 0:
        x = np.eye(n)[random.zipf(random.uniform(1.1, 2), m) % n] * random.choice([1, 0.1])
    count, size = int(random.choice([1, 2, 5])), 10 ** random.uniform(1.5, 6)
    for wild in random.integers(random.choice([8, m]), size=count * (seed % 5 > 0)):
        columns = random.permutation(n)[: random.choice([1, 3, n // 2, n])]
        x[wild, columns] = size * random.choice([1, random.uniform(0.5, 2)])
    x += random.choice([0, 0, 10])
    return x.astype(random.choice(["f4", "f4", "f8"])), int(random.choice([1, count, 10]))


def beyond_the_bound(seed: int) -> tuple[Any, int]:
    """Return float32 rows that round alike, and a rank at which ``gram`` measures the rounding."""
    random = np.random.default_rng(seed)
    m, n = 30_000, int(random.choice([100, 160]))
    axes = np.linalg.qr(random.standard_normal((n, n)))[0]
    x = random.standard_normal((m, n)) * np.arange(1, n + 1) ** -random.uniform(0.8, 1.1) @ axes
    kinds = (x, np.round(x * 40), x.clip(0), np.tile(x[:1500], (20, 1)), x[x[:, 0].argsort()])
    return (kinds[seed % 5] + random.choice([0, 30])).astype("f4"), int(random.choice([20, 30]))


FAMILIES = {
    "spectra": hard_spectrum,
    "ties": exact_ties,
    "outliers": wild_cells,
    "measured": beyond_the_bound,
}


def trial(seed: int, method: str, family: str = "spectra") -> tuple[float, float, float]:
    """Return the true error, the reported one, and the error that ``tol`` allows."""
    x, rank = FAMILIES[family](seed)
    tol = (1e-2, 1e-4, 1e-6)[seed // len(KINDS) % 3]
    exact = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:rank]
    given = sparse.csr_array(x) if "sparse" in method else x
    model = bigsvd.pca(given, rank=rank, tol=tol, method=method.split()[-1])
    # The reference has rounding of its own, and values under the floor are returned as zero.
    floor = 10 * np.finfo(x.dtype).eps * exact[0]
    missed = np.abs(model.singular_values - exact) - 10 * np.finfo(float).eps * exact[0]
    errors = missed.clip(0) / exact * (exact > floor)
    worst = int(errors.argmax())
    return float(errors[worst]), model.diagnostics.error, max(tol, floor / exact[worst])


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    titles = ("Method", "Worst true / reported", "Worst true / tol", "Refused")
    for family in FAMILIES:
        heading(f"{family}, {count} seeds", *titles)
        for method in METHODS:
            results = []
            for seed in range(first, first + count):
                try:
                    results.append(trial(seed, method, family))
                except bigsvd.errors.AccuracyError:
                    continue
            true, reported, tol = np.array(results).T
            worst = (true / reported.clip(1e-300)).max()
            row([method, f"{worst:.2f}", f"{(true / tol).max():.2f}", count - len(results)])


if __name__ == "__main__":
    main()
