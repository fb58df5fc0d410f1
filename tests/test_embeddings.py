"""Parquet shards, whitened to 128 float16 dimensions and read by DuckDB, against scikit-learn."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA

import bigsvd
from bigsvd.cli import main
from tests.known import ROOT

duckdb = pytest.importorskip("duckdb")
SHARDS = ROOT / "pipelines" / "data" / "embeddings"
TABLE = pq.read_table(SHARDS)
X = np.array(TABLE["embedding"].to_pylist(), float)


def assert_whitened(path, rank):
    ids, vectors = zip(
        *duckdb.execute("select id, embedding from read_parquet(?)", [str(path)]).fetchall(),
        strict=True,
    )
    assert list(ids) == TABLE["id"].to_pylist()
    assert pq.read_schema(path).field("embedding").type.value_type == pa.float16()
    expected = PCA(rank, whiten=True, svd_solver="full").fit_transform(X)
    signs = np.sign(np.sum(expected * vectors, axis=0))
    np.testing.assert_allclose(vectors, expected * signs, rtol=2**-11, atol=1e-5)


def test_the_pipeline_agrees_with_scikit_learn_and_reruns_for_another_dtype(tmp_path):
    shutil.copy(ROOT / "pipelines" / "embeddings.yaml", file := tmp_path / "embeddings.yaml")
    params = {"path": str(SHARDS), "output": str(tmp_path / "out")}
    bigsvd.run(file, params=params)
    assert_whitened(path := tmp_path / "out" / "latest" / "whitened.parquet", 128)
    assert "Coloured by module" in path.with_name("report.html").read_text("utf-8")
    bigsvd.run(file, params={**params, "whitened.dtype": "float32"})
    assert pq.read_schema(path).field("embedding").type.value_type == pa.float32()


def test_the_command_line_agrees_too_and_a_model_skips_the_other_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE.append_column("tokens", [range(len(X))]), "x.parquet")
    for command in (
        "pca x.parquet --columns embedding --rank 16 --whiten -o model.zarr",
        "transform x.parquet --model model.zarr -o y.parquet --dtype float16 --vector embedding",
    ):
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert_whitened("y.parquet", 16)
    assert bigsvd.load("model.zarr").transform("x.parquet").dtype == np.float32
