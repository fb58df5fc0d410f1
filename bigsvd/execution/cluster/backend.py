"""Runs a sweep as a Dask graph: runs of blocks, and a tree of merges that is fixed beforehand."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, reduce
from secrets import token_hex
from typing import Any

import dask
from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from bigsvd.blocks.source import Array, Source, spans
from bigsvd.errors import ClusterError, log
from bigsvd.execution.budget import Budget, late_imports
from bigsvd.execution.cache import BlockCache
from bigsvd.execution.cluster.worker import Payload, describe, input_bytes, peak_memory, run, stop
from bigsvd.execution.job import Job, T, in_background, split_runs
from bigsvd.execution.planner import SLACK
from bigsvd.execution.progress import Advance
from bigsvd.execution.resources import format_bytes
from bigsvd.options.cluster import WAIT

POLL = 0.25  # seconds between questions to the scheduler
USABLE = 0.7  # of a worker's limit; Dask begins to spill there, and pauses the worker at 0.8


class DaskCluster:
    """Runs the sweeps of one call on Dask's workers. ``job.Cluster`` describes its methods."""

    def __init__(self, client: Any) -> None:
        self._client, self._warn_once = client, cache(log.warning)
        self._met: dict[str, Any] = {}  # each worker's description, from when this call met it
        self._sent: dict[Any, Any] = {}  # the futures of what the next sweep may use again

    def workers(self, wanted: int = 1) -> dict[str, dict[str, Any]]:
        """Return the scheduler's entry for each worker, by address, once ``wanted`` are up."""
        client, patience = self._client, float(dask.config.get("bigsvd.wait", WAIT))
        deadline, demand = time.monotonic() + patience, None
        while client.status == "running":
            found = client.scheduler_info(n_workers=-1)["workers"]
            if new := list(found.keys() - self._met.keys()):
                _require_same_versions(client)
                with suppress(OSError):  # one has just gone
                    self._met |= client.run(describe, workers=new)
            if len(ready := sorted(found.keys() & self._met.keys())) >= wanted:
                return {address: found[address] | self._met[address] for address in ready}
            if time.monotonic() > deadline:
                lost = "every worker was lost, and " if self._met and not ready else ""
                raise ClusterError(
                    f"{lost}{len(ready)} of {wanted} workers came up within wait={patience:g} s; "
                    "see their logs and the queue, raise wait or lower min_workers"
                )
            if demand is None:
                log.info("waiting up to %g s for workers: %d of %d", patience, len(ready), wanted)
                demand = client.submit(int, pure=False)  # an adaptive cluster waits for a task
            time.sleep(POLL)
        raise ClusterError("the connection to the scheduler was lost; see the scheduler's log")

    def budget(self, local: Budget) -> Budget:
        """Return what the weakest worker can give, within the ``local`` budget of the driver."""
        workers = self.workers().values()
        neighbours = Counter(x["host"] for x in workers)
        limits = [x["memory_limit"] or x["machine"] // neighbours[x["host"]] for x in workers]
        used = [x["resident"] + late_imports() for x in workers]
        spare = min(int(USABLE * limit) - size for limit, size in zip(limits, used, strict=True))
        if spare <= 0:
            raise ClusterError(f"a worker needs more memory than its {format_bytes(min(limits))}")
        taken = max(local.taken, *used) if local.taken else 0
        memory = min(spare, local.memory + local.taken - taken)
        self._budget = replace(local, memory=memory, taken=taken, processes=len(workers))
        return replace(self._budget, threads=min(x["nthreads"] for x in workers), cluster=self)

    def accepts(self, source: Source, peak: int) -> bool:
        size, budget = sum(map(input_bytes, Payload(source, input_bytes).parts)), self._budget
        spare = budget.memory * (1 - SLACK) + budget.taken - peak
        if not (fits := 3 * size <= max(spare, SLACK * budget.memory)):  # it is copied on its way
            self._warn_once(
                f"computing on threads, since the input is {format_bytes(size)} in this process's "
                "memory; for the workers to share it, write it to a store or persist it with Dask"
            )
        return fits

    def peak_memory(self) -> int:
        return max([0, *self._ask(peak_memory, self._met, self._budget.whole_process)])

    def fold(self, job: Job[T], edges: Array, advance: Advance) -> T:
        addresses, graph, homes = list(self.workers()), dict[Any, Any](), dict[Any, str]()
        threads = job.threads * max(count := len(addresses), self._budget.processes)
        # Spare runs let Dask even out the work. Each needs room to wait, and blocks to repay it.
        runs_each = min(2 ** min(job.waiting // job.threads, 2), len(edges) // (8 * threads))
        runs = split_runs(edges, threads * max(runs_each, 1))

        def add(method: str, home: str, *args: Any) -> tuple[str, int]:
            key = (job.task_name(method), len(graph))
            graph[key], homes[key] = (run, operands, method, *args), home
            return key

        with self._sending(job) as (operands, tasks):
            # A worker is offered the same rows in every sweep, since it may have cached them.
            keys = [add("fold", addresses[i * count // len(runs)], x) for i, x in enumerate(runs)]
            while len(keys) > 2:  # fetching both halves at once is quicker than one more task
                pairs = (keys[i : i + 2] for i in range(0, len(keys), 2))
                keys = [add("merge", homes[x[1]], *x) if len(x) == 2 else x[0] for x in pairs]
            with dask.base.annotate(workers=homes.get, allow_other_workers=True):
                tasks += self._client.get(graph, keys, sync=False)
            gathering: Future[list[T]] = in_background(self._client.gather, tasks)
            return reduce(job.merge, self._wait(job, gathering, int(edges[-1]), advance))

    def stream(self, job: Job[T], edges: Array) -> Generator[T, None, None]:
        # Workers are offered blocks in turn, and are listed again after every eight rounds.
        turns = ((home, len(now)) for now in iter(self.workers, None) for home in list(now) * 8)
        with self._sending(job) as (operands, tasks):
            for rows, (home, count) in zip(spans(edges), turns, strict=False):
                key = (job.task_name("apply"), rows.start)
                with dask.base.annotate(workers=home, allow_other_workers=True):
                    tasks.append(self._client.submit(run, operands, "apply", rows, key=key))
                while len(tasks) >= (count * (job.threads + 1) if rows.stop < edges[-1] else 1):
                    yield self._wait(job, in_background(self._client.gather, tasks.pop(0)))

    def compute(self, job: Job[Any], call: Callable[[Callable[[Array], Any]], Any]) -> Any:
        with self._sending(job) as (operands, _), self._client.as_current():
            return self._wait(job, in_background(call, lambda x: (run, operands, "fold", x)))

    @contextmanager
    def _sending(self, job: Job[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
        """Send ``job``. Give its futures, and a list of tasks to cancel if the sweep fails."""
        # Large inputs and block caches go apart from the job, once for all of their sweeps.
        payload = Payload(job, lambda x: input_bytes(x) > 100_000 or isinstance(x, BlockCache))
        self._sent = {x: self._sent.get(x) or self._send(Payload(x)) for x in payload.parts}
        for blocks in (x for x in payload.parts if isinstance(x, BlockCache)):
            blocks.on_workers = self._ask
            for address in self._met.keys() - blocks.remote.keys():
                blocks.remote[address] = self._send(blocks, workers=address)
        tasks: list[Any] = []
        try:
            yield [self._send(payload), *self._sent.values()], tasks
        except ImportError as error:
            raise ClusterError(f"a worker cannot import {error.name}; install it there") from error
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died on one task, the last at "
                f"{error.last_worker.address}; see their logs, and lower memory if they ran out"
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise ClusterError("the scheduler was lost, or dropped tasks; see its log") from error
        finally:
            if sys.exception() and self._client.status == "running":  # no task may write later
                self._client.cancel(tasks)
                self._ask(stop, job.name)

    def _send(self, value: Any, **where: str) -> Any:
        """Return a future of ``value``. Unlike scattered data, it outlives the loss of a worker."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._client.submit(lambda x: x, value, key=f"operands-{token_hex(16)}", **where)

    def _ask(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Call ``function`` on each worker that can still be reached, and return the answers."""
        with suppress(OSError):
            if self._client.status == "running":
                return list(self._client.run(function, *args, on_error="ignore").values())
        return []

    def _wait(self, job: Job[Any], call: Future[T], rows: int = 0, advance: Any = int) -> T:
        """Return the result of a call to Dask, which would wait for ever if no worker were left."""
        reported = 0
        while not wait([call], POLL).done:
            counts = (x["metrics"].get("bigsvd", {}) for x in self.workers().values())
            if (done := min(sum(x.get(job.name, 0) for x in counts), rows)) > reported:
                advance(done - reported)
                reported = done
        result = call.result()
        advance(rows - reported)
        return result


def _require_same_versions(client: Client) -> None:
    """Refuse a process whose pickles may differ from this one's."""
    found: Any = client.get_versions(packages=["bigsvd"])
    workers = {f"the worker at {address}": x for address, x in found["workers"].items()}
    for who, theirs in ({"the scheduler": found["scheduler"]} | workers).items():
        for name, parts in (("bigsvd", None), ("distributed", None), ("python", 2)):
            here, there = (x["packages"][name] or "missing" for x in (found["client"], theirs))
            if here.split(".")[:parts] != there.split(".")[:parts]:
                message = f"{who} has {name} {there}, but this process has {here}; install the same"
                raise ClusterError(message)
