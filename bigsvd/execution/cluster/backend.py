"""Drives a sweep from the client, handing out a bounded number of tasks as workers come free."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from operator import add
from queue import Empty, SimpleQueue
from typing import cast

from dask.system import CPU_COUNT
from distributed import Client

from bigsvd.execution.cluster import worker
from bigsvd.execution.cluster.dispatch import Dispatch, Sent, Task, dispatching
from bigsvd.execution.cluster.parcel import held_bytes
from bigsvd.execution.cluster.roster import REFRESH, Roster
from bigsvd.execution.cluster.tree import Node, Tree, count_runs
from bigsvd.execution.context import bounds_whole_process
from bigsvd.execution.job import Job, T, split_runs
from bigsvd.execution.planner import SLACK, Schedule
from bigsvd.execution.progress import Advance
from bigsvd.execution.resources import format_bytes, parse_memory
from bigsvd.execution.threads import Threads
from bigsvd.options.running import RunOptions

log = logging.getLogger("bigsvd")


class Cluster:
    """The backend for one call. It plans from the workers that are there when the call begins."""

    def __init__(self, client: Client, options: RunOptions) -> None:
        self._roster = Roster(client)
        memory = parse_memory(options.memory) if options.memory else None
        self._whole_process = bounds_whole_process()
        self.budget = self._roster.budget(memory, self._whole_process)
        self._here = Threads(replace(self.budget, threads=CPU_COUNT, processes=0))
        self._sent: Sent = {}
        self._told = False

    def fold(
        self, job: Job[T], merge: Callable[[T, T], T], schedule: Schedule, advance: Advance
    ) -> T:
        if self._stays_here(job, schedule):
            return self._here.fold(job, merge, schedule, advance)
        with dispatching(self._roster, self._sent, job, merge, schedule) as dispatch:
            return cast(T, dispatch.result(_fold(dispatch, schedule, advance)))

    def stream(self, job: Job[T], schedule: Schedule) -> Generator[T, None, None]:
        if self._stays_here(job, schedule):
            yield from self._here.stream(job, schedule)
            return
        ahead: deque[tuple[Task, str]] = deque()
        load: Counter[str] = Counter()
        with dispatching(self._roster, self._sent, job, add, schedule) as dispatch:
            for start, stop in pairwise(map(int, schedule.edges)):
                position = start / schedule.edges[-1]
                while load[address := self._least_loaded(load, position)] > schedule.threads:
                    load[ahead[0][1]] -= 1
                    yield dispatch.result(ahead.popleft()[0])
                task = dispatch.submit(worker.apply_block, (start,), address, slice(start, stop))
                ahead.append((task, address))
                load[address] += 1
            while ahead:
                yield dispatch.result(ahead.popleft()[0])

    def peak_memory(self) -> int:
        arrivals = self._roster.present
        clocks = {address: x.clock for address, x in arrivals.items()}
        return max(
            (
                peak if self._whole_process else peak - arrivals[address].resident
                for address, peak in self._roster.ask(worker.peak_since, clocks).items()
            ),
            default=0,
        )

    def _least_loaded(self, load: Counter[str], position: float) -> str:
        """Of equals, the worker that folds the rows around ``position``, and may have kept them."""
        self._roster.refresh()
        seats = self._roster.seats
        home = seats[int(position * len(seats))]
        return min(self._roster.present, key=lambda address: (load[address], address != home))

    def _stays_here(self, job: Job[T], schedule: Schedule) -> bool:
        """Whether the input is an array in this process, too large to copy to every worker."""
        size, budget = held_bytes(job.source), self.budget
        spare = budget.memory * (1 - SLACK) + budget.taken - schedule.memory
        if 3 * size <= max(spare, SLACK * budget.memory):  # it is copied on its way, too
            return False
        if not self._told:
            log.warning(
                "computing on threads, since the input is %s in this process's memory; "
                "for the workers to share it, write it to a store or persist it with Dask",
                format_bytes(size),
            )
        self._told = True
        return True


def _fold(dispatch: Dispatch, schedule: Schedule, advance: Advance) -> Task:
    """Run the tree until its root is done or a task fails, and return that task."""
    roster = dispatch.roster
    runs = split_runs(schedule.edges, count_runs(schedule, len(roster.seats)))
    tree = Tree(len(runs), roster.seats, schedule.threads, schedule.waiting)
    tasks: dict[Node, Task] = {}
    finished: SimpleQueue[tuple[Node, Task]] = SimpleQueue()
    counted: Counter[int] = Counter()

    def begin(node: Node, address: str) -> None:
        if node.children:
            parts = (tasks[child] for child in node.children)
            tasks[node] = dispatch.submit(worker.merge_pair, node, address, *parts)
        else:
            tasks[node] = dispatch.submit(worker.fold_run, node, address, runs[node.first])
        tasks[node].add_done_callback(lambda task: finished.put((node, task)))

    def count(progress: Iterable[tuple[int, int]]) -> None:
        for run, rows in progress:
            if rows > counted[run]:  # and not a run that began again
                advance(rows - counted[run])
                counted[run] = rows

    while True:
        for node, address in tree.start(roster.present):
            begin(node, address)
        if roster.refresh():
            count(dispatch.progress())
        with suppress(Empty):
            node, task = finished.get(timeout=REFRESH)
            if task.status in ("error", "cancelled"):
                return task
            count((run, int(runs[run][-1] - runs[run][0])) for run in range(*node))
            if node == tree.root:
                return task
            tree.finish(node)
            for child in node.children:
                del tasks[child]
