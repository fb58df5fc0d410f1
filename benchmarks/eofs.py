"""Races the whole ENSO analysis against xeofs.

python -m benchmarks.eofs [--folder FOLDER] [--step DEGREES] [--zlib]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import BIGSVD, Contender, heading, race, row

YEARS, RANK, BASE = 130, 10, ("1991", "2020")
# Each has a latitude and a longitude, and then its half-height and half-width in degrees.
LAND = [
    (50, 85, 28, 62),
    (5, 22, 32, 24),
    (-25, 134, 12, 19),
    (48, 262, 26, 30),
    (-14, 300, 27, 18),
]
MODES = {  # A mode's standard deviation in degrees Celsius, its monthly persistence, and its place.
    "eastern El Niño": (1.3, 0.9, (0, 245, 9, 45)),
    "central El Niño": (0.8, 0.9, (0, 180, 10, 28)),
    "North Pacific": (0.8, 0.93, (40, 180, 11, 35)),
    "South Pacific": (0.6, 0.85, (-32, 220, 10, 35)),
}


def simulated_years(years: int, step: float) -> Iterator[Any]:
    """Yield each year of a warming ocean with seasons, four modes of variability and weather."""
    import pandas as pd
    import xarray as xr
    from scipy.ndimage import zoom
    from scipy.signal import lfilter

    random, months = np.random.default_rng(0), np.arange(12 * years)
    grid = {"lat": np.arange(90 - step / 2, -90, -step), "lon": np.arange(step / 2, 360, step)}
    lat, lon = np.meshgrid(*grid.values(), indexing="ij")

    def distance(north: float, east: float, height: float, width: float) -> np.ndarray:
        return np.hypot((lat - north) / height, ((lon - east + 180) % 360 - 180) / width)

    land = np.any([lat < -70, *(distance(*place) < 1 for place in LAND)], axis=0)
    maps = [np.where(land, np.nan, 29 * np.cos(np.radians(lat)) ** 2), lat / 12, 1 + lat / 150]
    series = [np.ones(len(months)), -np.cos((months - 1) * np.pi / 6), months / 1200]
    for deviation, memory, place in MODES.values():
        maps.append(deviation * np.exp(-(distance(*place) ** 2)))
        series.append(
            lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=len(months)))
        )
    for year, strengths in enumerate(np.split(np.transpose(series), years), 2021 - years):
        weather = random.normal(0, 0.3, (12, 18, 36))
        weather = [zoom(x, 10 / step, order=1, mode="grid-wrap", grid_mode=True) for x in weather]
        cells = (np.tensordot(strengths, maps, 1) + weather).astype("f4")
        coords = {"time": pd.date_range(str(year), periods=12, freq="MS"), **grid}
        yield xr.DataArray(cells, coords, name="sst", attrs={"units": "°C"})


def sst_file(folder: Path, step: float, zlib: bool = False) -> Path:
    """Return a file of monthly maps up to 2020, with one chunk for each, as NOAA's files have."""
    import xarray as xr

    if not (path := folder / f"sst-{step:g}{'z' * zlib}.nc").exists():
        sst = xr.concat(list(simulated_years(YEARS, step)), "time")
        encoding = {"chunksizes": (1, *sst.shape[1:]), "zlib": zlib, "complevel": 1}
        sst.to_netcdf(path, encoding={"sst": encoding})
    return path


def make_sample(path: Path) -> None:
    """Write the small, packed Pacific that pipelines/enso.yaml reads by default."""
    import xarray as xr

    sst = xr.concat(list(simulated_years(40, 6)), "time").sel(
        lat=slice(66, -54), lon=slice(110, 300)
    )
    packing = {"dtype": "i2", "scale_factor": np.float32(0.05), "_FillValue": -999, "zlib": True}
    sst.to_netcdf(path, encoding={"sst": packing})


def with_bigsvd(path: Path, **options: object) -> tuple[np.ndarray, ...]:
    import bigsvd

    started = time.process_time()
    sst = bigsvd.read(path, columns=["lat=-60..60", "lon=100..300"], memory="1GB")
    steps = {"anomaly": "month", "base": "..".join(BASE), "detrend": True, "weights": "coslat"}
    model = bigsvd.pca(sst, rank=RANK, rotate="varimax", memory="1GB", **steps, **options)
    model.patterns.to_numpy()
    scores = model.transform(sst).to_numpy()
    return time.process_time() - started, model.explained_variance, scores


def with_xeofs(path: Path) -> tuple[np.ndarray, ...]:
    """The same in memory, in float32, with the trend removed by NumPy, which is the quickest."""
    import xarray as xr
    import xeofs

    started = time.process_time()
    sst = xr.open_dataarray(path).sel(lat=slice(60, -60), lon=slice(100, 300)).load()
    sst = sst.groupby("time.month") - sst.sel(time=slice(*BASE)).groupby("time.month").mean()
    days = (sst.time - sst.time.mean()).values.astype(float)
    days = (days / np.linalg.norm(days)).astype("f4")
    sst -= np.multiply.outer(days, np.tensordot(days, sst.values, 1))
    model = xeofs.single.EOF(RANK, use_coslat=True, random_state=0).fit(sst, "time")
    rotated = xeofs.single.EOFRotator(RANK).fit(model)
    rotated.components()
    scores = rotated.scores().values.T
    return time.process_time() - started, rotated.explained_variance().values, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the input for the next run")
    parser.add_argument("--step", type=float, default=0.5, help="of the grid; 2 gives a sixteenth")
    parser.add_argument("--zlib", action="store_true", help="compress the file")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        path = sst_file(given.folder or Path(temporary), given.step, given.zlib)
        contenders = [
            Contender("bigsvd", partial(with_bigsvd, path), (*BIGSVD, "netCDF4", "pandas")),
            Contender("xeofs", partial(with_xeofs, path), ("netCDF4", "xeofs")),
        ]
        laps, (_, exact, series) = race(contenders, given.repeats), with_bigsvd(path, tol=1e-9)
        errors = ("Error of the variances", "Error of the scores")
        heading("ENSO", "Tool", "Seconds", "CPU seconds", "Peak, GB", *errors)
        for name, lap in laps.items():
            cpu, variances, scores = lap.answer
            off = np.linalg.norm(abs(scores) - abs(series), axis=0) / np.linalg.norm(series, axis=0)
            figures = (f"{x:.2f}" for x in (lap.seconds, cpu, lap.peak))
            row([name, *figures, f"{max(abs(variances / exact - 1)):.0e}", f"{max(off):.0e}"])


if __name__ == "__main__":
    main()
