"""The command line's real peak memory on text of extreme shapes."""

import gzip
import subprocess
import sys

import numpy as np
import pytest

import bigsvd

# A small launcher keeps the memory of the test's own process out of the child's peak.
LAUNCHER = (
    "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr); "
    "_, status, usage = os.wait4(child.pid, 0); "
    "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024)"
)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in kilobytes")


def exit_code_and_peak(*arguments):
    command = [sys.executable, "-m", "bigsvd", *map(str, arguments)]
    return map(
        int, subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command]).split()
    )


def test_200_000_columns_convert_within_the_budget(tmp_path):
    cells = np.random.default_rng(0).normal(size=(8, 200_000))
    lines = [[f"gene_{j}" for j in range(200_000)], *(map(repr, row) for row in cells.tolist())]
    (tmp_path / "t.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    paths = tmp_path / "t.csv", tmp_path / "t.zarr"
    code, peak = exit_code_and_peak("convert", *paths, "--memory", "350MB")
    assert code == 0
    assert peak <= 350e6
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "t.zarr").to_numpy(), cells)


def test_an_endless_line_is_refused_within_the_budget(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1," * 5_000_000) * 30)
    code, peak = exit_code_and_peak("info", tmp_path / "t.csv.gz", "--memory", "300MB")
    assert code == 2
    assert peak <= 300e6
