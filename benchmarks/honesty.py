"""Holds the reported error against the true one, on seeded spectra that are hard to judge.

python -m benchmarks.honesty [COUNT]
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from scipy import sparse

import bigsvd
from benchmarks.contest import heading, row

KINDS = ("power", "steep", "flat tail", "clusters", "flat", "one block")
METHODS = ("krylov", "sparse krylov", "compressed", "gram")


def matrix(seed: int) -> tuple[Any, int]:
    """A matrix and the rank to ask for. The larger ones get a warm start from a sample."""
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


def trial(seed: int, method: str) -> tuple[float, float, float]:
    """The true error, the reported one, and ``tol``."""
    x, rank = matrix(seed)
    tol = (1e-2, 1e-4, 1e-6)[seed // len(KINDS) % 3]
    exact = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:rank]
    given = sparse.csr_array(x) if "sparse" in method else x
    model = bigsvd.pca(given, rank=rank, tol=tol, method=method.split()[-1])
    # An absolute error of 10 eps times the first value is always allowed.
    missed = np.abs(model.singular_values - exact)
    missed[missed <= 10 * np.finfo(x.dtype).eps * exact[0]] = 0
    return float((missed / exact).max()), model.diagnostics.error, tol


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    heading(f"{count} spectra", "Method", "Worst true / reported", "Worst true / tol", "Refused")
    for method in METHODS:
        results = []
        for seed in range(count):
            try:
                results.append(trial(seed, method))
            except bigsvd.errors.AccuracyError:
                continue
        true, reported, tol = np.array(results).T
        worst = (true / reported.clip(1e-300)).max()
        row([method, f"{worst:.2f}", f"{(true / tol).max():.2f}", count - len(results)])


if __name__ == "__main__":
    main()
