"""Applies a compute config. It loads Dask's ``distributed`` only if the config names a cluster."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from bigsvd.execution.context import supposing, using
from bigsvd.options.cluster import ComputeConfig

Location: TypeAlias = str | os.PathLike[str] | tuple[str, Mapping[str, Any] | None]
"""A path, a glob or a URL, alone or with its storage options."""


@contextmanager
def connected(
    config: ComputeConfig, reads: Iterable[Location] = (), writes: Iterable[Location] = ()
) -> Iterator[None]:
    """Run the sweeps inside where ``config`` says, once every worker reaches these paths."""
    with ExitStack() as stack:
        if config.distributed:
            from bigsvd.execution.cluster.launch import launched

            writes = [*writes, config.scratch] if config.scratch else writes
            stack.enter_context(launched(config, map(_parts, reads), map(_parts, writes)))
        stack.enter_context(using(config.run_options))
        yield


@contextmanager
def supposed(config: ComputeConfig) -> Iterator[None]:
    """Plan the sweeps inside for the cluster that ``config`` describes, and start nothing."""
    options, given = config.run_options, config.arguments or {}
    with ExitStack() as stack:
        if config.distributed:
            processes = given.get("processes") or 1  # for each of a batch system's jobs
            threads = given.get("threads_per_worker") or given.get("cores", 1) // processes
            stack.enter_context(supposing(config.workers or 1, max(threads, 1)))
        stack.enter_context(using(options))
        yield


def _parts(location: Location) -> tuple[str, Mapping[str, Any]]:
    url, options = location if isinstance(location, tuple) else (location, None)
    return os.fspath(url), options or {}
