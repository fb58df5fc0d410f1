"""Small climate fields, and xarray's own answers about them."""

import numpy as np
import pandas as pd
import xarray as xr


def field(steps=72, name="sst", units="degC", freq="MS", lon=6):
    """Return maps with a seasonal cycle and a trend, so that the normals move as years pass."""
    time = pd.date_range("2015", periods=steps, freq=freq)
    coords = {"time": time, "lat": [-60.0, 0, 30, 60], "lon": np.linspace(0, 330, lon)}
    cycle = 20 + 5 * np.sin(time.month.values * np.pi / 6) + np.linspace(0, 2, steps)
    cells = np.random.default_rng(0).normal(size=(steps, 4, lon)) + cycle[:, None, None]
    return xr.DataArray(cells, coords, name=name, attrs={"units": units, "long_name": "A field"})


def flat(maps):
    return maps.values.reshape(len(maps), -1)


def anomalies(maps, period="month", weights=None):
    """Return the anomalies as a matrix, each row times the square root of its weight."""
    weights = xr.DataArray(np.ones(len(maps)) if weights is None else weights, {"time": maps.time})
    key = f"time.{period}"
    normals = (maps * weights).groupby(key).sum() / weights.groupby(key).sum()
    return flat((maps.groupby(key) - normals) * np.sqrt(weights))


def leading(x, rank=3):
    return np.linalg.svd(x, compute_uv=False)[:rank]
