"""``info`` points out values that look like undeclared gap markers."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigsvd


def temperatures(shape=(300, 4), dtype="f8"):
    return np.random.default_rng(0).normal(15, 6, shape).round(1).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("marker", [-9999, 1e20, 9.96921e36, -32768, 999.9, -99.9, 255, -1234])
def test_a_marker_is_found_counted_and_gone_once_declared(marker, dtype):
    cells = temperatures(dtype=dtype)
    cells[[5, 200, 299], [0, 0, 3]] = marker
    cells[7, 0], cells[8, 1] = np.nan, np.inf
    assert bigsvd.info(cells).suspected_markers == {marker: 3}
    declared = bigsvd.info(cells, missing=marker)
    assert (declared.gaps, declared.suspected_markers) == (4, {})


def test_several_markers_are_found_at_both_ends_and_in_late_blocks():
    for cells in (temperatures((40_000, 20)), temperatures((10, 80_000))):
        cells[-1, -1], cells[-3:-1, -1], cells[:3, 2] = -8888, -9999, 1e20
        assert bigsvd.info(cells).suspected_markers == {1e20: 3, -9999: 2, -8888: 1}


def test_a_column_is_judged_by_its_own_values():
    cells = temperatures() + np.array([0, 0, 1000, 50_000])
    cells[:9, 0] = 999.9
    assert bigsvd.info(cells).suspected_markers == {999.9: 9}


def test_sparse_entries_are_judged_too():
    stars = np.random.default_rng(0).integers(0, 6, (50, 30))
    stars[:2, 0] = 99
    assert bigsvd.info(sp.csr_array(stars)).suspected_markers == {99: 2}


def test_ordinary_data_raises_no_suspicion():
    random, shape = np.random.default_rng(0), (2000, 30)
    for cells in (
        temperatures(shape),
        temperatures(shape) * 1e20,
        random.lognormal(0, 2, shape),
        random.poisson(0.3, shape),
        random.integers(0, 2, shape),
        random.integers(0, 1000, shape),
        random.normal(200, 60, shape).clip(0, 255).astype("u1"),
        np.full(shape, np.nan),
    ):
        assert bigsvd.info(cells).suspected_markers == {}


def test_the_command_line_names_the_value_and_the_remedy(tmp_path):
    cells = temperatures()
    cells[3, 1] = -9999
    pd.DataFrame(cells, columns=list("abcd")).to_csv(tmp_path / "a.csv", index=False)
    command = [sys.executable, "-m", "bigsvd", "info", tmp_path / "a.csv"]
    assert "-9999 (1 cell)" in (text := subprocess.check_output(command, text=True))
    assert "missing=-9999" in text
    summary = json.loads(subprocess.check_output([*command, "--json"]))
    assert summary["suspected_markers"] == {"-9999.0": 1}
