"""What a cluster costs beside threads, and the figures behind an estimate for a large one.

python benchmarks/cluster.py race STORE --rank 20
python benchmarks/cluster.py costs
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import psutil
from distributed import Client

import bigsvd
from bigsvd.blocks.memory import DenseSource
from bigsvd.execution.connect import connected
from bigsvd.execution.context import computing
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.options.cluster import ComputeConfig


def timed(job: Callable[[], Any]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def local(workers: int) -> AbstractContextManager[None]:
    return connected(ComputeConfig(cluster="local", workers=workers))


def pin_workers() -> None:
    pids = Client.current().run(os.getpid).values()
    for pid, core in zip(pids, sorted(os.sched_getaffinity(0)), strict=False):
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, {core})


def race(store: str, rank: int, memory: str, worker_memory: str | None, rounds: int) -> None:
    """Contenders take turns, and no cluster is up while another contender runs."""
    on_threads = partial(bigsvd.pca, store, rank=rank, memory=memory, workers=2)
    on_workers = partial(bigsvd.pca, store, rank=rank, memory=worker_memory or memory)

    times = defaultdict(list)
    on_threads()  # a process's first run loads libraries and touches new memory
    for _ in range(rounds):
        times["two threads"].append(timed(on_threads))
        with local(2):
            on_workers()
            times["two workers"].append(timed(on_workers))
            pin_workers()
            times["two pinned"].append(timed(on_workers))
        with local(1):
            on_workers()
            pin_workers()
            times["one pinned"].append(timed(on_workers))
    seconds = {name: median(each) for name, each in times.items()}
    for name, each in times.items():
        print(f"{name:12} {seconds[name]:6.2f} s  of", *(f"{x:.2f}" for x in each))
    print(f"two workers / two threads {seconds['two workers'] / seconds['two threads']:.2f}")
    print(f"one pinned / two pinned   {seconds['one pinned'] / seconds['two pinned']:.2f}")


def costs() -> None:
    """The parts of a PCA of 1,000,000,000 x 1,000 on 200 workers of 4 threads."""
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/x.zarr"
        bigsvd.generate(200_000, 1000).write(store)
        with local(1):
            fit = partial(bigsvd.pca, store, rank=20, method="gram")
            print(f"one thread's rows a second  {200_000 / min(timed(fit) for _ in range(3)):.0f}")
    with local(2), computing():
        # As many runs as the large job has, and so the same graph, with nothing to compute.
        source = DenseSource(np.zeros((6400, 1)))
        schedule = Schedule(np.arange(6401), threads=400, strip=1, keep=0, memory=0, waiting=800)
        graph = timed(lambda: sweep(source, schedule, lambda *_: 0, title="graph"))
        print(f"seconds for its 6,399 tasks {graph:.2f}")

        def merging(size: int) -> float:
            two = replace(schedule, edges=np.array([0, 1, 2]), threads=1, waiting=0)
            job = partial(sweep, source, two, lambda *_: np.ones(size), title="merge")
            return median(timed(job) for _ in range(9))

        print(f"seconds for an empty sweep  {merging(1):.3f}")
        print(f"and with 8 MB accumulators  {merging(1_000_000):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("costs").set_defaults(command=costs)
    racing = commands.add_parser("race")
    racing.set_defaults(command=race)
    racing.add_argument("store")
    racing.add_argument("--rank", type=int, required=True)
    racing.add_argument("--memory", default="1GB")
    racing.add_argument("--worker-memory", help="for each worker; by default, the same")
    racing.add_argument("--rounds", type=int, default=3)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)
