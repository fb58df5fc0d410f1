"""Saves the state of iterative methods, so that a failed job resumes from its last sweep."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array

_job: ContextVar[tuple[Path, Iterator[int]] | None] = ContextVar("checkpoints", default=None)
"""The running job's folder, and a counter that numbers its loops."""


@contextmanager
def checkpointing(folder: Path | None) -> Iterator[None]:
    """Have each ``Checkpoint`` that is made inside save to ``folder``, or with None, nowhere.

    The caller gives each distinct job a folder of its own, and removes it when the job is done.
    """
    token = _job.set((folder, count()) if folder else None)
    try:
        yield
    finally:
        _job.reset(token)


class Checkpoint:
    """The saved state of one loop. Outside ``checkpointing`` it holds nothing."""

    def __init__(self, name: str) -> None:
        # A job may run several loops of one kind. They are told apart by their order.
        job = _job.get()
        self._path = job[0] / f"{next(job[1])}-{name}.npz" if job else None
        self._next_save = 0.0

    def load(self) -> dict[str, Array] | None:
        """Return the state that this loop last saved, or None if it must start afresh."""
        if self._path is None or not self._path.exists():
            return None
        with np.load(self._path) as stored:
            return dict(stored)

    def save(self, state: Mapping[str, Any]) -> None:
        """Store ``state``, unless saving this often would take over a tenth of the time."""
        started = time.monotonic()
        if self._path is None or started < self._next_save:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self._path.with_suffix(".partial.npz")
        np.savez(unfinished, **state)
        unfinished.replace(self._path)
        self._next_save = started + 10 * (time.monotonic() - started)
