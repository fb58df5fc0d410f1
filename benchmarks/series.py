"""Scores the default of ``impute`` on real series: ``python -m benchmarks.series DATA [CASE ...]``.

DATA is a folder with ``series/{aqi36,hangzhou,birmingham,metr_la_week}.npz`` and
``impute/beijing_air.npz``. docs/benchmarks-fills.md names their sources. Each case passes a plain
array, with no dates. The table gives the case's own score beside the published one, and then, in
column deviations, the error that was reported, the true one, and how often 90% intervals held.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bigsvd

SHAPES = {"cells": (1, False, 0.2), "runs": (24, False, 0.2), "rows": (3, True, 0.1)}
"""For masks that are drawn: the rows of a run, whether it takes every column, and its share."""


class Case(NamedTuple):
    truth: np.ndarray
    hidden: np.ndarray
    scored: np.ndarray
    measure: Callable[[np.ndarray], float]
    """It turns the misses of the whole matrix into the score."""


def air_quality(data: Path) -> Case:
    file = np.load(data / "series/aqi36.npz")
    scored = file["mask_score"]
    return Case(file["x"], file["mask"], scored, lambda misses: abs(misses[scored]).mean())


def published_mask(name: str, mask: str, data: Path) -> Case:
    file = np.load(data / f"series/{name}.npz")
    hidden = file[f"mask_{mask}"]
    return Case(file["x"], hidden, hidden, lambda misses: rms(misses[hidden]))


def drawn_mask(path: str, shape: str, data: Path) -> Case:
    truth, (run, whole_rows, share) = np.load(data / path)["x"].astype(float), SHAPES[shape]
    m, n = truth.shape
    draws = np.random.default_rng(0).random((-(-m // run), 1 if whole_rows else n)) < share
    hidden = np.repeat(draws, run, 0)[:m] & np.isfinite(truth)
    return Case(truth, hidden, hidden, lambda misses: rms((misses / np.nanstd(truth, 0))[hidden]))


CASES = {
    "aqi36": (air_quality, "9.51 (CSDI)"),
    "hangzhou-rm30": (partial(published_mask, "hangzhou", "rm30"), "24.95 (LRTC-TNN)"),
    "hangzhou-nm30": (partial(published_mask, "hangzhou", "nm30"), "47.38 (LATC)"),
    "hangzhou-bm30": (partial(published_mask, "hangzhou", "bm30"), "28.64 (LATC)"),
    "birmingham-rm40": (partial(published_mask, "birmingham", "rm40"), "18.19 (BTMF)"),
    "birmingham-nm40": (partial(published_mask, "birmingham", "nm40"), "69.53 (BTMF)"),
    **{f"beijing-{x}": (partial(drawn_mask, "impute/beijing_air.npz", x), "") for x in SHAPES},
    "metr-cells": (partial(drawn_mask, "series/metr_la_week.npz", "cells"), ""),
    "metr-runs": (partial(drawn_mask, "series/metr_la_week.npz", "runs"), ""),
}
HEADER = (
    "Case | Score | Published | `interpolate` | Reported | From `std` | True | Coverage | "
    "Seconds | CPU s"
)


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def scored(case: Case, published: str, seed: int) -> list[str]:
    """Fill one case, and return the cells of its line in the table."""
    seen = np.where(case.hidden, np.nan, case.truth)
    wall, cpu = time.perf_counter(), time.process_time()
    result = bigsvd.impute(seen, seed=seed)
    misses = result.filled.to_numpy() - case.truth
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    line = pd.DataFrame(seen).interpolate(limit_direction="both").to_numpy() - case.truth
    standard, std = ((x / np.nanstd(seen, 0))[case.scored] for x in (misses, result.std.to_numpy()))
    errors = result.diagnostics.error, rms(std), rms(standard)
    return [
        f"{case.measure(misses):.4g}",
        published,
        f"{case.measure(line):.4g}",
        *(f"{x:.3f}" for x in errors),
        f"{np.mean(abs(standard) <= 1.6449 * std):.1%}",
        f"{wall:.1f}",
        f"{cpu:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=0, help="of the cells that impute hides")
    arguments = parser.parse_args()
    print(f"| {HEADER} |\n{'| --- ' * (HEADER.count('|') + 1)}|")
    for name in arguments.cases:
        load, published = CASES[name]
        cells = scored(load(arguments.data), published, arguments.seed)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
