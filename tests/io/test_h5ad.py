"""AnnData's own reader opens what bigsvd writes as .h5ad."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io.hdf5 import LONG

X = np.random.default_rng(0).poisson(0.7, (400, 90)).astype(np.float32)
OBS = pd.DataFrame(
    {"type": pd.Categorical(["b", "a"] * 200), "depth": X.sum(axis=1), "good": X[:, 0] > 0},
    pd.Index([f"cell{i}" for i in range(400)], name="barcode"),
)
VAR = pd.DataFrame({"mt": np.arange(90) < 3}, [f"gene{j}" for j in range(90)])


def test_scores_go_to_obsm_with_the_cells_labels_and_never_over_the_counts(tmp_path):
    cells = anndata.AnnData(sparse.csr_array(X), OBS, VAR)
    cells.write_h5ad(path := tmp_path / "counts.h5ad")
    scores = bigsvd.pca(path, rank=3, min_total=60).transform(path)
    cells.obsm["X_pca"] = scores.to_numpy()
    for _ in range(2):
        scores.write(tmp_path / "scores.h5ad")
    written = anndata.read_h5ad(tmp_path / "scores.h5ad")
    pd.testing.assert_frame_equal(written.obs, OBS)
    assert_array_equal(written.obsm["X_pca"], cells.obsm["X_pca"])
    assert_array_equal(bigsvd.read(tmp_path / "scores.h5ad"), cells.obsm["X_pca"])
    with pytest.raises(InputError, match="did not write it"):
        scores.write(path)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_counts_come_back_as_they_were(tmp_path, kind):
    counts = bigsvd.read(anndata.AnnData(kind(X), OBS, VAR))
    counts.write(tmp_path / "x.h5ad", memory="400kB")
    written = anndata.read_h5ad(tmp_path / "x.h5ad")
    assert sparse.issparse(written.X) == (kind is not np.asarray)
    assert_array_equal(written.to_df(), X)
    pd.testing.assert_frame_equal(written.var, VAR)
    assert not written.obsm


def test_labels_that_anndata_has_no_type_for_become_text(tmp_path):
    days = pd.to_datetime(["2020-01-02", None, "2020-01-02"], utc=True)
    table = pd.DataFrame({"day": days, "a/b": ["x", None, "y"], "id": [7, 8, 9], "v": [1.0, 2, 3]})
    bigsvd.read(table).write(tmp_path / "x.h5ad")
    obs = anndata.read_h5ad(tmp_path / "x.h5ad").obs
    assert obs.loc["0"].tolist() == ["2020-01-02 00:00:00+00:00", "x", 7]
    assert obs.loc["1", ["day", "a_b"]].isna().all()


@pytest.mark.parametrize("filters", [None, "gzip", "lzf"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_long_arrays_are_read_whatever_their_filters(tmp_path, filters, shuffle):
    counts = sparse.csr_array(np.tile(X, (2, 2)).astype(np.int16))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        options = {"compression": filters, "shuffle": shuffle, "chunks": (700,)}
        anndata.io.write_elem(file, "X", counts, dataset_kwargs=options)
        second = file["X/data"].id.get_chunk_info(1)
    assert counts.nnz > LONG
    assert_array_equal(bigsvd.read(tmp_path / "x.h5", where="3:790"), counts[3:790].toarray())
    if filters == "gzip":
        with (tmp_path / "x.h5").open("r+b") as file:
            file.seek(second.byte_offset + second.size // 2)
            file.write(b"rubbish")
        with pytest.raises(InputError, match="cannot read"):
            bigsvd.read(tmp_path / "x.h5").to_numpy()
