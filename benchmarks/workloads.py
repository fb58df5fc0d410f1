"""The matrices of the benchmarks, written by plain zarr, and their true singular values."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

FOLDER = Path(os.environ.get("BIGSVD_BENCH", Path(__file__).parent.parent / "results" / "bench"))
FASHION = Path("/usr/share/datasets/fashion-mnist")
ETOPO = Path("/usr/share/ferret-vis/data/etopo5.cdf")


@dataclass(frozen=True)
class Workload:
    name: str
    rank: int
    make: Callable[[Path], None]
    needs: Path = Path()
    """A file that a system package provides."""

    @property
    def path(self) -> Path:
        """The store, which is made on first use."""
        path = FOLDER / f"{self.name}.zarr"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            self.make(unfinished := path.with_suffix(".partial"))
            unfinished.rename(path)
        return path

    def truth(self) -> Any:
        """The singular values of the centred matrix, in float64, by NumPy and ARPACK alone."""
        saved = FOLDER / f"{self.name}.truth.npy"
        if not saved.exists():
            np.save(saved, true_values(load(self.path), self.rank))
        return np.load(saved)


def load(path: Path) -> Any:
    store = zarr.open(path, mode="r")
    if isinstance(store, zarr.Array):
        return store[:]
    parts = (store[f"X/{name}"][:] for name in ("data", "indices", "indptr"))
    return sparse.csr_array(tuple(parts), shape=store["X"].attrs["shape"])


def true_values(x: Any, rank: int) -> Any:
    x = x.astype(np.float64)
    m, n = x.shape
    mean = x.mean(axis=0)
    if not sparse.issparse(x):
        x -= mean
        mean *= 0
        if min(m, n) <= 3000:
            return np.sqrt(np.linalg.eigvalsh(x.T @ x if m > n else x @ x.T)[: -rank - 1 : -1])
    gram = LinearOperator((n, n), lambda v: x.T @ (x @ v) - m * (mean @ v) * mean, dtype=float)
    return np.sqrt(np.sort(eigsh(gram, rank, tol=1e-12, return_eigenvectors=False))[::-1])


def decaying(m: int, n: int, components: int, rows: int) -> Iterator[Any]:
    """Component i has deviation 10·i^-0.6, over noise of 0.1 and column means from 5 to 15."""
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.standard_normal((n, components)))[0].T
    axes = (axes * 10 * np.arange(1, components + 1)[:, None] ** -0.6).astype(np.float32)
    mean = random.uniform(5, 15, n).astype(np.float32)
    for top in range(0, m, rows):
        height = min(rows, m - top)
        block = random.standard_normal((height, components), np.float32) @ axes + mean
        yield block + 0.1 * random.standard_normal((height, n), np.float32)


def matrix(m: int, n: int, dtype: str, decay: float) -> Any:
    """Component i has a deviation of i^-decay, over a little noise and an offset."""
    random, k = np.random.default_rng(1), min(m, n, 600)
    scores = random.standard_normal((m, k), "f4") * np.arange(1, k + 1, dtype="f4") ** -decay
    x = scores @ random.standard_normal((k, n), "f4") + 0.01 * random.standard_normal((m, n), "f4")
    return (100 * x + 300).astype(dtype)


def store(path: Path, x: Any, chunks: tuple[int, int]) -> None:
    zarr.create_array(path, data=x, chunks=chunks, overwrite=True)


def _decaying(m: int, n: int, components: int, rows: int) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        array = zarr.create_array(path, shape=(m, n), chunks=(rows, n), dtype="f4", overwrite=True)
        for i, block in enumerate(decaying(m, n, components, rows)):
            array[i * rows : (i + 1) * rows] = block

    return make


def _documents(path: Path, m: int = 500_000, n: int = 50_000, topics: int = 300) -> None:
    """TF-IDF of documents whose words are Zipf, three in five from the language at large."""
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(0)
    zipf = np.cumsum(1 / np.arange(1, n + 1))
    own = np.array([random.permutation(n) for _ in range(topics)], np.int32)
    spelling, parts = random.permutation(n).astype(np.int32), []
    popularity = 1 / np.arange(1, topics + 1) ** 0.5
    for _ in range(m // 10_000):
        topic = random.choice(topics, (10_000, 1), p=popularity / popularity.sum())
        ranks = np.searchsorted(zipf, random.random((10_000, 132)) * zipf[-1])
        words = np.where(random.random(ranks.shape) < 0.6, spelling[ranks], own[topic, ranks])
        starts = np.arange(10_001, dtype=np.int32) * 132
        counts = sparse.csr_array((np.ones(words.size, "f4"), words.ravel(), starts), (10_000, n))
        counts.sum_duplicates()
        parts.append(counts)
    x = TfidfTransformer().fit_transform(sparse.vstack(parts, "csr")).astype(np.float32)
    root = zarr.open_group(path, mode="w", attributes={"encoding-type": "anndata"})
    group = root.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": x.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(x, name), chunks=(2_000_000,))


def fashion() -> Any:
    files = (FASHION / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    images = [np.frombuffer(gzip.decompress(x.read_bytes()), np.uint8, offset=16) for x in files]
    return np.concatenate(images).reshape(-1, 784).astype(np.float32)


def _etopo() -> Any:
    from scipy.io import netcdf_file

    return netcdf_file(ETOPO, mmap=False).variables["ROSE"][:].astype("<f4")


TALL = Workload("tall", 20, _decaying(1_000_000, 500, 500, 32_768))
WORKLOADS = {
    workload.name: workload
    for workload in (
        TALL,
        Workload("square", 50, _decaying(50_000, 10_000, 600, 1600)),
        Workload("sparse", 50, _documents),
        Workload("wide", 20, lambda path: store(path, load(TALL.path).T, (500, 32_768))),
        Workload("wide-rows", 20, lambda path: store(path, load(TALL.path).T, (1, 1_000_000))),
        Workload("fashion", 50, lambda path: store(path, fashion(), (8192, 784)), FASHION),
        Workload("etopo", 50, lambda path: store(path, _etopo(), (512, 4320)), ETOPO),
    )
}
