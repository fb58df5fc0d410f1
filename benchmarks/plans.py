"""Holds the plan that bigsvd chooses against its other plans, on seeded inputs of every kind.

python -m benchmarks.plans [COUNT [FIRST_SEED]]

Each input is also run with fewer workers and with less memory, which must not be much faster.
"""

from __future__ import annotations

import multiprocessing
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import bigsvd
from benchmarks.contest import BIGSVD, Lap, heading, median, row
from benchmarks.workloads import FOLDER, matrix, store
from bigsvd.decompose import planning, solving
from bigsvd.errors import BudgetError

HOPELESS = 8
"""A plan that is priced at this many times the chosen one is not run."""


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int]
    dtype: str
    chunks: tuple[int, int] | None
    """None for a sparse matrix."""
    decay: float
    rank: int
    memory: int
    workers: int

    @classmethod
    def drawn(cls, seed: int) -> Case:
        random = np.random.default_rng(seed)
        is_sparse = random.random() < 0.2
        cells = 10 ** random.uniform(6.5, 7.8) * (30 if is_sparse else 1)
        short = int(10 ** random.uniform(1.5 + is_sparse, np.log10(cells) / 2))
        m, n = (int(cells / short), short)[:: random.choice([1, 1, -1])]
        each = int(10 ** random.uniform(4.5, 6.7))  # the cells of a chunk
        side = int(each**0.5)
        height, width = [(each // n, n), (m, each // m), (side, side)][random.integers(3)]
        return cls(
            (m, n),
            random.choice(["f4", "f8"] if is_sparse else ["i1", "u1", "i2", "f2", "f4", "f8"]),
            None if is_sparse else (int(np.clip(height, 1, m)), int(np.clip(width, 1, n))),
            random.uniform(0.3, 1.5),
            min(int(random.choice([2, 10, 50])), short // 2),
            int(random.choice([150, 300, 1000, 8000])) * 10**6,
            int(random.choice([1, 2, 2, 32])),
        )

    def write(self, path: Path) -> None:
        if self.chunks:
            x = matrix(*self.shape, "f4", self.decay)
            x = (x - x.min()) * (120 / np.ptp(x)) if self.dtype[1] == "1" else x
            store(path, x.astype(self.dtype), self.chunks)
        else:
            x = sparse.random_array(self.shape, density=0.005, dtype=self.dtype, rng=0)
            weights = np.arange(1, self.shape[1] + 1, dtype=self.dtype) ** (-self.decay / 2)
            bigsvd.read(x.multiply(weights.astype(self.dtype)).tocsr()).write(path)

    def __str__(self) -> str:
        stored = "sparse" if self.chunks is None else "in {} x {}".format(*self.chunks)
        limits = f"{self.memory // 10**6} MB, {self.workers} workers"
        return "{} x {}".format(*self.shape) + f" {self.dtype} {stored}, rank {self.rank}, {limits}"


def name_of(plan: planning.Plan) -> str:
    way = plan.orientation
    traits = {"by columns": way.by_columns, "staged": way.staged, "compiled": plan.compiled}
    return " ".join([plan.method, plan.dtype.name, *(name for name in traits if traits[name])])


def _status(key: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024


def fit(case: Case, path: Path, forced: str | None) -> Lap:
    """Time one PCA, by the plan of that name. The answer lists the plans that are worth running."""
    plans: dict[str, planning.Plan] = {}

    def choose(*args: Any, after: Any = None) -> planning.Plan:
        if plans or after:
            return planning.choose(*args, after)
        for plan in (priced := sorted(planning.all_plans(*args), key=lambda plan: plan.seconds)):
            if plan.seconds < HOPELESS * priced[0].seconds:
                plans.setdefault(name_of(plan), plan)
        return plans[forced] if forced else priced[0]

    bigsvd.read(path)
    bigsvd.pca(np.eye(20), rank=1, method="krylov")  # The libraries are not the job's.
    # After a fork, each BLAS starts its threads on first use, and they spin for a while.
    threadpool_limits(1).restore_original_limits()
    time.sleep(0.15)
    Path("/proc/self/clear_refs").write_text("5")  # This forgets the peak so far.
    before, started = _status("VmRSS") - _status("RssFile"), time.perf_counter()
    with patch.object(solving, "choose", choose):
        bigsvd.pca(path, rank=case.rank, memory=case.memory, workers=case.workers)
    seconds = time.perf_counter() - started
    return Lap(seconds, (_status("VmHWM") - _status("RssFile") - before) / 1e9, list(plans))


def measure(case: Case, path: Path, forced: str | None = None) -> Lap:
    """Return the median of up to three fits, each in a new process, which has compiled nothing."""
    laps: list[Lap] = []
    while len(laps) < 3 and sum(lap.seconds for lap in laps) < 3:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            laps.append(pool.submit(fit, case, path, forced).result())
    return median(laps)


def other_ways(case: Case, path: Path, plans: list[str]) -> Iterator[tuple[str, float]]:
    """Yield the name and the seconds of each other plan, and of the job with fewer resources."""
    for name in plans:
        yield name, measure(case, path, name).seconds
    if case.workers > 1:
        yield "one worker", measure(replace(case, workers=1), path).seconds
    with suppress(BudgetError):
        yield "half the memory", measure(replace(case, memory=case.memory // 2), path).seconds


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    multiprocessing.set_forkserver_preload(["__main__", *BIGSVD])
    FOLDER.mkdir(parents=True, exist_ok=True)
    titles = ("Seed", "Input", "Plan", "Seconds", "Fastest way", "Over that", "Peak / budget")
    heading("The chosen plan against the others", *titles)
    path, results = FOLDER / "plans.zarr", []
    for seed in range(first, first + count):
        (case := Case.drawn(seed)).write(path)
        try:
            lap = measure(case, path)
            chosen, *others = lap.answer
            seconds = {chosen: lap.seconds, **dict(other_ways(case, path, others))}
        except BudgetError:
            row([seed, case, "refused", *[""] * 4])
            continue
        finally:
            shutil.rmtree(path)
        best, used = min(seconds, key=seconds.get), lap.peak * 1e9 / case.memory
        results.append((over := lap.seconds / seconds[best], used))
        row([seed, case, chosen, f"{lap.seconds:.2f}", best, f"{over:.2f}", f"{used:.2f}"])
    over, used = np.array(results).T
    print(
        f"\n{len(over)} of {count} ran. Over the fastest way: median {np.median(over):.2f}, ",
        end="",
    )
    print(f"worst {over.max():.2f}. Highest peak: {used.max():.2f} of the budget.")


if __name__ == "__main__":
    main()
