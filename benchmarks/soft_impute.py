"""Fills an .npy file in place by fancyimpute's SoftImpute, and prints seconds and peak GB.

It runs in an environment of its own, since fancyimpute needs an older scikit-learn.
"""

import resource
import sys
import time

import numpy as np
from fancyimpute import SoftImpute

x = np.load(sys.argv[1])
started = time.perf_counter()
mean, deviation = np.nanmean(x, axis=0), np.nanstd(x, axis=0)
# On a large matrix a cap on the rank lets it use a randomised SVD, which is far faster.
solver = SoftImpute(max_rank=10 if len(x) > 100_000 else None, verbose=False)
filled = solver.fit_transform((x - mean) / deviation) * deviation + mean
print(
    time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
)
np.save(sys.argv[1], filled)
