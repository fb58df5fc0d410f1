"""Races whitening of float16 Parquet shards, and the scoring of one vector, against scikit-learn.

python -m benchmarks.embeddings [fit] [vector] [wide] [stream] [--share X] [--repeats N]
"""

import argparse
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contest import BIGSVD, Contender, heading, peak_of, race, row
from benchmarks.workloads import FOLDER

ROWS, WIDTH, RANK, SHARDS = 1_000_000, 384, 128, 8
STREAM = f"""
import bigsvd, pathlib, pyarrow.parquet as pq
files = map(pq.ParquetFile, sorted(pathlib.Path(sys.argv[1]).glob("*.parquet")))
batches = (batch for file in files for batch in file.iter_batches(2048))
bigsvd.pca(batches, rank={RANK}, memory="100MB")
"""


def shards(rows: int) -> Path:
    """Return a folder of files as Arrow writes them. Component i has the deviation i^-0.6."""
    if not (folder := FOLDER / f"embeddings-{rows}").exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        random, scatter, total = np.random.default_rng(0), 0, 0
        axes = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0]
        axes = (axes * np.arange(1, WIDTH + 1)[:, None] ** -0.6).astype("f4")
        for number, ids in enumerate(np.array_split(np.arange(rows), SHARDS)):
            x = (random.standard_normal((len(ids), WIDTH), "f4") @ axes + 0.05).astype("f2")
            vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH)
            table = pa.table({"id": ids, "embedding": vectors})
            pq.write_table(table, unfinished / f"{number}.parquet")
            x = x.astype(float)
            scatter, total = scatter + x.T @ x, total + x.sum(axis=0)
        squares = np.linalg.eigvalsh(scatter - np.outer(total, total) / rows)
        np.save(unfinished / "_truth.npy", np.sqrt(squares[::-1][:RANK]))
        unfinished.rename(folder)
    return folder


def with_bigsvd(folder: Path) -> tuple[float, Any]:
    import bigsvd

    started = time.process_time()
    model = bigsvd.pca(folder, rank=RANK, whiten=True, memory="1GB")
    return time.process_time() - started, model.singular_values


def with_sklearn(folder: Path, loader: str) -> tuple[float, Any]:
    from sklearn.decomposition import PCA

    started = time.process_time()
    if loader == "polars":
        import polars as pl

        vectors = pl.read_parquet(folder / "*.parquet", columns=["embedding"])["embedding"]
        x = vectors.cast(pl.Array(pl.Float32, WIDTH)).to_numpy()
    else:
        chunks = pq.read_table(folder, columns=["embedding"])["embedding"].chunks
        x = np.concatenate([x.flatten().to_numpy() for x in chunks], dtype="f4").reshape(-1, WIDTH)
    values = PCA(RANK, whiten=True, copy=False).fit(x).singular_values_
    return time.process_time() - started, values


def fit(rows: int, repeats: int) -> None:
    folder, peer = shards(rows), ("sklearn.decomposition", "pyarrow.dataset", "polars")
    contenders = [
        Contender("bigsvd", partial(with_bigsvd, folder), (*BIGSVD, "pandas")),
        *(
            Contender(f"scikit-learn, loaded by {x}", partial(with_sklearn, folder, x), peer)
            for x in ("Arrow", "polars")
        ),
    ]
    laps, titles = race(contenders, repeats), ("Seconds", "CPU seconds", "Peak GB", "Error", "Lead")
    heading(f"Embeddings: {rows:,} x {WIDTH} float16, rank {RANK}", "Contender", *titles)
    for name, lap in laps.items():
        cpu, values = lap.answer
        error = np.abs(values / np.load(folder / "_truth.npy") - 1).max()
        figures = (lap.seconds, cpu, lap.peak)
        lead = lap.seconds / laps["bigsvd"].seconds
        row([name, *(f"{x:.2f}" for x in figures), f"{error:.0e}", f"{lead:.1f}"])


def stream(rows: int, repeats: int) -> None:
    whole, part = (f"{peak_of(STREAM, shards(x)) * 1000:.0f} MB" for x in (rows, rows // 100))
    print(f"\nA fit of a generator of {rows * WIDTH * 2 / 1e6:.0f} MB, with memory=100MB: {whole}.")
    print(f"The same with 1% of its rows: {part}.")


def vector(rows: int, repeats: int) -> None:
    from sklearn.decomposition import PCA

    import bigsvd.sklearn

    x = np.random.default_rng(0).standard_normal((2000, WIDTH), "f4")
    peer, ours = (kind(RANK, whiten=True).fit(x) for kind in (PCA, bigsvd.sklearn.PCA))
    one, (offset, matrix) = x[:1], ours.model_.projection
    jobs = {
        "scikit-learn": lambda: peer.transform(one),
        "bigsvd.sklearn.PCA": lambda: ours.transform(one),
        "model.transform(x).to_numpy()": lambda: ours.model_.transform(one).to_numpy(),
        "model.projection": lambda: (one - offset) @ matrix,
    }
    laps = [[timeit.timeit(job, number=200) / 200 for job in jobs.values()] for _ in range(15)]
    heading("One vector through transform", "Contender", "Microseconds", "Lead")
    for name, seconds in zip(jobs, best := np.min(laps, axis=0), strict=True):
        row([name, f"{seconds * 1e6:.0f}", f"{best[0] / seconds:.1f}"])


def wide(rows: int, repeats: int) -> None:
    import pandas as pd

    import bigsvd

    path = FOLDER / "wide.parquet"
    x = np.random.default_rng(0).standard_normal((1000, rows // 20), "f4")
    jobs = {
        "bigsvd": lambda: bigsvd.read(x).write(path, overwrite=True, memory="1GB"),
        "pandas": lambda: pd.DataFrame(x).to_parquet(path, use_dictionary=False),
    }
    heading(f"Writing 1,000 x {x.shape[1]:,} float32 as Parquet", "Contender", "CPU seconds")
    for name, job in jobs.items():
        row([name, f"{timeit.timeit(job, timer=time.process_time, number=1):.1f}"])
    path.unlink()


def main() -> None:
    parts = {part.__name__: part for part in (fit, vector, wide, stream)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--share", type=float, default=1, help="of the full size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](int(ROWS * arguments.share), arguments.repeats)


if __name__ == "__main__":
    main()
