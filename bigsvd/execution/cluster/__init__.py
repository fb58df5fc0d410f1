"""Runs sweeps on a Dask cluster."""
