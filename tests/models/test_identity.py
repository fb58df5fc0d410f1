"""Models that give other scores have other ids, and a model is saved only as a store."""

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import ParameterError
from tests.models.fields import field


def test_models_with_other_scores_have_other_ids():
    maps = field()
    models = [
        bigsvd.pca(maps, rank=2),
        bigsvd.pca(maps, rank=2, whiten=True),
        bigsvd.pca(maps.assign_coords(lat=maps.lat[::-1].values), rank=2),
        bigsvd.pca(np.log1p(maps), rank=2),
        bigsvd.pca(maps, rank=2, log1p=True),
        bigsvd.pca(maps.round(), rank=2, anomaly="month"),
        bigsvd.pca(maps.round() + 64, rank=2, anomaly="month"),
    ]
    assert len({model.id for model in models}) == len(models)
    assert bigsvd.pca(maps, rank=2).id == models[0].id


def test_an_update_of_a_loaded_model_has_a_new_id(tmp_path):
    (model := bigsvd.pca(field(), rank=2)).save(tmp_path / "m.zarr")
    loaded = bigsvd.load(tmp_path / "m.zarr")
    assert model.id == loaded.id != loaded.update(field()).id


@pytest.fixture(scope="module")
def results():
    x = np.random.default_rng(0).normal(size=(40, 4))
    imputer = bigsvd.impute(np.where(x > 2, np.nan, x), rank=1).model
    return bigsvd.pca(x), bigsvd.compress(x, rank=2), imputer


@pytest.mark.parametrize("name", ["m.npz", "m.pkl", "m.NC", "m.h5", "m.zarr.zip", "m.bin"])
def test_no_folder_is_made_under_a_files_name(results, name, tmp_path):
    for result in results:
        with pytest.raises(ParameterError, match=r"end the name in \.zarr"):
            result.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["m", "m.v2", "error-0.5", "m.npz.zarr/", "a.b/m"])
def test_a_name_that_promises_no_file_is_a_store(results, name, tmp_path):
    results[0].save(f"{tmp_path}/{name}")
    assert bigsvd.load(f"{tmp_path}/{name}").id == results[0].id
