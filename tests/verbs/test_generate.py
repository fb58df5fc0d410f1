import numpy as np
import pytest

import bigsvd
from bigsvd.errors import InputError


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"), [((500, 30), "float32", 1e-5), ((9, 300), "float64", 1e-12)]
)
def test_the_stored_spectrum_is_lapacks(shape, dtype, tolerance, tmp_path):
    bigsvd.generate(*shape, mean=5, dtype=dtype).write(tmp_path / "x.zarr", chunks=7)
    matrix = bigsvd.read(tmp_path / "x.zarr")
    cells, claimed = matrix.to_numpy().astype(float), matrix.attrs["singular_values"]
    found = np.linalg.svdvals(cells - cells.mean(0))[: len(claimed)]
    np.testing.assert_allclose(found, claimed, rtol=tolerance)
    np.testing.assert_allclose(cells.mean(0), 5, rtol=tolerance)


def test_gaps_fall_on_the_same_cells_however_it_is_cut():
    matrix = bigsvd.generate(400, 50, singular_values=[1, 3], gaps=0.2)
    gaps = np.isnan(matrix.to_numpy())
    assert gaps.mean() == pytest.approx(0.2, abs=0.01)
    part = matrix.data.source.read(slice(123, 200), slice(7, 31))
    np.testing.assert_array_equal(np.isnan(part), gaps[123:200, 7:31])


def test_a_rank_beyond_the_shape_is_refused():
    with pytest.raises(InputError, match="rank=6 is more than the 5"):
        bigsvd.generate(100, 5, rank=6)
