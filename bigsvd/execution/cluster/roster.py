"""The workers of a cluster, checked as they arrive, and what they have to offer."""

from __future__ import annotations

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

REFRESH = 0.25
"""Seconds between looks at who is there."""
USABLE = 0.7
"""Dask begins to spill at this share of a worker's limit, and pauses the worker at 0.8."""

log = logging.getLogger("bigsvd")


class Roster:
    """Waits for ``wanted`` workers, and then for one whenever none is left."""

    def __init__(self, client: Client, wanted: int = 1) -> None:
        self.client = client
        self.seats: list[str] = []
        """A worker keeps its place here, and so its rows; a newcomer takes a lost one's."""
        self.present: dict[str, worker.Description] = {}
        self.progress: list[tuple[str, int, int]] = []
        """Each running task's sweep, run and rows done, as of its worker's last heartbeat."""
        self._hosts: dict[str, str] = {}
        self._due = 0.0
        self.refresh(wanted)

    def refresh(self, wanted: int = 1) -> bool:
        """Look again, if it is time to, and say whether it was."""
        if time.monotonic() < self._due:
            return False
        wait = float(dask.config.get("bigsvd.wait", WAIT))
        deadline, told = time.monotonic() + wait, False
        while (count := self._look()) < wanted:
            if time.monotonic() > deadline:
                raise ClusterError(self._absence(count, wanted, wait))
            if not told:
                log.info("waiting up to %g s for workers: %d of %d are up", wait, count, wanted)
            told = True
            time.sleep(REFRESH)
        self._due = time.monotonic() + REFRESH * max(count / 50, 1)
        return True

    def ask(
        self, function: Callable[..., Any], *args: Any, workers: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Each worker's answer, or the exception that it raised. Lost workers give none."""
        alive = self.client.nthreads()
        asked = [address for address in workers or self.present if address in alive]
        answers = self.client.run(function, *args, workers=asked, on_error="return")
        return {address: x for address, x in answers.items() if not isinstance(x, OSError)}

    def budget(self, memory: int | None, whole_process: bool) -> Budget:
        """What the weakest worker can give, and at most ``memory``."""
        workers, neighbours = self.present.values(), Counter(self._hosts.values())
        limits = [
            x.limit or x.machine_memory // neighbours[self._hosts[address]]
            for address, x in self.present.items()
        ]
        spare = min(int(USABLE * top) - x.resident for top, x in zip(limits, workers, strict=True))
        spare -= late_imports()
        if spare <= 0:
            raise ClusterError(
                f"a worker has no room left within its limit of {format_bytes(min(limits))}; "
                "give the workers more memory"
            )
        taken = 0
        if whole_process and memory:
            taken = max(resident_memory(), *(x.resident for x in workers)) + late_imports()
        # The driver, which runs here, plans within the same figure.
        budget = min(spare, (memory or memory_limit() // 2) - taken)
        return Budget(budget, min(x.threads for x in workers), len(workers), taken)

    def _look(self) -> int:
        if self.client.status != "running":
            raise ClusterError("the connection to the scheduler was lost; see the scheduler's log")
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        self._hosts = {address: entry["host"] for address, entry in found.items()}
        self.present = {address: x for address, x in self.present.items() if address in found}
        self.progress = [x for e in found.values() for x in e["metrics"].get(worker.PROGRESS, ())]
        if newcomers := found.keys() - self.present.keys():
            self._admit(newcomers)
        return len(self.present)

    def _admit(self, newcomers: set[str]) -> None:
        for address, answer in self.ask(worker.versions, workers=newcomers).items():
            require_same_versions(f"the worker at {address}", answer)
        for address, description in sorted(self.ask(worker.describe, workers=newcomers).items()):
            if isinstance(description, Exception):
                raise ClusterError(f"the worker at {address} is unfit: {description}")
            self.present[address] = description
            if address not in self.seats:
                free = (i for i, seated in enumerate(self.seats) if seated not in self.present)
                seat = next(free, len(self.seats))
                self.seats[seat : seat + 1] = [address]

    def _absence(self, count: int, wanted: int, wait: float) -> str:
        if count or not self.seats:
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
