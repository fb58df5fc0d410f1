"""Runs sweeps on a Dask cluster. ``backend`` is the client's side, and ``worker`` the workers'."""
