"""What ``benchmarks.hosts`` does on the client's host: a line of JSON in, and a line out."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

import bigsvd
from benchmarks.workloads import decaying
from bigsvd.execution.context import connected
from bigsvd.paths import DataPath
from bigsvd.workflow.spec.settings import load_config

BUCKET = "s3://data"
SENSORS, ROWS_A_DAY, COLUMNS, RANK = 24, 28_800, 256, 10
store = fsspec.filesystem("s3", use_listings_cache=False)
connection, models = ExitStack(), {}
PARQUET = {"filesystem": store, "use_dictionary": False}


def make_bucket():
    store.makedirs(BUCKET, exist_ok=True)
    store.pipe_file(f"{BUCKET}/ready", bytes(1_000_000))


def connect(config):
    """Compute on the cluster from now on, or on threads if there is no ``config``."""
    connection.close()
    if config:
        connection.enter_context(connected(load_config(config)))


def left_in_scratch():
    found = store.find(f"{BUCKET}/scratch", detail=True)
    return [name for name, info in found.items() if info["size"]]


def _day(number):
    mixing = np.random.default_rng(0).normal(size=(4, SENSORS))
    random = np.random.default_rng(number + 1)
    cells = random.normal(size=(ROWS_A_DAY, 4)) @ mixing
    cells = (cells + 0.1 * random.normal(size=cells.shape)).round(3)
    cells[random.random(cells.shape) < 0.05] = np.nan
    return pd.DataFrame(cells).add_prefix("sensor")


def deliver(days):
    """Leave these many days of sensors' readings on this host's disk, as CSV with gaps."""
    Path("incoming").mkdir(exist_ok=True)
    for number in range(31):
        path = Path(f"incoming/2027-01-{number + 1:02}.csv")
        if number >= days:
            path.unlink(missing_ok=True)
        elif not path.exists():
            _day(number).to_csv(path, index=False)


def compare(output, reference, days):
    """Check that no row or observed cell is lost, and return the largest relative difference."""

    def results(folder):
        kept = (bigsvd.read(f"{folder}/{name}").to_numpy() for name in ("filled", "scores"))
        return *kept, bigsvd.load(f"{folder}/latest/model.zarr").singular_values

    given, found = np.vstack([_day(number) for number in range(days)]), results(output)
    assert np.array_equal(np.where(np.isnan(given), np.nan, found[0]), given, equal_nan=True)
    assert np.isfinite(found[0]).all()
    assert len(found[1]) == len(given)
    pairs = zip(found, results(reference), strict=True)
    return max(float(abs(a - b).max() / abs(b).max()) for a, b in pairs)


def upload(name, rows):
    """Store a float32 matrix under ``name``, by its format's own library, and return its bytes."""
    cells, url = np.vstack(list(decaying(rows, COLUMNS, 50, 8192))), f"{BUCKET}/{name}"
    table = pd.DataFrame(cells).add_prefix("x")
    if name == "gaps.zarr":
        cells[np.random.default_rng(0).random(cells.shape) < 0.05] = np.nan
    if name == "clicks.zarr":  # about 20 for each user, among 256 items
        clicked = cells > cells.mean(axis=0) + 1.4 * cells.std(axis=0)
        bigsvd.convert(sparse.csr_array(clicked, dtype="f4"), url)
    elif name.endswith(".zarr"):
        chunks = (rows, 4) if name == "columns.zarr" else (8192, COLUMNS)
        zarr.create_array(url, data=cells, chunks=chunks, overwrite=True)
    elif name.endswith(".parquet"):
        table.to_parquet(url, row_group_size=8192, **PARQUET)
    elif name.endswith(".csv"):
        import pyarrow
        from pyarrow import csv

        with store.open(url, "wb") as file:
            csv.write_csv(pyarrow.table(table), file)
    else:
        for top in range(0, rows, 8192):
            table[top : top + 8192].to_parquet(f"{url}/{top}.parquet", **PARQUET)
    return store.du(url)


def read(name, delay):
    """Return the seconds to open a matrix, and then to make one pass over it.

    TCP goes on sending as for the round trip that a connection first saw. So each ``delay`` gets
    connections of its own, through an option that has no other effect without a listing cache.
    """
    started, own = time.perf_counter(), {"listings_expiry_time": delay}
    matrix = bigsvd.read(f"{BUCKET}/{name}", memory="1GB", scratch="scratch", storage_options=own)
    opened = time.perf_counter()
    bigsvd.pca(matrix, rank=RANK, method="gram", memory="1GB")
    return opened - started, time.perf_counter() - opened


def call(title):
    VERBS[title]()


def _staged():
    matrix = bigsvd.read(f"{BUCKET}/columns.zarr")
    model = bigsvd.pca(matrix, rank=RANK, method="gram", memory="100MB")
    assert model.diagnostics.passes == 2
    np.testing.assert_allclose(model.singular_values, models["pca"].singular_values, rtol=1e-4)


def _batches():
    cells = bigsvd.read(X).data.source.shape
    model = bigsvd.pca(decaying(*cells, 50, 8192), rank=RANK, memory="400MB")
    np.testing.assert_allclose(model.singular_values, models["pca"].singular_values, rtol=1e-4)


X, GAPS, CLICKS, OUT = (f"{BUCKET}/{name}.zarr" for name in ("x", "gaps", "clicks", "out"))
VERBS = {
    "info": lambda: bigsvd.info(X),
    "pca, by gram": lambda: models.update(pca=bigsvd.pca(X, rank=RANK, method="gram")),
    "svd, by krylov": lambda: bigsvd.svd(X, rank=RANK, method="krylov"),
    "pca, by dask_tsqr": lambda: bigsvd.pca(X, rank=RANK, method="dask_tsqr"),
    "pca, by dask_compressed": lambda: bigsvd.pca(X, rank=RANK, method="dask_compressed"),
    "pca, staged": _staged,
    "pca, of batches": _batches,
    "update": lambda: bigsvd.update(X, models["pca"]),
    "transform": lambda: models["pca"].transform(X).write(OUT),
    "transform, to_numpy": lambda: models["pca"].transform(X).to_numpy(),
    "reconstruct": lambda: models["pca"].reconstruct(X).write(OUT),
    "compress": lambda: bigsvd.compress(X, rank=RANK).save(OUT),
    "convert": lambda: bigsvd.convert(X, OUT),
    "generate": lambda: bigsvd.generate(*bigsvd.read(X).shape).write(OUT),
    "impute, by svd": lambda: bigsvd.impute(GAPS, method="svd", rank=RANK).filled.write(OUT),
    "report": lambda: bigsvd.report(models["pca"], X),
    "recommend": lambda: bigsvd.recommend(CLICKS, absent="missing").write(OUT),
    "similar": lambda: bigsvd.similar(CLICKS, absent="missing").write(OUT),
}


def clear():
    DataPath.at(OUT).remove()


if __name__ == "__main__":
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
