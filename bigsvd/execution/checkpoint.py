"""Lets an iterative driver carry on from its last finished sweep."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array

_folder: ContextVar[Path | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpointing(folder: Path | None) -> Iterator[None]:
    """Keep the state of the drivers inside in ``folder``, or nowhere.

    The caller gives each distinct job a folder of its own, and removes it when the job is done.
    """
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


class Checkpoint:
    """The saved state of one loop. Outside ``checkpointing`` it holds nothing."""

    def __init__(self, name: str) -> None:
        folder = _folder.get()
        self._path = folder / f"{name}.npz" if folder else None
        self._due = 0.0

    def load(self) -> dict[str, Array] | None:
        if self._path is None or not self._path.exists():
            return None
        with np.load(self._path) as stored:
            return dict(stored)

    def save(self, state: Mapping[str, Any]) -> None:
        """Store ``state``, unless saving this often would take over a tenth of the time."""
        started = time.monotonic()
        if self._path is None or started < self._due:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self._path.with_suffix(".partial.npz")
        np.savez(unfinished, **state)
        unfinished.replace(self._path)
        self._due = started + 10 * (time.monotonic() - started)
