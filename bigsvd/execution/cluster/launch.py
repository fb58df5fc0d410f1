"""Starts or joins the Dask cluster that a config names, and checks it before any work."""

import asyncio
import inspect
import re
from contextlib import ExitStack, suppress
from pkgutil import resolve_name
from secrets import token_hex
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, SpecCluster
from distributed.utils import silence_logging_cmgr

from bigsvd.errors import BigSVDError, ClusterError, ParameterError
from bigsvd.execution.cluster.backend import DaskCluster
from bigsvd.execution.resources import core_count, memory_limit, shared_memory_limit
from bigsvd.options.cluster import TLS_FILES, ComputeConfig
from bigsvd.paths import DataPath, one_line

_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}  # Dask's default is every interface
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""Dask's profiler, and its trimming of the heap, take cores from the work."""
_EXTRAS = {"dask_jobqueue": "slurm", "dask_kubernetes": "kubernetes"}


def launch(config: ComputeConfig, stack: ExitStack) -> Any:
    """Return the active client, once its workers are up. ``stack`` stops what was started."""
    stack.enter_context(dask.config.set(_QUIET | {"bigsvd.wait": config.wait}))
    try:
        client: Any = _start(config.cluster, config, stack) if config.cluster else _join(config)
    except ParameterError:
        raise
    except Exception as error:
        with suppress(AssertionError):  # Dask's complaint of a job that never started
            stack.close()
        action, check = f"start cluster={config.cluster}", "its arguments"
        if address := config.scheduler:
            action, check = f"connect to the scheduler at {address}", "its log, and any tls_cert"
        cause = one_line(error.__cause__ or error)
        raise ClusterError(f"cannot {action}: {cause}; check {check}") from error
    own = client.cluster.scheduler if isinstance(client.cluster, LocalCluster) else None
    streams = (own.client_comms | own.stream_comms).values() if own else ()
    for stream in (client.scheduler_comm, *streams):
        stream.interval = 0  # or each pass waits up to 10 ms at each hop for more messages to batch
    DaskCluster(stack.enter_context(client)).workers(config.min_workers or config.workers or 1)
    return client


def _join(config: ComputeConfig) -> Client:
    paths = {name: path for name in TLS_FILES if (path := getattr(config, name))}
    if absent := [name for name, path in paths.items() if not path.is_file()]:
        raise ParameterError(f"{absent[0]}={paths[absent[0]]} does not exist", absent[0])
    files = {re.sub("(?=cert|key)", "client_", name): str(path) for name, path in paths.items()}
    return Client(config.scheduler, security=Security(**files), timeout=min(config.wait, 30))


def _start(name: str, config: ComputeConfig, stack: ExitStack) -> Client:
    async def scale() -> None:
        cluster.scale(config.workers)
        await cluster  # raises if the batch system refuses a job, which ``scale`` only logs

    try:
        kind = LocalCluster if name == "local" else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        extra = _EXTRAS.get(name.partition(".")[0]) if isinstance(error, ImportError) else None
        remedy = f'run pip install ".[{extra}]"' if extra else "check the name"
        raise ParameterError(f"cannot load cluster={name}: {error}; {remedy}", "cluster") from error
    if not (inspect.isclass(kind) and hasattr(kind, "scheduler_address")):
        raise ParameterError(f"cluster={name} is not a Dask cluster class", "cluster")
    cluster: Any = kind(**cluster_arguments(kind, config))
    stack.callback(cluster.close)
    if config.workers and not isinstance(cluster, SpecCluster):
        cluster.scale(config.workers)
    elif config.workers and not isinstance(cluster, LocalCluster):
        with silence_logging_cmgr("CRITICAL", root="tornado"):
            cluster.sync(scale)
    return Client(cluster, direct_to_workers=isinstance(cluster, LocalCluster))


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
            "silence_logs": "CRITICAL",  # a task's error is reported by its caller
            **_DASHBOARD,
            **given,
        }
    if "scheduler_options" in inspect.signature(kind).parameters:
        return given | {"scheduler_options": _DASHBOARD | given.get("scheduler_options", {})}
    return given


def require_access(client: Client, url: str, options: Any, write: bool) -> None:
    """Refuse a path, or a glob's folder, that this process can use and a worker cannot."""
    folder = url if write else re.sub(r"[^/]*[*\[].*|(?<![^/])latest/.*", "", url)
    path = DataPath.at(folder or ".", options)
    while write and path.local and not path.is_folder():
        path = DataPath.at(path.fs_path.rpartition("/")[0] or "/")
    # To write, each worker must find a file made here: a folder of its own would not do.
    probe, faults = path / (f".bigsvd-{token_hex(8)}.probe" if write else ""), {}

    def use(create: bool = False) -> None:
        if not (create or probe.exists()):
            raise FileNotFoundError("it is not there")
        if write:
            probe.write()

    with suppress(OSError, BigSVDError):  # then the reader or writer will say what is wrong
        use(create=write)
        faults = client.run(asyncio.to_thread, use, on_error="return")  # so heartbeats go on
        if write:
            probe.remove()
    if address := next(filter(faults.get, faults), None):
        raise ClusterError(
            f"the worker at {address} cannot {'write to' if write else 'read'} {path.name} "
            f"({one_line(faults[address])}); mount it at the same path on every worker, or for an "
            "object store, give the workers its credentials and library, or pass storage_options"
        )
