"""Where to compute: the contents of a file in configs/."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Gt

from bigsvd.errors import ParameterError
from bigsvd.options import Count
from bigsvd.options.running import RunOptions

WAIT = 120.0
"""Seconds to wait for workers, by default."""
TLS_FILES = ("tls_ca_file", "tls_cert", "tls_key")


@dataclass(frozen=True)
class ComputeConfig(RunOptions):
    """With neither ``cluster`` nor ``scheduler``, work runs on the active client or on threads."""

    workers: Annotated[
        Count | None,
        "Threads to compute on; with cluster, workers to start; with scheduler, to wait for.",
    ] = None
    cluster: Annotated[
        str | None, "A cluster to start: local, or a class such as dask_jobqueue.SLURMCluster."
    ] = None
    arguments: Annotated[dict[str, Any] | None, "Keyword arguments of the cluster's class."] = None
    scheduler: Annotated[
        str | None, "The address of a running scheduler, such as tls://10.0.0.5:8786."
    ] = None
    tls_ca_file: Annotated[Path | None, "The authority that signed the scheduler's key."] = None
    tls_cert: Annotated[Path | None, "The certificate to show the scheduler."] = None
    tls_key: Annotated[Path | None, "Its private key, unless tls_cert holds that too."] = None
    min_workers: Annotated[
        Count | None, "Begin once this many workers are up. Default: workers, or 1."
    ] = None
    wait: Annotated[
        float, Gt(0), "Seconds to wait for workers, at the start or if all are lost."
    ] = WAIT

    def __post_init__(self) -> None:
        if self.cluster and self.scheduler:
            message = "cluster starts a cluster and scheduler joins one; give only one"
            raise ParameterError(message, "scheduler")
        if self.cluster not in (None, "local") and "." not in self.cluster:
            raise ParameterError(
                f"cluster={self.cluster!r} should be local, or a class with its module, such as "
                "dask_jobqueue.SLURMCluster; leave it out to use threads",
                "cluster",
            )
        if self.arguments and not self.cluster:
            raise ParameterError("arguments are for a cluster's class; set cluster", "arguments")
        if self.min_workers and not self.distributed:
            raise ParameterError("min_workers needs cluster or scheduler", "min_workers")
        if self.min_workers and self.workers and self.min_workers > self.workers:
            message = f"min_workers={self.min_workers} is more than workers={self.workers}"
            raise ParameterError(message, "min_workers")
        for name in TLS_FILES:
            if getattr(self, name) and not (self.scheduler or "").startswith("tls://"):
                raise ParameterError(f"{name} needs a scheduler that starts with tls://", name)

    @property
    def distributed(self) -> bool:
        return bool(self.cluster or self.scheduler)

    @property
    def run_options(self) -> RunOptions:
        """The settings of each process. On a cluster ``workers`` is not a count of threads."""
        threads = None if self.distributed else self.workers
        return RunOptions(self.memory, threads, self.scratch)
