"""The first stage of enso.yaml. It needs xarray."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bigsvd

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


def sst(region: list[str], path: Path | None = None, variable: str | None = None) -> bigsvd.Matrix:
    """A region of the file at ``path``, or else of a simulated ocean."""
    return bigsvd.read(path or simulated(), variable=variable, columns=region)


def simulated(years: int = 40, step: float = 4) -> xr.DataArray:
    """Monthly sea temperatures up to 2020, on a grid of ``step`` degrees."""
    return xr.concat(list(simulated_years(years, step)), "time")


def simulated_years(years: int, step: float) -> Iterator[xr.DataArray]:
    """Yield each year of a warming ocean with seasons, four modes of variability and weather."""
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
