"""Subtracting a row from a block, whichever way it is laid out."""

import numpy as np
import pytest

from bigsvd.blocks.arithmetic import subtract_row


@pytest.mark.parametrize("shape", [(0, 5), (7, 5), (30_001, 3), (1000, 150), (9, 9000)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_subtracting_a_row_gives_numpys_result(shape, order):
    values = np.random.default_rng(0).standard_normal(shape, "f4").copy(order)
    row = np.arange(shape[1]) / 7
    np.testing.assert_array_equal(subtract_row(values, row, np.empty(shape)), values - row)
    expected = values - (row := row.astype("f4"))
    np.testing.assert_array_equal(subtract_row(values, row, values), expected)
