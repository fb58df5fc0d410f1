"""The reduction tree of a sweep: which worker folds each run of blocks, and which merges results.

Nothing here is sent. The tree is fixed before the sweep starts, so the answer does not depend on
who does what. A worker takes its own share of the runs in order, and then steals from the others.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple


class Node(NamedTuple):
    """Stands for the merged result of the runs from ``first`` up to ``stop``."""

    first: int
    stop: int

    @property
    def children(self) -> tuple[Node, ...]:
        size = self.stop - self.first
        if size == 1:
            return ()
        middle = self.first + 2 ** ((size - 1).bit_length() - 1)  # the largest power below size
        return Node(self.first, middle), Node(middle, self.stop)


def count_runs(blocks: int, workers: int, threads: int, waiting: int) -> int:
    """Return 1, 2 or 4 runs for each thread. Each doubling leaves one more accumulator waiting."""
    runs = min(workers * threads, blocks)
    for _ in range(min(waiting // threads, 2)):
        runs *= 2 if 8 * runs <= blocks else 1
    return runs


class Tree:
    """Assigns nodes so that a worker folds ``threads`` runs and holds ``waiting`` more at most."""

    def __init__(self, runs: int, owners: list[str], threads: int, waiting: int) -> None:
        self.root, self._threads, self._most_held = Node(0, runs), threads, threads + waiting
        self._queues: dict[str, deque[int]] = {owner: deque() for owner in owners}
        for run in range(runs):
            self._queues[owners[run * len(owners) // runs]].append(run)
        self._parents = {child: node for node in _subtree(self.root) for child in node.children}
        self._assigned: dict[Node, str] = {}
        """The worker of each node that has been started, and not yet merged."""
        self._held, self._folding = Counter[str](), Counter[str]()
        """For each worker, the accumulators that it holds, and the runs that it is folding."""
        self._unfinished, self._unstarted = 0, runs

    def start(self, workers: Collection[str]) -> Iterator[tuple[Node, str]]:
        """Yield the nodes to start now, each with its worker. A merge follows its two children."""
        for stealing in (False, True):
            for worker in workers:
                while self._unstarted and self._has_room(worker):
                    queue = self._queues.get(worker)
                    if not (queue or stealing):
                        break
                    run = queue.popleft() if queue else self._steal(workers)
                    yield from self._begin(Node(run, run + 1), worker)

    def finish(self, node: Node) -> None:
        self._unfinished -= 1
        if not node.children:
            self._folding[self._assigned[node]] -= 1
            return
        for child in node.children:
            self._held[self._assigned[child]] -= 1
        self._held[self._assigned[node]] += 1

    def _has_room(self, worker: str) -> bool:
        # If nothing is under way, nothing will ever make room.
        free = self._folding[worker] < self._threads and self._held[worker] < self._most_held
        return free or not self._unfinished

    def _steal(self, workers: Collection[str]) -> int:
        """Take the last run of a lost worker, or else of the one with most left."""
        queues = self._queues
        busy = (owner for owner, queue in queues.items() if queue)
        return queues[max(busy, key=lambda x: (x not in workers, len(queues[x])))].pop()

    def _begin(self, node: Node, worker: str) -> Iterator[tuple[Node, str]]:
        """Yield the leaf ``node``, and then each ancestor whose children have both started."""
        self._unstarted -= 1
        self._folding[worker] += 1
        self._held[worker] += 1
        while True:
            self._assigned[node] = worker
            self._unfinished += 1
            yield node, worker
            parent = self._parents.get(node)
            if parent is None or not all(child in self._assigned for child in parent.children):
                return
            node = parent


def _subtree(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _subtree(child)
