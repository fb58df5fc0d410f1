"""10x Genomics files against scanpy's readers, and AnnData objects against their own cells."""

import gzip
import io
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import CELLS

anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings(
    "ignore:Variable names", "ignore:Suffix", "ignore:This internal"
)

BARCODES = [f"AC{i}-1" for i in range(60)]
IDS = [f"ENSG{i}" for i in range(12)]
NAMES = ["A", "A", "A-1", "B", "A", *"CDEFGHI"]
TYPES = ["Gene Expression"] * 10 + ["Antibody Capture"] * 2


def save_h5(path, genomes=None):
    """Version 3, or version 2 with a group for each of ``genomes``."""
    counts = sp.csc_array(CELLS.T.astype("i4"))
    labels = {"features/id": IDS, "features/name": NAMES, "features/feature_type": TYPES}
    labels = {"genes": IDS, "gene_names": NAMES} if genomes else labels
    with h5py.File(path, "w") as file:
        for group in genomes or ["matrix"]:
            for key in ("data", "indices", "indptr", "shape"):
                file[f"{group}/{key}"] = getattr(counts, key)
            for key, values in {"barcodes": BARCODES, **labels}.items():
                file[f"{group}/{key}"] = np.array(values, "S")
    return path


def save_folder(path, version=3, prefix=""):
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.coo_array(CELLS.T.astype("i4")))
    lines = map("\t".join, zip(*[IDS, NAMES, TYPES][:version], strict=True))
    files = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "\n".join(BARCODES).encode(),
        "features.tsv" if version == 3 else "genes.tsv": "\n".join(lines).encode(),
    }
    path.mkdir(exist_ok=True)
    for name, content in files.items():
        ending, content = (".gz", gzip.compress(content)) if version == 3 else ("", content)
        (path / f"{prefix}{name}{ending}").write_bytes(content)
    return path


def assert_same(matrix, adata):
    cells = adata.X.toarray() if sp.issparse(adata.X) else adata.X
    np.testing.assert_array_equal(matrix.to_numpy(), cells)
    assert matrix.columns == list(anndata.utils.make_index_unique(adata.var_names))
    assert list(matrix.labels["index"]) == list(adata.obs_names)


def test_10x_files_and_folders_agree_with_scanpy(tmp_path):
    scanpy = pytest.importorskip("scanpy")
    for path in (save_h5(tmp_path / "v3.h5"), save_h5(tmp_path / "v2.h5", ["hg19"])):
        assert_same(bigsvd.read(path), scanpy.read_10x_h5(path))
    for version, prefix in ((3, ""), (2, ""), (3, "GSM1_")):
        path = save_folder(tmp_path / f"{prefix}{version}", version, prefix)
        adata, matrix = scanpy.read_10x_mtx(path, prefix=prefix), bigsvd.read(path)
        assert_same(matrix, adata)
        assert list(matrix.data.columns.frame()["gene_ids"]) == list(adata.var["gene_ids"])
        assert_same(bigsvd.read(shutil.make_archive(path, "zip", tmp_path, path.name)), adata)


@pytest.mark.parametrize(("save", "name"), [(save_h5, "a.h5"), (save_folder, "a")])
def test_other_feature_types_are_mentioned_and_can_be_chosen(save, name, tmp_path, caplog):
    path = save(tmp_path / name)
    with caplog.at_level("INFO", "bigsvd"):
        assert bigsvd.read([path, save(tmp_path / f"b{name}")]).shape == (120, 10)
    assert "2 features" in caplog.text
    antibodies = bigsvd.read(path, columns="feature_types=Antibody Capture")
    np.testing.assert_array_equal(antibodies.to_numpy(), CELLS[:, 10:])
    model = bigsvd.svd(antibodies)
    np.testing.assert_array_equal(model.transform(path), model.transform(antibodies))


def test_several_samples_or_genomes_need_a_choice(tmp_path):
    folder = save_folder(save_folder(tmp_path / "geo", 2, "hg19_"), 2, "mm10_")
    for path in (folder, save_h5(tmp_path / "a.h5", ["hg19", "mm10"])):
        with pytest.raises(InputError, match="variable=: hg19, mm10"):
            bigsvd.read(path)
        np.testing.assert_array_equal(bigsvd.read(path, variable="mm10").to_numpy(), CELLS)


def test_barcodes_must_fit_and_the_matrix_alone_stays_as_it_is_stored(tmp_path):
    (save_folder(tmp_path, 2) / "barcodes.tsv").write_text("AC-1\n")
    with pytest.raises(InputError, match="1 barcodes"):
        bigsvd.read(tmp_path)
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "matrix.mtx").to_numpy(), CELLS.T)


@pytest.mark.parametrize("layout", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_a_backed_anndata_gives_what_it_holds(layout, tmp_path):
    held = anndata.AnnData(layout(CELLS), var=pd.DataFrame(index=IDS), layers={"old": CELLS})
    held.raw = held.copy()
    held.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r+")
    backed.layers["old"], backed.obsm["new"] = CELLS + 1, CELLS[:, :2]
    for variable, cells in {"old": CELLS + 1, "new": CELLS[:, :2], "raw": CELLS}.items():
        np.testing.assert_array_equal(bigsvd.read(backed, variable=variable).to_numpy(), cells)
        some = bigsvd.read(backed[5:9], variable=variable)
        np.testing.assert_array_equal(some.to_numpy(), cells[5:9])
    backed.X = held.X = layout(2 * CELLS)  # from anndata 0.14 on, this detaches raw
    rows, columns = [40, 3, 3, 17], np.arange(12) % 3 == 0
    for view in (np.s_[:, :], np.s_[rows, columns], np.s_[50:10:-2, 4]):
        assert_same(bigsvd.read(backed[view]), held[view])
    assert_same(bigsvd.read(backed), held)
    backed.file.close()
