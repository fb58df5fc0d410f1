"""Starts or joins the Dask cluster that a config names, and waits for its workers."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, SpecCluster
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from bigsvd.errors import ClusterError, ParameterError
from bigsvd.execution.cluster import worker
from bigsvd.execution.cluster.pool import WorkerPool, require_same_versions
from bigsvd.execution.resources import core_count, memory_limit, shared_memory_limit
from bigsvd.options.cluster import TLS_FILES, ComputeConfig

CONNECT = 30.0
"""Seconds for a scheduler that is said to be running to answer."""
_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}
"""Keeps the dashboard on loopback. Dask's default is every interface, whatever the host."""
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""Settings for a local cluster. Dask's profiler takes cores from the work, and so does its trimming
of the heap, which gives every temporary array fresh pages."""
_EXTRAS = {"dask_jobqueue": "slurm", "dask_kubernetes": "kubernetes"}


@contextmanager
def launched(config: ComputeConfig) -> Iterator[WorkerPool]:
    """Make the cluster's client the active one inside, and afterwards stop what was started."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"bigsvd.wait": config.wait}))
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = _start(config, stack) if config.cluster else _join(config)
        stack.enter_context(client)
        try:
            theirs = client.run_on_scheduler(worker.versions)
        except ImportError as error:
            theirs = error
        require_same_versions("the scheduler", theirs)
        yield WorkerPool(client, config.min_workers or config.workers or 1)


def _join(config: ComputeConfig) -> Client:
    files = {name: getattr(config, name) for name in TLS_FILES}
    for name, path in files.items():
        if path and not path.is_file():
            raise ParameterError(f"{name}={path} does not exist", name)
    keys = ("tls_ca_file", "tls_client_cert", "tls_client_key")
    given = {key: str(path) for key, path in zip(keys, files.values(), strict=True) if path}
    try:
        return Client(
            config.scheduler, security=Security(**given), timeout=min(config.wait, CONNECT)
        )
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"cannot connect to the scheduler at {config.scheduler}: {_reason(error)}; check that "
            f"it is running, its address, and for tls:// {', '.join(TLS_FILES)}"
        ) from error


def _start(config: ComputeConfig, stack: ExitStack) -> Client:
    kind = _cluster_class(config.cluster or "")
    if issubclass(kind, LocalCluster):
        stack.enter_context(dask.config.set(_QUIET))
    try:
        cluster = kind(**cluster_arguments(kind, config))
        stack.callback(_close, cluster)
        if config.workers and not issubclass(kind, LocalCluster):
            _scale(cluster, config.workers)
        return Client(cluster)
    except Exception as error:
        raise ClusterError(
            f"cannot start cluster={config.cluster}: {_reason(error)}; check its arguments"
        ) from error


def _scale(cluster: Any, workers: int) -> None:
    """Start workers, and raise if the batch system refuses a job, which ``scale`` only logs."""

    async def scaled() -> None:
        cluster.scale(workers)
        await cluster

    if isinstance(cluster, SpecCluster):
        with silence_logging_cmgr(logging.CRITICAL, root="tornado"):
            cluster.sync(scaled)
    else:
        cluster.scale(workers)


def _close(cluster: Any) -> None:
    with suppress(AssertionError):  # Dask's complaint of a job that never started
        cluster.close()


def cluster_arguments(kind: type, config: ComputeConfig) -> dict[str, Any]:
    """Return the arguments for the cluster class: the config's, over defaults for loopback."""
    given = config.arguments or {}
    if issubclass(kind, LocalCluster):
        threads = given.get("threads_per_worker", 1)
        workers = given.get("n_workers") or config.workers or max(core_count() // threads, 1)
        return {
            "host": None if "interface" in given else "127.0.0.1",
            "protocol": "tls://" if given.get("security") else "tcp://",
            "n_workers": workers,
            # Dask's own default misses the limits of Slurm and of a parent control group.
            "memory_limit": min(shared_memory_limit() // workers, memory_limit()),
            "threads_per_worker": threads,
            "silence_logs": logging.CRITICAL,  # a task's error is reported by its caller
            **_DASHBOARD,
            **given,
        }
    if "scheduler_options" in inspect.signature(kind).parameters:
        return given | {"scheduler_options": _DASHBOARD | given.get("scheduler_options", {})}
    return given


def _cluster_class(name: str) -> type:
    try:
        kind = LocalCluster if name == "local" else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        extra = _EXTRAS.get(name.partition(".")[0]) if isinstance(error, ImportError) else None
        remedy = f'run pip install ".[{extra}]"' if extra else "check the name"
        raise ParameterError(f"cannot load cluster={name}: {error}; {remedy}", "cluster") from error
    if not (inspect.isclass(kind) and hasattr(kind, "scheduler_address")):
        raise ParameterError(f"cluster={name} is not a Dask cluster class", "cluster")
    return kind


def _reason(error: BaseException) -> str:
    """Return the message of the error's root cause, on one short line."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:300] or type(error).__name__
