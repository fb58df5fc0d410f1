"""Who folds which run of blocks, and who merges what. Bookkeeping only: nothing here is sent.

The tree is fixed before the sweep starts, so the answer does not depend on who does what. A
worker takes its own stretch of runs in order, and then helps others from the end of theirs.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bigsvd.execution.planner import Schedule


class Node(NamedTuple):
    """The result of the runs from ``first`` up to ``stop``."""

    first: int
    stop: int

    @property
    def children(self) -> tuple[Node, ...]:
        size = self.stop - self.first
        if size == 1:
            return ()
        middle = self.first + (1 << (size - 1).bit_length() - 1)
        return Node(self.first, middle), Node(middle, self.stop)


def count_runs(schedule: Schedule, workers: int) -> int:
    """Up to four for each thread: each doubling leaves one more accumulator waiting."""
    blocks, lanes = len(schedule.edges) - 1, workers * schedule.threads
    runs = min(lanes, blocks)
    for _ in range(min(schedule.waiting // schedule.threads, 2)):
        runs *= 2 if 8 * runs <= blocks else 1
    return runs


class Tree:
    def __init__(self, runs: int, seats: list[str], threads: int, waiting: int) -> None:
        self.root, self._threads, self._room = Node(0, runs), threads, threads + waiting
        self._queues: dict[str, deque[int]] = {seat: deque() for seat in seats}
        for run in range(runs):
            self._queues[seats[run * len(seats) // runs]].append(run)
        self._parents = {child: node for node in _below(self.root) for child in node.children}
        self._homes: dict[Node, str] = {}
        """The worker of each node that has been started, and not yet merged."""
        self._held, self._folding = Counter[str](), Counter[str]()
        self._unfinished, self._unstarted = 0, runs

    def start(self, workers: Collection[str]) -> Iterator[tuple[Node, str]]:
        """The nodes to start now, each with its worker. A merge follows its two children."""
        for helping in (False, True):
            for worker in workers:
                while self._unstarted and self._has_room(worker):
                    queue = self._queues.get(worker)
                    if not (queue or helping):
                        break
                    run = queue.popleft() if queue else self._take_over(workers)
                    yield from self._begin(Node(run, run + 1), worker)

    def finish(self, node: Node) -> None:
        self._unfinished -= 1
        if not node.children:
            self._folding[self._homes[node]] -= 1
            return
        for child in node.children:
            self._held[self._homes[child]] -= 1
        self._held[self._homes[node]] += 1

    def _has_room(self, worker: str) -> bool:
        # If nothing is under way, nothing will ever make room.
        free = self._folding[worker] < self._threads and self._held[worker] < self._room
        return free or not self._unfinished

    def _take_over(self, workers: Collection[str]) -> int:
        """A run of a lost worker, or else of the one with most left."""
        queues = self._queues
        owners = (seat for seat, queue in queues.items() if queue)
        return queues[max(owners, key=lambda x: (x not in workers, len(queues[x])))].pop()

    def _begin(self, node: Node, worker: str) -> Iterator[tuple[Node, str]]:
        self._unstarted -= 1
        self._folding[worker] += 1
        self._held[worker] += 1
        while True:
            self._homes[node] = worker
            self._unfinished += 1
            yield node, worker
            parent = self._parents.get(node)
            if parent is None or not all(child in self._homes for child in parent.children):
                return
            node = parent


def _below(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _below(child)
