"""Every verb through every interface, beside scikit-learn and the machine's limit.

python -m benchmarks.verbs
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import zarr
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD

import bigsvd
from benchmarks import limits
from benchmarks.contest import heading, row, timed
from benchmarks.interfaces import WAYS, WORK, Job, every_way, workspace
from benchmarks.workloads import load, matrix, store

X, GAPPY, MODEL = WORK / "x.zarr", WORK / "gappy.zarr", WORK / "model.zarr"
SIZES = [(2000, 30, "f4"), (70_000, 90, "f8"), (1_200_000, 150, "f4")]
RANK = 10
JOBS: dict[str, Job] = {
    "svd": ("svd", X, {"rank": RANK}),
    "pca": ("pca", X, {"rank": RANK}),
    "update": ("update", X, {"model": MODEL}),
    "impute": ("impute", GAPPY, {}),
    **{verb: (verb, X, {"model": MODEL}) for verb in ("transform", "reconstruct", "report")},
}


def sklearn_jobs(head: Any) -> dict[str, Any]:
    """The same jobs, from the store and back to one."""
    pca, incremental = PCA(RANK).fit(head), IncrementalPCA(RANK).fit(head)

    def written(values: Any) -> None:
        zarr.create_array(WORK / "peer.zarr", data=values, compressors=None, overwrite=True)

    return {
        "svd": lambda: TruncatedSVD(RANK, algorithm="arpack").fit(load(X)),
        "pca": lambda: PCA(RANK).fit(load(X)),
        "update": lambda: copy.deepcopy(incremental).partial_fit(load(X)),
        "transform": lambda: written(pca.transform(load(X))),
        "reconstruct": lambda: written(pca.inverse_transform(pca.transform(load(X)))),
    }


def least_seconds(x: Any) -> dict[str, float]:
    """One read for each verb, and two for ``impute``; its products; and writing its result."""
    read, write = limits.reading(X), limits.writing(x.nbytes)
    gram, exact = (limits.multiplying(x.size * x.shape[1], dtype) for dtype in (x.dtype, "f8"))
    scores = limits.multiplying(2 * x.size * RANK, x.dtype)
    return {
        "svd": read + gram,
        "pca": read + gram,
        "update": read + exact,
        "impute": 2 * read + 5 * exact + write,
        "transform": read + scores + write * RANK / x.shape[1],
        "reconstruct": read + 2 * scores + write,
        "report": read + scores,
    }


def run(m: int, n: int, dtype: str) -> None:
    x = matrix(m, n, dtype, 0.8)
    store(X, x, (min(m, 20_000), n))
    gaps = np.random.default_rng(0).random(x.shape, "f4") < 0.05
    store(GAPPY, np.where(gaps, np.nan, x), (min(m, 20_000), n))
    bigsvd.pca(x[:1000], rank=RANK).save(MODEL)
    peers, least = sklearn_jobs(x[:1000]), least_seconds(x)
    for verb, seconds in every_way(JOBS).items():
        peer = f"{timed(peers[verb])[0]:.3f}" if verb in peers else ""
        figures = (*(f"{each:.2f}" for each in seconds), peer, f"{least[verb]:.3f}")
        row([f"{m:,} x {n} {x.dtype}", verb, *figures])


if __name__ == "__main__":
    heading("Seconds for each verb", "Input", "Verb", *WAYS, "scikit-learn", "Limit")
    for size in SIZES:
        with workspace():
            run(*size)
