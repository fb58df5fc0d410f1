"""The shipped pipeline takes raw counts to the genes and the components that scanpy finds."""

import anndata
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigsvd
from tests.known import ROOT


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_pipeline_agrees_with_scanpy(tmp_path):
    scanpy = pytest.importorskip("scanpy")
    cells = anndata.read_h5ad(ROOT / "pipelines/data/counts.h5ad")
    cells.X = cells.X.toarray().astype(float)  # Sparse counts would have scanpy compile for long.
    kept, _ = scanpy.pp.filter_cells(cells, min_genes=120, inplace=False)
    cells = cells[kept].copy()
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    scanpy.pp.scale(cells, max_value=10)
    scanpy.pp.pca(cells, n_comps=50)

    settings = {"output": str(tmp_path), "min_genes": 120}
    bigsvd.run(ROOT / "pipelines/single_cells.yaml", params=settings)
    model = bigsvd.load(tmp_path / "latest/model.zarr")
    scores = anndata.read_h5ad(tmp_path / "latest/scores.h5ad")[cells.obs_names].obsm["X_pca"]
    signs = np.sign(np.sum(model.components.T * cells.varm["PCs"], axis=0))
    assert model.loadings.columns == list(cells.var_names)
    assert_allclose(model.components.T * signs, cells.varm["PCs"], atol=1e-4)
    assert_allclose(scores * signs, cells.obsm["X_pca"], atol=1e-4 * np.abs(scores).max())
    assert "Coloured by type" in (tmp_path / "latest/report.html").read_text("utf-8")
