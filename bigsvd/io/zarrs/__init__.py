"""zarr: other people's stores, and the ones that bigsvd writes."""
