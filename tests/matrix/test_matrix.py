import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import bigsvd
from bigsvd.errors import BudgetError, InputError
from tests.io.samples import CELLS


def test_a_dataframe_comes_back_as_it_was():
    frame = pd.DataFrame(CELLS[:2, :2], ["x", "y"], [1960, 1961], np.float32)
    pd.testing.assert_frame_equal(bigsvd.read(frame).to_pandas(), frame)


def test_dask_slices_it_lazily():
    lazy = bigsvd.read(sp.csr_array(CELLS)).to_dask()
    for key in (np.s_[:], np.s_[3:50:4, 2], np.s_[::-3, 5:], np.s_[7]):
        np.testing.assert_array_equal(lazy[key].compute(), CELLS[key])


def test_map_blocks_may_change_the_columns_and_write_to_its_block():
    def totals(block):
        block += 1
        return block.sum(axis=1, keepdims=True)

    cells = CELLS.copy()
    mapped = bigsvd.read(cells).map_blocks(totals)
    np.testing.assert_array_equal(mapped.to_numpy()[:, 0], CELLS.sum(1) + 12)
    np.testing.assert_array_equal(cells, CELLS)
    with pytest.raises(InputError, match="one row for each row"):
        mapped.map_blocks(np.sum)


def test_it_remembers_its_budget(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=np.ones((1000, 100)), chunks=(1000, 100))
    matrix = bigsvd.read(tmp_path / "x.zarr", memory="100kB")
    with pytest.raises(BudgetError, match="memory=100kB") as caught:
        matrix.write(tmp_path / "y.zarr")
    matrix.write(tmp_path / "y.zarr", memory=caught.value.needed)


def test_an_option_that_comes_too_late_is_refused():
    with pytest.raises(InputError, match="give it to read"):
        bigsvd.info(bigsvd.read(CELLS), missing=0)


def test_an_array_larger_than_the_machine_is_refused():
    with pytest.raises(BudgetError, match="to_dask"):
        bigsvd.generate(10**10, 10**4).to_numpy()


def test_names_stay_text_in_a_notebook_and_a_terminal():
    matrix = bigsvd.read(pd.DataFrame({"<script>": [1], "\x1b[2J": [2]}))
    assert "&lt;script&gt;" in matrix._repr_html_()
    assert "1 x 2 float64" in repr(matrix)
    assert "\x1b" not in repr(matrix)


def test_info_counts_gaps_and_infinities():
    found = bigsvd.info(pd.DataFrame({"id": [1, 2], "a": [np.nan, np.inf], "b": [1, 2]})).summary()
    assert (found["gaps"], found["infinities"]) == (1, 1)
    assert (found["labels"], found["columns"]) == (["id"], ["a", "b"])
    assert bigsvd.info(sp.csr_array(CELLS), absent="missing").gaps == (CELLS == 0).sum()
