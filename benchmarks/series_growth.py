"""Times ``impute`` on long series, with order and without: ``python -m benchmarks.series_growth``.

Each series has 50 columns and a fifth of its cells missing. A column is a mix of five slow
factors, a cycle of 24 rows, a slow part of its own, and noise.
"""

import argparse

import numpy as np
import zarr
from scipy.signal import lfilter

from benchmarks.contest import heading, row
from benchmarks.interfaces import WORK, command, output, workspace

X = WORK / "x.zarr"
COLUMNS, FACTORS, CHUNK = 50, 5, 48_000


def write_series(rows: int) -> None:
    random = np.random.default_rng(0)
    loadings, phases = random.normal(size=(FACTORS, COLUMNS)), random.random(COLUMNS)
    cycle = np.sin(2 * np.pi * (np.arange(CHUNK)[:, None] / 24 + phases))
    store = zarr.create_array(X, shape=(rows, COLUMNS), chunks=(CHUNK, COLUMNS), dtype="f4")
    state = np.zeros((1, COLUMNS))
    for top in range(0, rows, CHUNK):
        own, noise = random.normal(size=(2, CHUNK, COLUMNS))
        shocks = random.normal(size=(CHUNK, FACTORS)) @ loadings + own
        slow, state = lfilter([0.3], [1, -0.95], shocks, axis=0, zi=state)
        cells = np.where(random.random(own.shape) < 0.2, np.nan, slow + cycle + 0.1 * noise)
        store[top : top + CHUNK] = cells[: rows - top]


def run(rows: int) -> None:
    write_series(rows)
    for name, flags in (("default", ()), ("rows alone", ("--no-ordered",))):
        lap = command("impute", X, *flags, "-o", output("impute"), "--memory", "1GB")
        found = lap.answer["diagnostics"]
        figures = f"{lap.seconds:.1f}", f"{lap.peak:.2f}", f"{found['error']:.3f}"
        row([f"{rows:,} x {COLUMNS}", name, found["method"], *figures])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    heading("Long series", "Shape", "Run", "Model", "Seconds", "Peak GB", "Reported error")
    for count in parser.parse_args().rows:
        with workspace():
            run(count)
