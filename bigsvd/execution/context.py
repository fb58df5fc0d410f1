"""The budget and the place of computing for the call in progress."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bigsvd.execution.job import Backend
from bigsvd.execution.resources import (
    Resources,
    core_count,
    memory_limit,
    parse_memory,
    release_memory,
    resident_memory,
)
from bigsvd.execution.threads import Threads
from bigsvd.options.running import RunOptions

if TYPE_CHECKING:
    from distributed import Client

LATE_IMPORTS = {"zarr": 25_000_000, "scipy.linalg": 25_000_000, "dask": 10_000_000}
"""Room for the libraries that a job may load after it has been planned."""


@dataclass(frozen=True)
class Context:
    options: RunOptions = RunOptions()  # noqa: RUF009 (frozen)
    whole_process: bool = False
    """Whether ``memory`` bounds the process, as on the command line, or only what a call adds."""
    backend: Backend | None = None
    reserved: int = 0
    supposed: tuple[int, int] | None = None
    """The workers and threads of a cluster to plan for, though it is not running."""


_context: ContextVar[Context] = ContextVar("context", default=Context())  # noqa: B039 (frozen)


@contextmanager
def using(options: RunOptions, whole_process: bool = False) -> Iterator[None]:
    """Apply ``options`` to the calls inside. What they leave unset is inherited."""
    outer = _context.get()
    given = {key: value for key, value in vars(options).items() if value is not None}
    if "memory" in given:
        given["memory"] = parse_memory(given["memory"])
    merged = replace(outer.options, **given)
    backend = outer.backend if merged == outer.options else None
    whole_process = whole_process or outer.whole_process
    with _entered(replace(outer, options=merged, whole_process=whole_process, backend=backend)):
        yield


def inheriting(options: RunOptions) -> AbstractContextManager[None]:
    """Apply ``options``, from the call that made an object, where this call has set none."""
    now = vars(_context.get().options)
    return using(replace(options, **{key: value for key, value in now.items() if value}))


@contextmanager
def computing(local: bool = False) -> Iterator[Backend]:
    """Settle where the sweeps inside run: on the active Dask client, or else on threads.

    ``local`` insists on threads, for work on data that only this process has.
    """
    outer = _context.get()
    backend = outer.backend
    if backend is None or (local and backend.resources.processes):
        backend = _backend(outer, None if local or outer.supposed else _active_client())
    with _entered(replace(outer, backend=backend)):
        yield backend


def remeasuring() -> AbstractContextManager[None]:
    """On threads, let each call inside plan around what the process has loaded by then."""
    outer = _context.get()
    on_cluster = outer.backend and outer.backend.resources.processes
    return _entered(outer if on_cluster else replace(outer, backend=None))


@contextmanager
def reserving(size: int) -> Iterator[None]:
    """Plan the sweeps inside around ``size`` bytes that the caller holds."""
    with computing():
        outer = _context.get()
        with _entered(replace(outer, reserved=outer.reserved + size)):
            yield


def supposing(workers: int, threads: int) -> AbstractContextManager[None]:
    """Plan the sweeps inside as if for such a cluster."""
    return _entered(replace(_context.get(), supposed=(workers, threads), backend=None))


def current_options() -> RunOptions:
    return _context.get().options


def current_resources() -> Resources:
    with computing() as backend:
        whole, held = backend.resources, _context.get().reserved
        return replace(whole, memory=whole.memory - held, taken=whole.taken + held)


def scratch_folder() -> Path | None:
    return _context.get().options.scratch


def late_imports(loaded: Container[str] = ()) -> int:
    return sum(size for name, size in LATE_IMPORTS.items() if name not in loaded)


def bounds_whole_process() -> bool:
    return _context.get().whole_process


@contextmanager
def _entered(context: Context) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def _backend(context: Context, client: Client | None) -> Backend:
    if client is not None:
        from bigsvd.execution.cluster import Cluster

        return Cluster(client, context.options)
    options = context.options
    budget = int(options.memory or memory_limit() // 2)
    taken = 0
    if context.whole_process and options.memory:
        release_memory()
        taken = resident_memory() + late_imports(sys.modules)
    processes, threads = context.supposed or (0, options.workers or core_count())
    return Threads(Resources(budget - taken, threads, processes, taken))


def _active_client() -> Client | None:
    if "distributed" not in sys.modules:  # then there is no client, and importing it is slow
        return None
    from distributed import Client

    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client
