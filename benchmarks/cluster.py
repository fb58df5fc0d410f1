"""What worker processes cost beside threads, and what each addition to Dask's scheduling saves.

python -m benchmarks.cluster [tall square sparse] [placement heap cap spill] [--rounds 3]
"""

import argparse
import asyncio
import gc
import os
import shutil
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import zarr
from distributed import Client

import bigsvd
from benchmarks.contest import heading, row
from benchmarks.workloads import WORKLOADS, Workload
from bigsvd.blocks.memory import DenseSource
from bigsvd.execution.cluster import worker
from bigsvd.execution.context import budget_for, connected, using
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.options.cluster import ComputeConfig
from bigsvd.options.running import RunOptions


def local(workers: int, **arguments: Any) -> AbstractContextManager[None]:
    return connected(ComputeConfig(cluster="local", workers=workers, arguments=arguments))


def lap(job: Any) -> tuple[float, float]:
    """Return the seconds that ``job`` takes, and its CPU seconds here and on workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def clocks() -> Any:
        return np.array([time.perf_counter(), sum(sum(x.cpu_times()[:2]) for x in processes)])

    gc.collect()  # or one contender would pay for the garbage of starting a cluster
    time.sleep(0.15)  # BLAS's threads go on spinning after the contender before
    started = clocks()
    job()
    return tuple(clocks() - started)


def pca_of(workload: Workload) -> Any:
    return partial(bigsvd.pca, workload.path, rank=workload.rank, memory="1GB")


def race(workload: Workload, rounds: int) -> None:
    """The contenders take turns, and no cluster is up while the threads run."""
    fit, threads, workers = pca_of(workload), [], []
    fit(workers=2)  # a process's first run loads libraries, compiles and touches new memory
    for _ in range(rounds):
        threads.append(lap(partial(fit, workers=2)))
        with local(2):
            fit()
            workers.append(lap(fit))
    (a, a_cpu), (b, b_cpu) = np.median(threads, axis=0), np.median(workers, axis=0)
    row([workload.name, f"{a:.2f} ({a_cpu:.1f})", f"{b:.2f} ({b_cpu:.1f})", f"{b / a:.2f}"])


def placement(rounds: int) -> None:
    """The passes of ``sparse``, with and without a preferred worker for each task."""
    heading("Preferred workers, on sparse", "Tasks go", "Seconds", "CPU seconds")
    ignored = partial(patch, "dask.base.annotate", lambda **_: nullcontext())
    ways = {"where they are preferred": nullcontext, "where Dask puts them": ignored}
    fit, laps = pca_of(WORKLOADS["sparse"]), {title: [] for title in ways}
    with local(2):
        fit()
        for title in [*ways] * rounds:
            with ways[title]():
                laps[title].append(lap(fit))
    for title, figures in laps.items():
        row([title, *(f"{x:.2f}" for x in np.median(figures, axis=0))])


def heap(rounds: int) -> None:
    """Workers as Dask starts them, whose allocator returns freed memory at once."""
    heading("Freed memory, on sparse", "It is", "Seconds", "CPU seconds")
    # The allocator has read this variable already, so emptying it only hides it from bigsvd.
    name, ways = "MALLOC_TRIM_THRESHOLD_", {"kept during a pass": "65536", "returned at once": ""}
    fit, laps = pca_of(WORKLOADS["sparse"]), {title: [] for title in ways}
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback) as client:
        fit()
        for title in [*ways] * rounds:
            client.run(lambda value: os.environ.update({name: value}), ways[title])
            laps[title].append(lap(fit))
    for title, figures in laps.items():
        row([title, *(f"{x:.2f}" for x in np.median(figures, axis=0))])


def cap(_: int) -> None:
    """One worker has eight threads, and a budget with room for two chunks of 32 MB."""
    heading("A worker of eight threads, with memory=200MB", "Tasks at once", "Peak MB")
    with TemporaryDirectory() as folder:
        rows = 400_000
        store = zarr.create_array(folder, shape=(64 * rows, 20), chunks=(rows, 20), dtype="f4")
        store.blocks[0] = np.tile(np.eye(20), (rows // 20, 1))
        for number in range(1, 64):
            shutil.copytree(f"{folder}/c/0", f"{folder}/c/{number}")
        for title in ("as planned", "one on each thread"):
            with local(1, threads_per_worker=8):
                if title != "as planned":
                    Client.current().run(replace_in_worker, "Semaphore", lambda _: Semaphore(8))
                model = bigsvd.pca(folder, rank=5, method="gram", memory="200MB")
                row([title, f"{model.diagnostics.peak_memory / 1e6:.0f}"])


def spill(_: int) -> None:
    """A sweep whose partial results take 40 MB is planned for 64 workers, and one is left."""
    heading("The last of 64 workers, with memory=150MB", "Partial results", "Peak MB")
    source, size = DenseSource(np.ones((128, 1))), 40_000_000
    for title in ("spilled beyond the plan", "left to Dask"):
        with local(1), using(RunOptions(memory="150MB")):
            if title == "left to Dask":
                Client.current().run(replace_in_worker, "_spill", lambda *_: asyncio.sleep(0))
            budget = budget_for()
            budget.cluster._budget = budget = replace(budget, processes=64)
            schedule = plan_sweep(source, Cost(task=3 * size), budget, block_rows=1)
            sweep(source, schedule, lambda *_: np.ones(size // 8), title="gram")
            row([title, f"{budget.cluster.peak_memory() / 1e6:.0f}"])


def replace_in_worker(name: str, value: Any) -> None:
    setattr(worker, name, value)


ADDITIONS = {x.__name__: x for x in (placement, heap, cap, spill)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["tall", "square", "sparse", *ADDITIONS])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if names := [name for name in options.parts if name not in ADDITIONS]:
        heading("Seconds, and CPU seconds", "Workload", "Two threads", "Two workers", "Ratio")
    for name in names:
        race(WORKLOADS[name], options.rounds)
    for name in (name for name in options.parts if name in ADDITIONS):
        ADDITIONS[name](options.rounds)
