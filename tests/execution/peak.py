"""Prints the memory that one call adds to a fresh process, and what its plan predicted.

python -m tests.execution.peak VERB STORE JSON-OPTIONS
"""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.linalg  # noqa: F401 (libraries are loaded before the measurement starts)

import bigsvd


def status(key):
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024


if __name__ == "__main__":
    verb, matrix = getattr(bigsvd, sys.argv[1]), bigsvd.read(sys.argv[2])
    verb(np.eye(20), rank=1)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status("VmRSS") - status("RssFile")
    result = verb(matrix, **json.loads(sys.argv[3]))
    if sys.argv[1] == "impute":
        result.filled.write(f"{sys.argv[2]}-filled.zarr")
    found = result.diagnostics
    # Pages of the libraries' own code come in as it is first run, and are not the job's.
    print(status("VmHWM") - status("RssFile") - before, found.predicted_memory)
