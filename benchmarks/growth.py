"""How time and memory grow with the rows, on the command line.

python -m benchmarks.growth [--huge]
"""

from __future__ import annotations

import argparse
import shutil
import sys

import numpy as np

import bigsvd
from benchmarks import limits
from benchmarks.contest import heading, median, row
from benchmarks.interfaces import WORK, command, output, workspace

X = WORK / "x.zarr"
COLUMNS = ("Verb", "Shape", "Budget", "GB", "Seconds", "Reading alone", "Peak GB", "Error")
TENFOLD = [
    ("pca", 400_000, 250, "300MB", 3),
    ("pca", 4_000_000, 250, "300MB", 3),
    ("impute", 500_000, 40, "300MB", 3),
    ("impute", 5_000_000, 40, "300MB", 3),
]
HUGE = [("pca", 15_000_000, 500, "2GB", 1), ("impute", 15_000_000, 50, "300MB", 1)]


def run(verb: str, rows: int, columns: int, memory: str, repeats: int) -> None:
    size = rows * columns * 4
    if shutil.disk_usage(WORK).free < 1.3 * size:
        sys.exit(f"{WORK} needs {1.3 * size / 1e9:.0f} GB free")
    generated = bigsvd.generate(rows=rows, columns=columns, rank=20, gaps=0.1 * (verb == "impute"))
    generated.write(X)
    flags = ("--rank", 20) if verb == "pca" else ()
    words = (verb, X, *flags, "-o", output(verb), "--memory", memory)
    lap = median([command(*words) for _ in range(repeats)])
    error = lap.answer["diagnostics"]["error"]
    if verb == "pca":
        known = np.array(generated.attrs["singular_values"])
        error = np.abs(lap.answer["singular_values"] / known - 1).max()
    figures = (size / 1e9, lap.seconds, limits.reading(X), lap.peak)
    row([verb, f"{rows:,} x {columns}", memory, *(f"{x:.2f}" for x in figures), f"{error:.0e}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--huge", action="store_true", help="30 GB; it needs 40 GB of disk")
    huge = parser.parse_args().huge
    heading("Larger than memory" if huge else "Ten times the rows", *COLUMNS)
    for case in HUGE if huge else TENFOLD:
        with workspace():
            run(*case)
