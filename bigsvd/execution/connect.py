"""Applies a compute config. It loads Dask's ``distributed`` only if the config names a cluster."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from bigsvd.execution.context import using
from bigsvd.options.cluster import ComputeConfig

Location: TypeAlias = tuple[str, Mapping[str, Any] | None]
"""A path, a glob or a URL, with its storage options."""


@contextmanager
def connected(
    config: ComputeConfig, reads: Iterable[Location] = (), writes: Iterable[Location] = ()
) -> Iterator[None]:
    """Run the sweeps inside where ``config`` says, once every worker reaches these paths."""
    with ExitStack() as stack:
        if config.distributed:
            from bigsvd.execution.cluster.launch import launched

            writes = [*writes, (str(config.scratch), None)] if config.scratch else writes
            stack.enter_context(launched(config, reads, writes))
        stack.enter_context(using(config.run_options))
        yield
