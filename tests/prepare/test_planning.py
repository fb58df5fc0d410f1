import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import BudgetError


@pytest.mark.parametrize(
    "steps", [{"normalize": "total"}, {"log1p": True}, {"normalize": "l2", "log1p": True}]
)
def test_the_memory_that_a_refusal_names_is_enough_for_the_steps_too(tmp_path, steps):
    x, path = np.random.default_rng(0).random((4000, 40)), tmp_path / "x.zarr"
    zarr.create_array(path, data=x, chunks=x.shape)
    with pytest.raises(BudgetError) as refusal:
        bigsvd.pca(path, rank=2, memory=1000, **steps)
    assert bigsvd.pca(path, rank=2, memory=refusal.value.needed, **steps).rank == 2
