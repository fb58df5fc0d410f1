"""The budget and the place of computing for the call in progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import (
    parse_memory,
)
from bigsvd.options.cluster import ComputeConfig
from bigsvd.options.running import RunOptions

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Context:
    options: RunOptions = RunOptions()  # noqa: RUF009 (frozen)
    whole_process: bool = False
    """Whether ``memory`` bounds the process, as on the command line, or only what a call adds."""
    budget: Budget | None = None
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
    budget = outer.budget if merged == outer.options else None
    whole_process = whole_process or outer.whole_process
    with _entered(replace(outer, options=merged, whole_process=whole_process, budget=budget)):
        yield


def inheriting(options: RunOptions) -> AbstractContextManager[None]:
    """Apply ``options``, from the call that made an object, where this call has set none."""
    now = vars(_context.get().options)
    return using(replace(options, **{key: value for key, value in now.items() if value}))


def inherited_options(remembered: RunOptions | None = None) -> RunOptions:
    with inheriting(remembered or RunOptions()):
        return _context.get().options


def supposed_budget(config: ComputeConfig) -> Budget:
    if not config.distributed:
        return budget_for()
    given = config.arguments or {}
    processes = given.get("processes") or 1  # for each of a batch system's jobs
    threads = given.get("threads_per_worker") or given.get("cores", 1) // processes
    return replace(budget_for(local=True), processes=config.workers or 1, threads=max(threads, 1))


def budget_for(remembered: RunOptions | None = None, *, local: bool = False) -> Budget:
    """Return the budget of a public call that starts now: on the active Dask client, or on threads.

    Only a verb, or a public method of a result, calls this. It passes the value down. A result
    gives the options that it ``remembered`` from the call that made it, and those that the user
    has set since take their place.
    """
    with inheriting(remembered or RunOptions()):
        return _budget(_context.get(), local)


@contextmanager
def computing(local: bool = False) -> Iterator[None]:
    outer = _context.get()
    budget = outer.budget or _budget(outer, local)
    with _entered(replace(outer, budget=budget.local() if local else budget)):
        yield


def remeasuring() -> AbstractContextManager[None]:
    outer = _context.get()
    return _entered(outer if outer.budget and outer.budget.cluster else replace(outer, budget=None))


@contextmanager
def reserving(size: int) -> Iterator[None]:
    with _entered(replace(_context.get(), budget=current_budget().less(size))):
        yield


def supposing(workers: int, threads: int) -> AbstractContextManager[None]:
    """Plan the sweeps inside as if for such a cluster."""
    return _entered(replace(_context.get(), supposed=(workers, threads), budget=None))


def current_options() -> RunOptions:
    return _context.get().options


def current_budget() -> Budget:
    return _context.get().budget or _budget(_context.get())


def scratch_folder() -> Path | None:
    return _context.get().options.scratch


def bounds_whole_process() -> bool:
    return _context.get().whole_process


@contextmanager
def _entered(context: Context) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def _budget(context: Context, local: bool = False) -> Budget:
    if client := None if local or context.supposed else _active_client():
        from bigsvd.execution.cluster.backend import cluster_budget

        return cluster_budget(client, context.options, context.whole_process)
    budget = Budget.on_threads(context.options, context.whole_process)
    processes, threads = context.supposed or (0, budget.threads)
    return replace(budget, processes=processes, threads=threads)


def _active_client() -> Client | None:
    if "distributed" not in sys.modules:  # then there is no client, and importing it is slow
        return None
    from distributed import Client

    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client
