"""Matrices with known answers, and the real data sets that tests may use."""

import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("BIGSVD_TEST_DATA", ROOT.parent / "shared" / "data"))


def data_file(name):
    """A third-party file; the test is skipped where it is absent."""
    if not (DATA / name).exists():
        pytest.skip(f"third-party data {name} is absent; BIGSVD_TEST_DATA names its folder")
    return DATA / name


def hilbert(m, n):
    return 1 / (1 + np.add.outer(np.arange(m), np.arange(n)))


def cosines(size, count):
    return np.sqrt(2 / size) * np.cos(
        np.pi * np.outer(np.arange(size) + 0.5, np.arange(1, count + 1)) / size
    )


def with_spectrum(m, n, values):
    """A matrix with exactly these singular values, and column means of zero."""
    return cosines(m, len(values)) * np.asarray(values) @ cosines(n, len(values)).T


SLOW_DECAY = with_spectrum(600, 120, 1 / np.sqrt(np.arange(1, 101)))
RANK_ONE = np.outer(np.arange(1.0, 9), np.arange(1.0, 6))
