"""Sends the tasks of one sweep to workers, and brings back results and failures."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import Any, TypeAlias
from weakref import WeakSet

from dask.utils import funcname
from distributed import Future, KilledWorker
from distributed.comm.core import CommClosedError

from bigsvd.errors import ClusterError
from bigsvd.execution.cluster import worker
from bigsvd.execution.cluster.parcel import HOLDERS, Parcel, found_in, held_bytes
from bigsvd.execution.cluster.roster import REFRESH, Roster
from bigsvd.execution.job import Job, T
from bigsvd.execution.kept import Shelf
from bigsvd.execution.planner import Schedule

Task: TypeAlias = "Future[Any]"
Sent: TypeAlias = "dict[Any, Task]"
"""The parcels of the in-memory inputs that the last sweep read, for the next to use again."""

OWN_PARCEL = 100_000
"""An in-memory input of this many bytes is sent once for all the sweeps over it."""
DRAIN = 10.0
"""Seconds that the running tasks of an abandoned sweep get to finish their blocks."""


class Dispatch:
    def __init__(self, roster: Roster, sent: Sent, sweep: worker.Sweep) -> None:
        self.roster, self.name, self._client = roster, sweep.name, roster.client
        self._tasks: WeakSet[Task] = WeakSet()
        self._shelves = found_in(sweep.job, Shelf)
        holders = [x for x in found_in(sweep.job, HOLDERS) if held_bytes(x) >= OWN_PARCEL]
        for holder in sent.keys() - holders:
            del sent[holder]
        sent.update({x: self._send(Parcel.of(x)) for x in holders if x not in sent})
        numbers = {id(holder): number for number, holder in enumerate(sent)}
        self._parcels = [self._send(Parcel.of(sweep, lambda x: numbers.get(id(x)))), *sent.values()]

    def submit(
        self, function: Callable[..., Any], place: tuple[int, ...], address: str, *args: Any
    ) -> Task:
        """Run a task on the worker at ``address``; if that is lost, Dask finds another."""
        for shelf in self._shelves:
            self._hold_open(shelf, address)
        task = self._client.submit(
            function,
            self._parcels,
            *args,
            key=(funcname(function), self.name, *place),
            workers=[address],
            allow_other_workers=True,
            priority=function is worker.merge_pair,  # it frees memory
        )
        self._tasks.add(task)
        return task

    def progress(self) -> list[tuple[int, int]]:
        """The runs under way, and the rows that each has done."""
        return [(run, rows) for name, run, rows in self.roster.progress if name == self.name]

    def result(self, task: Task) -> Any:
        """Dask's own ``result`` would wait for ever if the workers were gone."""

        async def fetch() -> Any:
            return await task

        loop: Any = self._client.loop
        fetching = asyncio.run_coroutine_threadsafe(fetch(), loop.asyncio_loop)
        try:
            while not wait([fetching], REFRESH).done:
                self.roster.refresh()
            return fetching.result()
        finally:
            fetching.cancel()

    def abandon(self) -> None:
        """Stop the tasks and wait for them, so that none writes after its caller has cleaned up."""
        if self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._tasks))
                self.roster.ask(worker.drained, self.name, DRAIN)

    def _send(self, parcel: Parcel) -> Task:
        # Scattered data is lost with its worker, but a task's result is made again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(worker.hold, parcel, key=f"operands-{token_hex(16)}")

    def _hold_open(self, shelf: Shelf, address: str) -> None:
        """A worker's shelf is a task's result, so Dask frees it even if this process is killed."""
        if not shelf.abroad:
            shelf.closing.callback(self._close_abroad, self.roster, shelf)
        if address not in shelf.abroad:
            key = f"shelf-{token_hex(16)}"
            shelf.abroad[address] = self._client.submit(
                worker.hold, shelf, key=key, workers=[address], priority=2
            )

    @staticmethod
    def _close_abroad(roster: Roster, shelf: Shelf) -> None:
        if roster.client.status == "running":
            with suppress(OSError):
                roster.ask(Shelf.close, shelf)


@contextmanager
def dispatching(
    roster: Roster, sent: Sent, job: Job[T], merge: Callable[[T, T], T], schedule: Schedule
) -> Iterator[Dispatch]:
    roster.refresh()
    dispatch = Dispatch(roster, sent, worker.Sweep(token_hex(16), schedule.threads, job, merge))
    try:
        yield dispatch
    except BaseException as error:
        dispatch.abandon()
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died on one task, the last at "
                f"{error.last_worker.address}; see their logs, and lower memory if they ran out"
            ) from error
        if isinstance(error, CancelledError | CommClosedError):
            raise ClusterError(
                "the scheduler was lost, or dropped the job's tasks; see its log, and run again"
            ) from error
        raise
