"""PCA over many shapes: auto against each method, and against the fastest peer that is as exact.

python -m benchmarks.shapes
"""

from __future__ import annotations

import shutil
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import svds
from sklearn.decomposition import PCA

import bigsvd
from benchmarks import limits
from benchmarks.contest import heading, row, timed
from benchmarks.workloads import FASHION, FOLDER, fashion, load, matrix, store, true_values

TOL = 1e-4
# Rows, columns, dtype, how fast the spectrum falls, rank, and chunks (None: in memory).
CASES = [
    (1000, 50, "f8", 1, 5, None),
    (20_000, 100, "f4", 1, 10, None),
    (2_000_000, 3, "f8", 1, 2, None),
    (300_000, 120, "i2", 0.5, 10, None),
    (350_000, 260, "f8", 0.9, 25, None),
    (9000, 700, "f8", 0.4, 60, None),
    (40_000, 1000, "f4", 2, 10, None),
    (300, 30_000, "f8", 1, 5, None),
    (8000, 2000, "f8", 1, 2, None),
    (6000, 5000, "f4", 1, 2, None),
    (6000, 5000, "f4", 0.1, 20, None),
    (30_000, 5000, "i2", 1.5, 12, None),
    (6000, 3000, "f4", 0.7, 500, None),
    (200_000, 100, "f4", 1, 10, (100, 100)),
    (100_000, 600, "f8", 1, 10, (5000, 100)),
    (14_000, 4500, "f8", 0.7, 30, (1000, 1000)),
]


def peers(given: Any, shape: tuple[int, int], rank: int) -> dict[str, Any]:
    def array() -> Any:
        return given if isinstance(given, np.ndarray) else load(given)

    def sklearn(solver: str) -> Any:
        return PCA(rank, svd_solver=solver, random_state=0).fit(array()).singular_values_

    def propack() -> Any:
        x = array()
        return svds(x - x.mean(axis=0), rank, solver="propack", rng=0)[1][::-1]

    found = {"scikit-learn": partial(sklearn, "auto")}
    if min(shape) > 200:
        found["PROPACK"] = propack
        found["ARPACK" if rank < 100 else "covariance_eigh"] = partial(
            sklearn, "arpack" if rank < 100 else "covariance_eigh"
        )
    return found


def ours(given: Any, rank: int, method: str) -> Any:
    return bigsvd.pca(given, rank=rank, method=method)


def run(x: Any, kind: str, rank: int, chunks: Any = None) -> None:
    given, (m, n), truth = x, x.shape, true_values(x, rank)
    if chunks:
        store(given := FOLDER / "shape.zarr", x, chunks)
    seconds, model = timed(partial(ours, given, rank, "auto"))
    others = {"gram", "krylov"} - {model.diagnostics.method} - ({"gram"} if n > 3000 < m else set())
    best = min([seconds, *(timed(partial(ours, given, rank, method))[0] for method in others)])
    laps = {name: timed(peer) for name, peer in peers(given, (m, n), rank).items()}
    errors = {name: np.abs(values / truth - 1).max() for name, (_, values) in laps.items()}
    name = min(laps, key=lambda name: (errors[name] > TOL, laps[name][0]))
    own = np.abs(model.singular_values / truth - 1).max()
    found = model.diagnostics
    least = limits.fitting((m, n), x.dtype, rank, found.method, found.passes)
    least += limits.reading(given) if chunks else 0
    place = "memory" if chunks is None else f"chunks of {chunks[0]} x {chunks[1]}"
    row(
        [
            f"{m:,} x {n:,} {x.dtype}, {kind}, rank {rank}, {place}",
            f"{seconds * 1e3:.1f} ({found.method}, {own:.0e})",
            f"{least * 1e3:.1f}",
            f"{seconds / best:.1f}",
            f"{laps[name][0] * 1e3:.1f} ({name}, {errors[name]:.0e})",
            f"{laps[name][0] / seconds:.1f}",
        ]
    )
    if chunks:
        shutil.rmtree(given)


def field_peers() -> None:
    import scanpy
    import xarray as xr
    import xeofs

    random = np.random.default_rng(2)
    rates = random.gamma(0.3, 0.1, (30, 5000))[random.integers(30, size=30_000)]
    counts = sparse.csr_matrix(random.poisson(rates * 3).astype("f4"))

    def with_scanpy() -> None:
        cells = scanpy.AnnData(counts.copy())
        scanpy.pp.normalize_total(cells)
        scanpy.pp.log1p(cells)
        scanpy.pp.pca(cells, n_comps=25)

    time = pd.date_range("1950-01-01", periods=840, freq="MS")
    coords = {"time": time, "lat": np.linspace(-89, 89, 180), "lon": np.arange(360.0)}
    grid = xr.DataArray(matrix(840, 180 * 360, "f4", 1).reshape(840, 180, 360), coords)

    def with_xeofs() -> None:
        anomalies = grid.groupby("time.month") - grid.groupby("time.month").mean()
        xeofs.single.EOF(n_modes=10, use_coslat=True).fit(anomalies.drop_vars("month"), "time")

    def with_scores(x: Any, **options: Any) -> None:
        bigsvd.pca(x, **options).transform(x).to_numpy()

    def words(m: int, n: int, each: int) -> tuple[str, Any, Any]:
        columns = ((n + 1) ** random.random(m * each) - 1).astype("i4")  # Zipf
        starts = np.arange(m + 1, dtype="i4") * each
        x = sparse.csr_array((np.ones(m * each, "f4"), columns, starts), (m, n))
        x.sum_duplicates()
        job = f"{m:,} x {n:,} sparse, {each} words a row, against ARPACK"
        return job, partial(with_scores, x, rank=10), partial(PCA(10).fit_transform, x)

    heading("With preparation and scores", "Job", "bigsvd, s", "Peer, s", "bigsvd's lead")
    genes = partial(with_scores, counts, rank=25, normalize="total", log1p=True)
    climate = partial(with_scores, grid, rank=10, anomaly="month", weights="coslat")
    for job, own, peer in (
        ("30,000 x 5,000 sparse counts, against scanpy", genes, with_scanpy),
        ("840 months x 64,800 cells, against xeofs", climate, with_xeofs),
        words(250_000, 1200, 25),
        words(800_000, 40_000, 12),
    ):
        mine, theirs = timed(own, at_least=2)[0], timed(peer, at_least=2)[0]
        row([job, f"{mine:.2f}", f"{theirs:.2f}", f"{theirs / mine:.1f}"])


def main() -> None:
    warnings.simplefilter("ignore")
    FOLDER.mkdir(parents=True, exist_ok=True)
    own = ("bigsvd, ms (method, error)", "Limit, ms", "Over best method")
    heading("PCA over shapes", "Input", *own, "Peer, ms (error)", "Lead")
    for m, n, dtype, decay, rank, chunks in CASES:
        run(matrix(m, n, dtype, decay), f"i^-{decay}", rank, chunks)
    for rank in (50, 100) if FASHION.exists() else ():
        run(fashion(), "Fashion-MNIST", rank)
    field_peers()


if __name__ == "__main__":
    main()
