"""Every verb through every interface, every format, and growth with the rows.

python -m benchmarks.verbs [interfaces] [formats] [growth] [csv] [huge]

`huge` is not run by default: it needs 40 GB of disk.
"""

from __future__ import annotations

import copy
import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

import bigsvd
from benchmarks.contest import Contender, Lap, heading, median, peak_gb, race, row, timed
from benchmarks.shapes import matrix
from benchmarks.workloads import FOLDER, load, store

WORK = FOLDER / "verbs"
X, GAPPY, MODEL = WORK / "x.zarr", WORK / "gappy.zarr", WORK / "model.zarr"
SIZES = {"small": (2000, 30), "large": (600_000, 150)}
JOBS: dict[str, dict[str, Any]] = {
    "svd": {"input": X, "rank": 10},
    "pca": {"input": X, "rank": 10},
    "update": {"input": X, "model": MODEL},
    "impute": {"input": GAPPY},
    "transform": {"input": X, "model": MODEL},
    "reconstruct": {"input": X, "model": MODEL},
    "report": {"input": X, "model": MODEL},
}


MEASURED = """
import atexit, pathlib, sys
from bigsvd.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def command(*words: Any) -> None:
    subprocess.run(
        [sys.executable, "-m", "bigsvd", *map(str, words)], check=True, capture_output=True
    )


def output(verb: str) -> Path:
    return WORK / f"{verb}.{'html' if verb == 'report' else 'zarr'}"


def from_python(verb: str) -> None:
    result = getattr(bigsvd, verb)(**JOBS[verb], memory="1GB")
    result = getattr(result, "filled", result)
    (getattr(result, "save", None) or result.write)(output(verb))


def from_command_line(verb: str) -> None:
    flags = [x for key, value in JOBS[verb].items() for x in (f"--{key}", value)]
    command(verb, *flags[1:], "-o", output(verb), "--memory", "1GB")


def from_pipeline(verb: str) -> None:
    stage = {"use": verb, "memory": "1GB", **JOBS[verb]}
    pipeline = {"name": verb, "output": "published", "stages": {"result": stage}}
    (WORK / "pipeline.yaml").write_text(json.dumps(pipeline, default=str))
    command("run", WORK / "pipeline.yaml")
    shutil.rmtree(WORK / "published")


def sklearn_jobs() -> dict[str, Any]:
    """The same jobs, from the store and back to one."""
    from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD

    head = load(X)[:1000]
    pca, incremental = PCA(10).fit(head), IncrementalPCA(10).fit(head)

    def written(values: Any) -> None:
        zarr.create_array(WORK / "peer.zarr", data=values, compressors=None, overwrite=True)

    return {
        "svd": lambda: TruncatedSVD(10, algorithm="arpack").fit(load(X)),
        "pca": lambda: PCA(10).fit(load(X)),
        "update": lambda: copy.deepcopy(incremental).partial_fit(load(X)),
        "transform": lambda: written(pca.transform(load(X))),
        "reconstruct": lambda: written(pca.inverse_transform(pca.transform(load(X)))),
    }


def interfaces() -> None:
    from distributed import Client, LocalCluster

    columns = ("Python", "Command line", "Pipeline", "Two workers", "scikit-learn")
    heading("Seconds for each verb, from a store to a stored result", "Input", "Verb", *columns)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    for m, n in SIZES.values():
        x = matrix(m, n, "f4", 0.8)
        store(X, x, (20_000, n))
        store(
            GAPPY, np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x), (20_000, n)
        )
        bigsvd.pca(x[:1000], rank=10).save(MODEL)
        ways, peers = (from_python, from_command_line, from_pipeline), sklearn_jobs()
        times = {verb: [timed(partial(way, verb), 2)[0] for way in ways] for verb in JOBS}
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
            Client(cluster),
        ):
            from_python("pca")
            for verb in JOBS:
                times[verb].append(timed(partial(from_python, verb), 2)[0])
        for verb, seconds in times.items():
            peer = f"{timed(peers[verb], 2)[0]:.3f}" if verb in peers else ""
            row([f"{m:,} x {n}", verb, *(f"{x:.2f}" for x in seconds), peer])


def formats() -> None:
    import anndata
    import h5py
    import xarray as xr
    from PIL import Image
    from scipy import io, sparse

    x = matrix(200_000, 60, "f4", 1)
    thin = sparse.random_array((100_000, 5000), density=0.01, format="csr", dtype="f4", rng=0)
    frame = pd.DataFrame(x).add_prefix("c")

    def write_hdf5(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["x"] = x

    kinds: dict[str, tuple[Any, Any]] = {
        "zarr": (lambda path: store(path, x, (20_000, 60)), load),
        "npy": (lambda path: np.save(path, x), np.load),
        "parquet": (frame.to_parquet, pd.read_parquet),
        "csv": (partial(frame.to_csv, index=False, float_format="%.6g"), pd.read_csv),
        "nc": (xr.DataArray(x, name="x").to_netcdf, xr.load_dataarray),
        "h5": (write_hdf5, lambda path: h5py.File(path)["x"][:]),
        "png": (
            Image.fromarray(x.reshape(3000, -1).astype("u1")).save,
            lambda p: np.array(Image.open(p)),
        ),
        "npz": (lambda path: sparse.save_npz(path, thin), sparse.load_npz),
        "mtx": (
            lambda path: io.mmwrite(path, thin),
            lambda path: io.mmread(path, spmatrix=False).tocsr(),
        ),
        "h5ad": (anndata.AnnData(thin).write_h5ad, anndata.read_h5ad),
    }

    def read(path: Path) -> Any:
        opened = bigsvd.read(path, memory="1GB")
        return opened.to_scipy() if path.suffix in (".npz", ".mtx", ".h5ad") else opened.to_numpy()

    title = "Seconds to load 12 million cells, or 5 million entries"
    heading(title, "Format", "bigsvd", "Its own library", "Convert to zarr")
    for ending, (write, peer) in kinds.items():
        write(path := WORK / f"input.{ending}")
        convert = partial(bigsvd.convert, output=WORK / "converted.zarr", memory="1GB")
        row([ending, *(f"{timed(partial(job, path), 2)[0]:.2f}" for job in (read, peer, convert))])


def whole_command(*words: Any) -> Lap:
    """A command's time, start-up included, its peak memory, and its JSON."""
    arguments = [sys.executable, "-c", MEASURED, *map(str, words), "--json"]
    started = time.perf_counter()
    done = subprocess.run(arguments, check=True, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    return Lap(seconds, peak_gb(done.stderr), json.loads(done.stdout))


def sized(verb: str, rows: int, columns: int, memory: str, repeats: int) -> None:
    gaps = 0.1 * (verb == "impute")
    generated = bigsvd.generate(rows=rows, columns=columns, rank=20, gaps=gaps)
    generated.write(X)
    flags = ("--rank", 20) if verb == "pca" else ()
    words = (verb, X, *flags, "-o", output(verb), "--memory", memory)
    lap, size = median([whole_command(*words) for _ in range(repeats)]), rows * columns * 4 / 1e9
    error = lap.answer["diagnostics"]["error"]
    if verb == "pca":
        known = np.array(generated.attrs["singular_values"])
        error = np.abs(lap.answer["singular_values"] / known - 1).max()
    figures = (size, lap.seconds, lap.seconds / size, lap.peak)
    row([verb, f"{rows:,} x {columns}", memory, *(f"{x:.2f}" for x in figures), f"{error:.0e}"])
    if size > 20:
        seconds, _ = timed(lambda: [np.fromfile(x, "u1").size for x in X.glob("data/c/*/*")])
        row(
            [
                "reading its files",
                "",
                "",
                f"{size:.2f}",
                f"{seconds:.2f}",
                f"{seconds / size:.2f}",
                "",
                "",
            ]
        )
    for path in (X, output(verb)):
        shutil.rmtree(path)


SIZED = ("Verb", "Shape", "Budget", "GB", "Seconds", "Per GB", "Peak GB", "Error")


def growth() -> None:
    heading("Ten times the rows, on the command line", *SIZED)
    for rows in (400_000, 4_000_000):
        sized("pca", rows, 250, "300MB", 3)
    for rows in (500_000, 5_000_000):
        sized("impute", rows, 40, "300MB", 1)


def huge() -> None:
    heading("Larger than memory, on the command line", *SIZED)
    if shutil.disk_usage(WORK).free < 40e9:
        sys.exit(f"{WORK} needs 40 GB free")
    sized("pca", 1_000_000, 500, "2GB", 3)
    sized("pca", 15_000_000, 500, "2GB", 1)
    sized("impute", 15_000_000, 50, "300MB", 1)


def load_csv(path: Path) -> int:
    return len(pd.read_csv(path))


def csv() -> None:
    path, rows = WORK / "large.csv", pd.DataFrame(matrix(50_000, 100, "f8", 1)).add_prefix("c")
    rows.insert(0, "site", [f"site {i % 500}" for i in range(len(rows))])
    header, _, body = rows.to_csv(index=False, float_format="%.5f").partition("\n")
    with path.open("w") as file:
        file.writelines([f"{header}\n", *[body] * round(2e9 / len(body))])
    peer = Contender("pandas", partial(load_csv, path))
    ours, theirs = [], []
    for _ in range(3):
        ours.append(whole_command("convert", path, WORK / "large.zarr", "--memory", "1GB"))
        shutil.rmtree(WORK / "large.zarr")
        theirs.append(race([peer], 1)["pandas"])
    heading("A CSV file of 2 GB", "Contender", "Seconds", "Peak GB")
    names = ("bigsvd convert, to zarr", f"pandas {pd.__version__} read_csv, to memory")
    for name, lap in zip(names, map(median, (ours, theirs)), strict=True):
        row([name, f"{lap.seconds:.1f}", f"{lap.peak:.2f}"])


def main() -> None:
    parts = {part.__name__: part for part in (interfaces, formats, growth, csv, huge)}
    for name in sys.argv[1:] or list(parts)[:-1]:
        WORK.mkdir(parents=True, exist_ok=True)
        try:
            parts[name]()
        finally:
            shutil.rmtree(WORK)


if __name__ == "__main__":
    main()
