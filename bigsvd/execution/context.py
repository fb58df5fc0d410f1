"""Holds the user's ``memory``, ``workers`` and ``scratch``, and makes a ``Budget`` of them.

They are in a context variable so that a verb inherits them from whatever encloses it, such as a
pipeline that runs the user's own function. Below a public call, the budget is a parameter.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias

from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import parse_memory
from bigsvd.options.cluster import ComputeConfig
from bigsvd.options.running import RunOptions, ScratchUrl

Location: TypeAlias = tuple[str, Mapping[str, Any] | None]
"""A path, a glob or a URL, with its storage options."""
_UNSET = RunOptions()
_settings = ContextVar("settings", default=(_UNSET, False))
"""The options in force, and whether ``memory`` bounds the whole process."""
_storage = ContextVar[Mapping[str, Any] | None]("storage", default=None)
"""The storage options of the outermost call that has any."""


@contextmanager
def using(
    options: RunOptions, whole_process: bool = False, storage: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Apply ``options`` to the calls inside. What they leave unset is inherited.

    With ``whole_process``, ``memory`` bounds all that the process holds, not only what a call adds.
    A scratch URL is opened with the outermost ``storage`` options, such as a pipeline's.
    """
    storage = _storage.get() or storage
    if type(options.scratch) is str:
        url = ScratchUrl(options.scratch)
        url.storage_options, options = storage, replace(options, scratch=url)
    outer, already_whole = _settings.get()
    token = _settings.set((_overridden(outer, options), whole_process or already_whole))
    storage_token = _storage.set(storage)
    try:
        yield
    finally:
        _storage.reset(storage_token)
        _settings.reset(token)


def inherited_options(remembered: RunOptions | None = None) -> RunOptions:
    """Return the options in force, and for any that is unset, what a result ``remembered``."""
    return _overridden(remembered or _UNSET, _settings.get()[0])


def budget_for(remembered: RunOptions | None = None, *, local: bool = False) -> Budget:
    """Return the budget of a public call that starts now, with ``inherited_options(remembered)``.

    It is for the active Dask client's workers, or for threads if ``local`` or there is none.
    Only a verb, a stage or a public method of a result calls this, and passes the value down.
    """
    options, whole_process = inherited_options(remembered), _settings.get()[1]
    if not local and (client := _active_client()):
        from bigsvd.execution.cluster.backend import DaskCluster

        return DaskCluster(client).budget(Budget.on_threads(options, whole_process))
    return Budget.on_threads(options, whole_process)


@contextmanager
def connected(
    config: ComputeConfig, reads: Iterable[Location] = (), writes: Iterable[Location] = ()
) -> Iterator[None]:
    """Run the sweeps inside where ``config`` says, once every worker reaches these paths.

    It loads Dask's ``distributed`` only if the config names a cluster.
    """
    with ExitStack() as stack:
        stack.enter_context(using(config.run_options))
        if config.distributed:
            from bigsvd.execution.cluster.launch import launch, require_access

            if scratch := inherited_options().scratch:
                writes = [*writes, (str(scratch), getattr(scratch, "storage_options", None))]
            client = launch(config, stack)
            for locations, write in ((reads, False), (writes, True)):
                for url, options in locations:
                    require_access(client, url, options, write)
        yield


def supposed_budget(config: ComputeConfig) -> Budget:
    """Return a budget for planning on the cluster that ``config`` names, and start nothing."""
    if not config.distributed:
        return budget_for()
    given = config.arguments or {}
    processes = given.get("processes") or 1  # for each of a batch system's jobs
    threads = given.get("threads_per_worker") or given.get("cores", 1) // processes
    return replace(budget_for(local=True), processes=config.workers or 1, threads=max(threads, 1))


def _overridden(base: RunOptions, overrides: RunOptions) -> RunOptions:
    """Return ``base`` with each option that ``overrides`` sets, and with ``memory`` in bytes."""
    if overrides is _UNSET and not isinstance(base.memory, str):
        return base
    merged = replace(base, **{key: x for key, x in vars(overrides).items() if x is not None})
    return merged if merged.memory is None else replace(merged, memory=parse_memory(merged.memory))


def _active_client() -> Any:
    """Return Dask's current ``Client``, or None."""
    if "distributed" in sys.modules:  # otherwise there is no client, and importing it is slow
        from distributed import Client

        with suppress(ValueError):
            return Client.current()
    return None
