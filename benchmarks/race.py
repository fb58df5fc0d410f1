"""PCA from a store on disk: bigsvd within 1 GB, against its peers with all the memory they like.

python -m benchmarks.race [WORKLOAD ...] [--repeats N] [--quick]
"""

from __future__ import annotations

import argparse
import os
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks import limits
from benchmarks.contest import BIGSVD, Contender, Lap, heading, race, row
from benchmarks.workloads import WORKLOADS, Workload, load

BUDGET = 10**9
INTELEX_PYTHON = os.environ.get("INTELEX_PYTHON", "")
"""An interpreter that has scikit-learn-intelex, which needs an older scikit-learn."""
SKLEARN, DASK = ("sklearn.decomposition",), ("dask.array",)


def ours(path: Path, rank: int, **options: Any) -> Any:
    import bigsvd

    model = bigsvd.pca(path, rank=rank, memory=BUDGET, **options)
    return model.singular_values, model.diagnostics


def through_dask(path: Path, rank: int, method: str) -> Any:
    return ours(path, rank, method=method)[0]


def limit(workload: Workload, found: Any) -> float:
    """Reading, again for what the budget cannot hold, and BLAS, for the passes that bigsvd took."""
    x = zarr.open(workload.path, mode="r")
    if isinstance(x, zarr.Group):  # 16 vectors at a time, after a pass for the means
        size, flops = 2 * x["X/data"].nbytes, x["X/data"].size * 4 * 16 * (found.passes - 1)
        arithmetic = limits.multiplying(flops, "f4")
    else:
        size = x.nbytes
        arithmetic = limits.fitting(x.shape, x.dtype, workload.rank, found.method, found.passes)
    reads = 1 + (found.passes - 1) * max(1 - BUDGET / size, 0)
    return reads * limits.reading(workload.path) + arithmetic


def in_memory(path: Path, rank: int, solver: str) -> Any:
    from sklearn.decomposition import PCA

    pca = PCA(rank, svd_solver=solver, copy=False, random_state=0)
    return pca.fit(load(path)).singular_values_


def with_faiss(path: Path, rank: int) -> Any:
    """By default, faiss fits on a sample of 1,000 rows for each column."""
    import faiss

    x = load(path)
    pca = faiss.PCAMatrix(x.shape[1], rank)
    pca.train(x)
    sampled = min(pca.max_points_per_d * x.shape[1] / len(x), 1)
    return np.sqrt(faiss.vector_to_array(pca.eigenvalues)[:rank] / sampled)


def with_intelex(path: Path, rank: int) -> Lap:
    command = [INTELEX_PYTHON, Path(__file__).with_name("intelex.py"), path, str(rank)]
    seconds, peak, *values = map(float, subprocess.check_output(command).split())
    return Lap(seconds, peak, np.array(values))


def incremental(path: Path, rank: int) -> Any:
    from sklearn.decomposition import IncrementalPCA

    array, pca = zarr.open_array(path, mode="r"), IncrementalPCA(rank, copy=False)
    for top in range(0, array.shape[0], array.chunks[0]):
        pca.partial_fit(array[top : top + array.chunks[0]])
    return pca.singular_values_


def centred(path: Path) -> Any:
    import dask.array as da

    x = da.from_zarr(path)
    return x - x.mean(axis=0).compute()


def dask_svd(path: Path, rank: int) -> Any:
    import dask.array as da

    return da.linalg.svd(centred(path))[1].compute()[:rank]


def dask_compressed(path: Path, rank: int, out_of_core: bool) -> Any:
    """Without ``compute``, Dask holds every block in memory from one power step to the next."""
    import dask.array as da

    options = {"n_power_iter": 4, "iterator": "QR", "seed": 0, "compute": out_of_core}
    return da.linalg.svd_compressed(centred(path), rank, **options)[1].compute()


def dask_ml(path: Path, rank: int) -> Any:
    import dask.array as da
    from dask_ml.decomposition import PCA

    return np.asarray(PCA(rank, random_state=0).fit(da.from_zarr(path)).singular_values_)


