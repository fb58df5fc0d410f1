"""What worker processes cost beside threads, and what the cap on a worker's tasks saves.

python -m benchmarks.cluster [tall] [square] [sparse] [cap] [--rounds 3]
"""

import argparse
import shutil
import time
from contextlib import AbstractContextManager
from functools import partial
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import Any

import numpy as np
import psutil
import zarr
from distributed import Client

import bigsvd
from benchmarks.contest import heading, row
from benchmarks.workloads import WORKLOADS, Workload
from bigsvd.execution.cluster import worker
from bigsvd.execution.context import connected
from bigsvd.options.cluster import ComputeConfig


def local(workers: int, **arguments: Any) -> AbstractContextManager[None]:
    return connected(ComputeConfig(cluster="local", workers=workers, arguments=arguments))


def lap(job: Any) -> tuple[float, float]:
    """Return the seconds that ``job`` takes, and its CPU seconds here and on workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def clocks() -> Any:
        return np.array([time.perf_counter(), sum(sum(x.cpu_times()[:2]) for x in processes)])

    time.sleep(0.15)  # BLAS's threads go on spinning after the contender before
    started = clocks()
    job()
    return tuple(clocks() - started)


def race(workload: Workload, rounds: int) -> None:
    """The contenders take turns, and no cluster is up while the threads run."""
    fit = partial(bigsvd.pca, workload.path, rank=workload.rank, memory="1GB")
    threads, workers = [], []
    fit(workers=2)  # a process's first run loads libraries, compiles and touches new memory
    for _ in range(rounds):
        threads.append(lap(partial(fit, workers=2)))
        with local(2):
            fit()
            workers.append(lap(fit))
    (a, a_cpu), (b, b_cpu) = np.median(threads, axis=0), np.median(workers, axis=0)
    row([workload.name, f"{a:.2f} ({a_cpu:.1f})", f"{b:.2f} ({b_cpu:.1f})", f"{b / a:.2f}"])


def cap() -> None:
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
                    Client.current().run(setattr, worker, "Semaphore", lambda _: Semaphore(8))
                model = bigsvd.pca(folder, rank=5, method="gram", memory="200MB")
                row([title, f"{model.diagnostics.peak_memory / 1e6:.0f}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["tall", "square", "sparse", "cap"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if names := [name for name in options.parts if name != "cap"]:
        heading("Seconds, and CPU seconds", "Workload", "Two threads", "Two workers", "Ratio")
    for name in names:
        race(WORKLOADS[name], options.rounds)
    if "cap" in options.parts:
        cap()
