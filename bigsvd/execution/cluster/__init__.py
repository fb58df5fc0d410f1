"""Runs sweeps on a Dask cluster."""

from bigsvd.execution.cluster.backend import Cluster

__all__ = ["Cluster"]
