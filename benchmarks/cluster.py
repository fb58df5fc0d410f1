"""What a cluster costs beside threads, and the figures behind an estimate for a large one.

python -m benchmarks.cluster [--costs]
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import psutil
from distributed import Client

import bigsvd
from benchmarks.contest import heading, row, timed
from benchmarks.workloads import WORKLOADS, Workload
from bigsvd.blocks.memory import DenseSource
from bigsvd.execution.context import budget_for, connected
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.options.cluster import ComputeConfig

BACKENDS = ("Two threads", "Two workers", "One worker, pinned", "Two workers, pinned")


def local(workers: int) -> AbstractContextManager[None]:
    return connected(ComputeConfig(cluster="local", workers=workers))


def pin_workers() -> None:
    pids = Client.current().run(os.getpid).values()
    for pid, core in zip(pids, sorted(os.sched_getaffinity(0)), strict=False):
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, {core})


def race(workload: Workload, rounds: int = 3) -> None:
    """Contenders take turns, and no cluster is up while another contender runs."""
    fit = partial(bigsvd.pca, workload.path, rank=workload.rank, memory="1GB")
    times = defaultdict(list)
    fit(workers=2)  # a process's first run loads libraries and touches new memory
    for _ in range(rounds):
        times["Two threads"].append(timed(partial(fit, workers=2))[0])
        with local(2):
            fit()
            times["Two workers"].append(timed(fit)[0])
            pin_workers()
            times["Two workers, pinned"].append(timed(fit)[0])
        with local(1):
            fit()
            pin_workers()
            times["One worker, pinned"].append(timed(fit)[0])
    row([workload.name, *(f"{median(times[backend]):.2f}" for backend in BACKENDS)])


def costs() -> None:
    """The parts of a PCA of 1,000,000,000 x 1,000 on 200 workers of 4 threads."""
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/x.zarr"
        bigsvd.generate(200_000, 1000).write(store)
        with local(1):
            fit = partial(bigsvd.pca, store, rank=20, method="gram")
            print(f"one thread's rows a second  {200_000 / timed(fit, 3)[0]:.0f}")
    with local(2):
        # As many runs as the large job has, and so the same graph, with nothing to compute.
        source = DenseSource(np.zeros((25_600, 1)))
        schedule = Schedule(np.arange(25_601), 400, 1, 0, 0, budget_for(), waiting=800)
        graph = timed(lambda: sweep(source, schedule, lambda *_: 0, title="graph"))[0]
        print(f"seconds for its 6,399 tasks {graph:.2f}")

        def merging(size: int) -> float:
            two = replace(schedule, edges=np.array([0, 1, 2]), threads=1, waiting=0)
            job = partial(sweep, source, two, lambda *_: np.ones(size), title="merge")
            return timed(job, 9)[0]

        print(f"seconds for an empty sweep  {merging(1):.3f}")
        print(f"and with 8 MB accumulators  {merging(1_000_000):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--costs", action="store_true", help="the parts of a large run")
    if parser.parse_args().costs:
        costs()
    else:
        heading("Seconds on threads and on workers", "Workload", *BACKENDS)
        for name in ("tall", "square", "sparse"):
            race(WORKLOADS[name])
