"""Makes a release's archive. Run it in an empty folder, with that release installed.

    python tests/released/make.py

The archive holds seeded inputs (``in/``), what the release stored from them, and the answers that
its models gave (``answers.npz``). It names no path, host or user of the machine that made it.
"""

import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

import bigsvd

FITS = {
    "svd": ("svd", "table.csv", {}),
    "pca": ("pca", "table.csv", {}),
    "whitened": ("pca", "table.csv", {"scale": True, "whiten": True}),
    "normalized": ("pca", "counts.npz", {"normalize": "total", "log1p": True}),
    "anomalies": ("pca", "field.nc", {"anomaly": "month", "weights": "coslat"}),
}
"""The verb, the input and the options of each decomposition. All have a rank of 2."""
IMPUTERS = ("gaussian", "factor", "svd")
RATINGS = {"long": ("user", "film", "stars"), "absent": "missing"}
PAIRS = [(user, film) for user in (0, 7) for film in range(12)]
NIGHTLY = """\
output: out
stages:
  rows: {use: read, path: "in/*.csv"}
  filled: {use: impute, input: rows, update: true, expect: {gaps: 0.5}}
  model: {use: pca, input: filled, scale: true, rank: 2, update: true, expect: {mean_shift: 4}}
  scores: {use: transform, model: model, input: filled, partition: date}
"""


def sensors(seed, rows=40, gaps=0.0):
    """A table of a site and five correlated columns, with this share of its cells missing."""
    random = np.random.default_rng(seed)
    mixing = np.array([[3.0, 2, 1, -1, 2], [1, -1, 2, 1, 0]])
    cells = 10 + random.normal(size=(rows, 2)) @ mixing + 0.2 * random.normal(size=(rows, 5))
    cells[random.random(cells.shape) < gaps] = np.nan
    table = pd.DataFrame(cells.round(3), columns=list("abcde"))
    table.insert(0, "site", [f"site {seed}-{row}" for row in range(rows)])
    return table


def write_inputs(folder):
    random = np.random.default_rng(0)
    folder.mkdir()
    sensors(0).to_csv(folder / "table.csv", index=False)
    sensors(1, gaps=0.1).to_csv(folder / "gaps.csv", index=False)
    sp.save_npz(folder / "counts.npz", sp.csr_array(random.poisson(1.0, (30, 12)).astype(float)))
    months = pd.date_range("2001-01-01", periods=36, freq="MS")
    cells = 280 + random.normal(size=(36, 3, 4)).astype("float32")
    coordinates = {"time": months, "lat": [60.0, 30, 0], "lon": [0.0, 90, 180, 270]}
    xr.DataArray(cells, coordinates, name="t", attrs={"units": "K"}).to_netcdf(folder / "field.nc")
    users, films = np.nonzero(random.random((40, 12)) < 0.5)
    ratings = pd.DataFrame({"user": users, "film": films, "stars": 1 + users % 3 + films % 3})
    ratings.to_csv(folder / "ratings.csv", index=False)


def write_matrices():
    table = bigsvd.read("in/table.csv")
    bigsvd.read(table.to_numpy()).write("dense.zarr", chunks=16)
    bigsvd.read("in/counts.npz").write("sparse.zarr")
    bigsvd.read("in/ratings.csv", **RATINGS).write("ratings.zarr")
    for name in ("grid.zarr", "grid.nc"):
        bigsvd.read("in/field.nc").write(name)
    for name in ("table.zarr", "table.csv", "table.parquet"):
        table.write(name)
    bigsvd.compress(table, rank=2).save("compressed.zarr")


def write_models():
    answers = {}
    for name, (verb, source, options) in FITS.items():
        model = getattr(bigsvd, verb)(f"in/{source}", rank=2, **options)
        model.save(f"models/{name}.zarr")
        answers[name], answers[f"{name} id"] = model.transform(f"in/{source}").to_numpy(), model.id
    for method in IMPUTERS:
        name, result = f"{method}-imputer", bigsvd.impute("in/gaps.csv", method=method)
        result.model.save(f"models/{name}.zarr")
        answers[name], answers[f"{name} id"] = result.filled.to_numpy(), result.model.id
    result = bigsvd.impute("in/ratings.csv", **RATINGS)
    result.model.save("models/ratings.zarr")
    answers["ratings"], answers["ratings id"] = result.predict(PAIRS).to_numpy(), result.model.id
    answers["ratings lists"] = result.recommend(3).to_pandas().reset_index().to_numpy(float)
    np.savez("answers.npz", **answers)


def write_nightly(folder):
    """Absorb two nights, and then cut this machine's paths out of the runs' records."""
    (folder / "in").mkdir(parents=True)
    (folder / "job.yaml").write_text(NIGHTLY)
    for day in (1, 2):
        sensors(10 + day, gaps=0.05).to_csv(folder / f"in/2026-03-0{day}.csv", index=False)
        with patch("socket.gethostname", return_value="host"):
            bigsvd.run(folder / "job.yaml")
    for record in (folder / "out/runs").iterdir():
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.rmtree(folder / "out/work", ignore_errors=True)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    write_inputs(Path("in"))
    write_matrices()
    write_models()
    write_nightly(Path("nightly"))
    with tarfile.open(Path(__file__).with_name(f"{bigsvd.__version__}.tar.xz"), "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)
