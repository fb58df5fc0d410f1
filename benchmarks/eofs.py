"""Races the whole ENSO analysis against xeofs, and runs it on input five times its memory.

python -m benchmarks.eofs [--folder FOLDER] [--step DEGREES] [--zlib]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contest import BIGSVD, Contender, heading, race, row

YEARS, RANK, BASE = 130, 10, ("1991", "2020")


def make(path: Path, step: float, zlib: bool) -> None:
    """Write 130 years of monthly maps, with one chunk for each, as NOAA's files have."""
    import xarray as xr

    from pipelines.enso import simulated_years

    sst = xr.concat(list(simulated_years(YEARS, step)), "time")
    encoding = {"chunksizes": (1, *sst.shape[1:]), "zlib": zlib, "complevel": 1}
    sst.to_netcdf(path, encoding={"sst": encoding})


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


def small_budget(path: Path, output: str) -> None:
    """Run the analysis from the command line, where ``memory`` bounds the whole process."""
    memory = max(path.stat().st_size // 5, 320_000_000)
    steps = "--anomaly month --base 1991..2020 --detrend --weights coslat --rank 4 --rotate varimax"
    settings = [f"--set=path={path}", f"--set=memory={memory}", f"--set=output={output}"]
    commands = {
        "`pca` of the globe": ["pca", str(path), *steps.split(), f"--memory={memory}"],
        "`enso.yaml`, of the Pacific": ["run", "pipelines/enso.yaml", *settings],
    }
    # A process inherits its parent's peak, so the command's parent is a fresh Python.
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    heading("In a small budget", "Job", "Input, MB", "memory, MB", "Peak of the process, MB")
    for name, command in commands.items():
        peak = subprocess.check_output(
            [sys.executable, "-c", probe, sys.executable, "-m", "bigsvd", *command]
        )
        row([name, *(f"{size / 1e6:,.0f}" for size in (path.stat().st_size, memory, int(peak)))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the input for the next run")
    parser.add_argument("--step", type=float, default=0.5, help="of the grid; 2 gives a sixteenth")
    parser.add_argument("--zlib", action="store_true", help="compress the file")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        path = (given.folder or Path(temporary)) / f"sst-{given.step:g}{'z' * given.zlib}.nc"
        if not path.exists():
            make(path, given.step, given.zlib)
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
        small_budget(path, f"{temporary}/results")


if __name__ == "__main__":
    main()
