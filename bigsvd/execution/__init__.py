"""Planning sweeps and running them, on threads or on a Dask cluster."""
