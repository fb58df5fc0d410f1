"""Fits scikit-learn-intelex's PCA to a zarr array, and prints seconds, peak GB and the values.

It runs in an environment of its own, since it needs an older scikit-learn.
"""

import resource
import sys
import time

import zarr
from sklearnex.decomposition import PCA

started = time.perf_counter()
pca = PCA(int(sys.argv[2]), svd_solver="covariance_eigh").fit(zarr.open_array(sys.argv[1])[:])
seconds = time.perf_counter() - started
print(
    seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, *pca.singular_values_
)
