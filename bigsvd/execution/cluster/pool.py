"""Tracks the workers of a cluster, checks each as it arrives, and finds the budget they allow."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import dask
from distributed import Client

from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget, late_imports
from bigsvd.execution.cluster import worker
from bigsvd.execution.resources import format_bytes, memory_limit, resident_memory
from bigsvd.options.cluster import WAIT
from bigsvd.options.running import RunOptions

REFRESH = 0.25
"""Seconds between polls of the scheduler."""
USABLE = 0.7
"""Dask begins to spill at this share of a worker's limit, and pauses the worker at 0.8."""

log = logging.getLogger("bigsvd")


class WorkerPool:
    """The workers of ``client``. It waits for ``wanted`` at first, and later for at least one."""

    def __init__(self, client: Client, wanted: int = 1) -> None:
        self.client = client
        self.owners: list[str] = []
        """The address that owns each equal share of the rows. A newcomer takes a lost worker's."""
        self.alive: dict[str, worker.Description] = {}
        self.progress: list[tuple[str, int, int]] = []
        """Each running task's job name, run and rows done, as of its worker's last heartbeat."""
        self._hosts: dict[str, str] = {}
        self._due = 0.0
        self.refresh(wanted)

    def refresh(self, wanted: int = 1) -> bool:
        """If a poll is due, poll until ``wanted`` workers are up. Return whether it was due."""
        if time.monotonic() < self._due:
            return False
        wait = float(dask.config.get("bigsvd.wait", WAIT))
        deadline, logged = time.monotonic() + wait, False
        while (count := self._poll()) < wanted:
            if time.monotonic() > deadline:
                raise ClusterError(self._timeout_message(count, wanted, wait))
            if not logged:
                log.info("waiting up to %g s for workers: %d of %d are up", wait, count, wanted)
            logged = True
            time.sleep(REFRESH)
        self._due = time.monotonic() + REFRESH * max(count / 50, 1)
        return True

    def ask(
        self, function: Callable[..., Any], *args: Any, workers: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Call ``function`` on each living worker, and return its result or error by address."""
        alive = self.client.nthreads()
        asked = [address for address in workers or self.alive if address in alive]
        answers = self.client.run(function, *args, workers=asked, on_error="return")
        return {address: x for address, x in answers.items() if not isinstance(x, OSError)}

    def budget(self, options: RunOptions, whole_process: bool) -> Budget:
        """Return what the weakest worker can give, and at most the user's ``memory``."""
        workers, neighbours = self.alive.values(), Counter(self._hosts.values())
        limits = [
            x.limit or x.machine_memory // neighbours[self._hosts[address]]
            for address, x in self.alive.items()
        ]
        spare = min(int(USABLE * top) - x.resident for top, x in zip(limits, workers, strict=True))
        spare -= late_imports()
        if spare <= 0:
            raise ClusterError(
                f"a worker has no room left within its limit of {format_bytes(min(limits))}; "
                "give the workers more memory"
            )
        taken = 0
        if whole_process and options.memory:
            taken = max(resident_memory(), *(x.resident for x in workers)) + late_imports()
        # The driver, which runs here, plans within the same figure.
        memory = min(spare, int(options.memory or memory_limit() // 2) - taken)
        threads = min(x.threads for x in workers)
        return Budget(memory, threads, len(workers), taken, options, whole_process)

    def _poll(self) -> int:
        """Bring the lists up to date from the scheduler, and return the number of workers."""
        if self.client.status != "running":
            raise ClusterError("the connection to the scheduler was lost; see the scheduler's log")
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        self._hosts = {address: entry["host"] for address, entry in found.items()}
        self.alive = {address: x for address, x in self.alive.items() if address in found}
        self.progress = [x for e in found.values() for x in e["metrics"].get(worker.PROGRESS, ())]
        if newcomers := found.keys() - self.alive.keys():
            self._admit(newcomers)
        return len(self.alive)

    def _admit(self, newcomers: set[str]) -> None:
        for address, answer in self.ask(worker.versions, workers=newcomers).items():
            require_same_versions(f"the worker at {address}", answer)
        for address, description in sorted(self.ask(worker.describe, workers=newcomers).items()):
            if isinstance(description, Exception):
                raise ClusterError(f"the worker at {address} is unfit: {description}")
            self.alive[address] = description
            if address not in self.owners:
                lost = (i for i, owner in enumerate(self.owners) if owner not in self.alive)
                share = next(lost, len(self.owners))
                self.owners[share : share + 1] = [address]  # replaces, or appends

    def _timeout_message(self, count: int, wanted: int, wait: float) -> str:
        if count or not self.owners:
            return (
                f"{count} of {wanted} workers came up within wait={wait:g} s; start the rest, see "
                "their logs and the queue, raise wait or lower min_workers"
            )
        return f"every worker was lost, and none came back within wait={wait:g} s; see their logs"


def require_same_versions(who: str, theirs: dict[str, str] | Exception) -> None:
    ours = worker.versions()
    if isinstance(theirs, Exception):
        raise ClusterError(
            f"{who} cannot load bigsvd ({theirs}); install bigsvd {ours['bigsvd']} there"
        )
    for name, version in ours.items():
        if theirs.get(name) != version:
            raise ClusterError(
                f"{who} has {name} {theirs.get(name)}, but this process has {version}; "
                "install the same version on both"
            )
