"""Scores the default of ``impute`` on maps: ``python -m benchmarks.grids [FILE:VARIABLE ...]``.

Each variable is a series of maps. If it has clouds, those of its three cloudiest days are laid over
its three clearest. Otherwise random clouds hide 40% of it. With no file, it takes simulated fields.
``--large FOLDER`` instead fills a simulated store of ``--days`` maps, within ``--memory``.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy import fft

import bigsvd
from benchmarks.series import rms

HEADER = "Maps | Shape | Error | Reported | Coverage | `factor` | In time | Seconds | CPU s"


def matern(
    shape: tuple[int, ...], length: float, seed: int, rho: float = 0
) -> Iterator[np.ndarray]:
    """Yield maps with a Matérn covariance of unit variance, correlated by ``rho`` in time."""
    random, size = np.random.default_rng(seed), [int(1.25 * x) // 2 * 2 for x in shape]
    waves = fft.fftfreq(size[0])[:, None] ** 2 + fft.fftfreq(size[1]) ** 2
    spectrum = (1 + waves * (2 * np.pi * length) ** 2) ** -2
    root = np.sqrt(spectrum / spectrum.mean())[:, : size[1] // 2 + 1].astype(np.float32)
    noise = random.standard_normal(size, np.float32)
    while True:
        yield fft.irfft2(fft.rfft2(noise) * root)[: shape[0], : shape[1]]
        noise = rho * noise + (1 - rho**2) ** 0.5 * random.standard_normal(size, np.float32)


def first(count: int, maps: Iterator[np.ndarray]) -> np.ndarray:
    return np.array([next(maps) for _ in range(count)])


def clouds(truth: np.ndarray) -> np.ndarray:
    gaps = np.isnan(truth)
    if (gaps == gaps[0]).all():
        return (first(len(truth), matern(truth.shape[1:], 4, 1)) > 0.25) & ~gaps
    by_cloud, hidden = np.argsort(gaps.sum(axis=(1, 2))), np.zeros(gaps.shape, bool)
    hidden[by_cloud[:3]] = gaps[by_cloud[-3:]] & ~gaps[by_cloud[:3]]
    return hidden


def scored(truth: xr.DataArray) -> list[str]:
    """Fill one series of maps, and return the cells of its line in the table."""
    hidden = clouds(truth.values)
    seen, wall, cpu = truth.where(~hidden), time.perf_counter(), time.process_time()
    result = bigsvd.impute(seen)
    fills = [result.filled.to_numpy()]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    fills.append(bigsvd.impute(seen, method="factor").filled.to_numpy())
    fills.append(
        bigsvd.read(seen)
        .to_pandas()
        .reset_index(drop=True)
        .interpolate(limit_direction="both")
        .values
    )
    # A cell that is left empty counts as the mean of all.
    ours, *others = (
        (np.nan_to_num(x, nan=float(seen.mean())).reshape(hidden.shape) - truth.values)[hidden]
        for x in fills
    )
    std = result.std.to_numpy().reshape(hidden.shape)[hidden]
    return [
        " x ".join(map(str, truth.shape)),
        *(f"{rms(x):.3g}" for x in (ours, result.trial.guess - result.trial.truth)),
        f"{np.mean(abs(ours) <= 1.6449 * std):.0%}",
        *(f"{rms(x):.3g}" for x in others),
        f"{wall:.1f}",
        f"{cpu:.1f}",
    ]


def large(folder: Path, days: int, shape: tuple[int, ...], memory: str) -> None:
    """Fill a store of daily maps from the command line, and report the peak memory of that."""
    path, output = folder / "maps.zarr", folder / "filled.zarr"
    heights = next(matern(shape, shape[0] / 6, 2))
    land = heights > np.quantile(heights, 0.7)
    if not path.exists() or zarr.open_array(path).shape != (days, *shape):
        store = zarr.create_array(
            path, shape=(days, *shape), chunks=(1, *shape), dtype="f8", overwrite=True
        )
        fields = zip(range(days), matern(shape, 20, 0, 0.9), matern(shape, 8, 1), strict=False)
        for day, field, cloud in fields:
            store[day] = np.where(land | (cloud > 0.25), np.nan, field)
    command = ["impute", path, "-o", output, "--memory", memory, "--json"]
    wall = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", "bigsvd", *command])
    wall, used = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_CHILDREN)
    count = min(days, 40)
    truth = first(count, matern(shape, 20, 0, 0.9))
    seen, filled = (
        bigsvd.read(x, where=f"0:{count}").to_numpy().reshape(truth.shape) for x in (path, output)
    )
    print(
        f"{days * land.size * 8 / 1e6:.0f} MB in {wall:.0f} s ({used.ru_utime + used.ru_stime:.0f} "
        f"CPU s), peak {used.ru_maxrss * 1024 / 1e6:.0f} MB of {memory}; error "
        f"{rms((filled - truth)[np.isnan(seen) & ~land]):.3f}\n{json.loads(printed)['diagnostics']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variables", nargs="*")
    parser.add_argument("--large", type=Path)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--map", type=int, nargs=2, default=(360, 480))
    parser.add_argument("--memory", default="400MB")
    arguments = parser.parse_args()
    if arguments.large:
        return large(arguments.large, arguments.days, tuple(arguments.map), arguments.memory)
    print(f"| {HEADER} |\n{'| --- ' * (HEADER.count('|') + 1)}|")
    for given in arguments.variables:
        path, _, variable = given.rpartition(":")
        file = xr.load_dataset(path, decode_times=False)
        truth = file[variable].where(file.get("mask", 1) == 1).squeeze(drop=True)
        print(f"| {' | '.join([Path(path).stem, *scored(truth)])} |", flush=True)
    for noise in () if arguments.variables else (0.05, 0.5):
        truth = first(40, matern((64, 64), 10, 0, 0.9))
        truth += noise * np.random.default_rng(0).standard_normal(truth.shape)
        print(f"| {' | '.join([f'Matérn, noise {noise}', *scored(xr.DataArray(truth))])} |")
    return None


if __name__ == "__main__":
    main()