PEERS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "scikit-learn PCA, in memory": (partial(in_memory, solver="auto"), SKLEARN),
    "scikit-learn randomized, in memory": (partial(in_memory, solver="randomized"), SKLEARN),
    "scikit-learn ARPACK, in memory": (partial(in_memory, solver="arpack"), SKLEARN),
    "scikit-learn IncrementalPCA": (incremental, SKLEARN),
    "Dask svd": (dask_svd, DASK),
    "Dask svd_compressed, out of core": (partial(dask_compressed, out_of_core=True), DASK),
    "Dask svd_compressed, in memory": (partial(dask_compressed, out_of_core=False), DASK),
    "dask-ml PCA": (dask_ml, ("dask_ml.decomposition",)),
    "faiss PCAMatrix, in memory": (with_faiss, ("faiss",)),
    "scikit-learn-intelex, in memory": (with_intelex, ()),
}
PCA, RANDOMIZED, ARPACK, INCREMENTAL, SVD, COMPRESSED, HELD, DASK_ML, FAISS, INTELEX = PEERS
# The fastest peer comes first. Against ARPACK, which is exact, bigsvd runs at tol=1e-6.
FIELDS = {
    "tall": [FAISS, INTELEX, PCA, DASK_ML, INCREMENTAL, SVD],
    "square": [RANDOMIZED, ARPACK, DASK_ML, COMPRESSED, HELD],
    "sparse": [ARPACK],
    "wide": [RANDOMIZED],
    "wide-rows": [RANDOMIZED],
    "fashion": [PCA, DASK_ML],
    "etopo": [RANDOMIZED, ARPACK],
}
# On ``sparse``, the long matrices of ``dask_compressed`` alone are over the budget.
DASK_METHODS = {"tall": ["dask_tsqr"], "square": ["dask_compressed"]}


def run(workload: Workload, repeats: int, quick: bool) -> None:
    peers = [x for x in FIELDS[workload.name] if x != INTELEX or INTELEX_PYTHON]
    peers = peers[: (3 if workload.name == "tall" else 1) if quick else None]
    job, truth = (workload.path, workload.rank), workload.truth()
    rival = {peer: "bigsvd, tol=1e-6" if peer == ARPACK else "bigsvd" for peer in peers}
    imports = (*BIGSVD, "numba") if workload.name == "sparse" else BIGSVD  # compiling is timed
    contenders = [
        Contender(name, partial(ours, *job, tol=1e-4 if name == "bigsvd" else 1e-6), imports)
        for name in sorted(set(rival.values()))
    ]
    for method in [] if quick else DASK_METHODS.get(workload.name, []):
        rival[name := f"bigsvd, method={method}"] = min(rival.values())
        contenders.append(Contender(name, partial(through_dask, *job, method), (*imports, *DASK)))
    contenders += [Contender(peer, partial(PEERS[peer][0], *job), PEERS[peer][1]) for peer in peers]
    laps = race(contenders, repeats)
    for name, lap in laps.items():
        if name in rival:
            values, last = lap.answer, ("", f"{lap.seconds / laps[rival[name]].seconds:.1f}")
        else:
            values, last = lap.answer[0], (f"{limit(workload, lap.answer[1]):.2f}", "")
        error = np.abs(values / truth - 1).max()
        row([workload.name, name, f"{lap.seconds:.2f}", f"{lap.peak:.2f}", f"{error:.0e}", *last])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="race only the fastest peers")
    arguments = parser.parse_args()
    columns = ("Workload", "Contender", "Seconds", "Peak GB", "Error", "Limit", "bigsvd's lead")
    heading("PCA from disk", *columns)
    for workload in (WORKLOADS[name] for name in arguments.workloads):
        if workload.needs.exists():
            run(workload, arguments.repeats, arguments.quick)
        else:
            row([workload.name, f"skipped: {workload.needs} is absent", *[""] * 5])


if __name__ == "__main__":
    main()
