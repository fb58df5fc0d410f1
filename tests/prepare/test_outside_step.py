"""Another package adds a preparation step with one class and one entry point."""

import pickle
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import InputError, ParameterError

PACKAGE = '''
from dataclasses import replace

import numpy as np

from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.prepare.step import Step
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.standardize import Standardizer


class Arcsinh(Step):
    """Takes arcsinh(x / width), where a column's width is its deviation times the setting."""

    def learn(self, data, budget):
        return {"width": self.setting * scan_columns(data.source, budget, "widths").deviations}

    def forward(self, block, rows, columns):
        return np.arcsinh(block / self.state["width"][columns])

    def backward(self, block, rows, columns):
        return np.sinh(block) * self.state["width"][columns]


class Widest(Step):
    """Keeps the columns that vary most."""

    order = 40

    def learn(self, data, budget):
        squares = scan_columns(data.source, budget, "variances").squares
        return {"kept": np.sort(np.argsort(-squares)[: self.setting])}

    def planned(self, data):
        kept = self.state.get("kept", np.arange(self.setting))
        source, columns = Selected(data.source, None, kept), selected_axis(data.columns, kept)
        return replace(data, source=source, columns=columns)


class Clip(Step):
    """Standardises, and then limits each cell."""

    order = 80
    scales = True

    def learn(self, data, budget):
        fitted = Standardizer.fit(scan_columns(data.source, budget, "clip"))
        return {"mean": fitted.mean, "scale": fitted.scale}

    def forward(self, block, rows, columns):
        scaled = Standardizer(**self.state).take(columns).apply(block)
        return scaled.clip(-self.setting, self.setting)
'''
ENTRY_POINTS = """
[bigsvd.steps]
arcsinh = toy_steps:Arcsinh
widest = toy_steps:Widest
limit = toy_steps:Clip
"""
PIPELINE = """
output: out
stages:
  table: {use: read, path: x.npy}
  model: {use: pca, input: table, rank: 3, log1p: true, steps: {arcsinh: 2}}
  scores: {use: transform, model: model, input: table}
"""
X = np.random.default_rng(0).gamma(2, 1, (60, 6)) * [1, 30, 2, 9, 0.1, 5]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """Put the package on the path, as installing it would, and work in a folder with x.npy."""
    metadata = tmp_path / "site" / "toy_steps-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: toy-steps\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata.parent / "toy_steps.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    yield metadata
    sys.modules.pop("toy_steps", None)


def arcsinh(x, setting, fitted=None):
    return np.arcsinh(x / (setting * (x if fitted is None else fitted).std(axis=0, ddof=1)))


def assert_pca_of(prepared, model, scores):
    u, values, _ = np.linalg.svd(prepared - prepared.mean(axis=0), full_matrices=False)
    assert_allclose(model.singular_values, values[: model.rank])
    assert_allclose(np.abs(scores.to_numpy()), np.abs(u * values)[:, : model.rank], atol=1e-9)


def cli(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("kind", [np.asarray, csr_array])
def test_it_runs_after_the_built_in_steps_and_survives_saving(kind):
    model = bigsvd.pca(kind(X), log1p=True, steps={"arcsinh": 2})
    model.save("model.zarr")
    loaded = bigsvd.load("model.zarr")
    assert_pca_of(arcsinh(np.log1p(X), 2), loaded, pickle.loads(pickle.dumps(loaded.transform(X))))
    assert_allclose(loaded.reconstruct(X).to_numpy(), X)
    assert_allclose(loaded.inverse_transform(model.transform(X)).to_numpy(), X)


def test_a_wide_float32_matrix_stays_float32():
    x = np.random.default_rng(1).random((8, 3000), np.float32)
    model = bigsvd.svd(x, rank=2, steps=["arcsinh"])
    assert model.transform(x).to_numpy().dtype == np.float32
    expected = np.linalg.svd(arcsinh(x.astype(float), 1), compute_uv=False)
    assert_allclose(model.singular_values, expected[:2], rtol=1e-4)


def test_an_update_prepares_new_rows_as_the_first_ones_were():
    bigsvd.pca(X[:40], rank=3, steps=["arcsinh"]).save("model.zarr")
    model = bigsvd.update(X[40:], "model.zarr")
    assert_pca_of(arcsinh(X, 1, X[:40]), model, model.transform(X))


@pytest.mark.parametrize(("flag", "setting"), [("arcsinh", 1), ("""'{"arcsinh": 3}'""", 3)])
def test_the_command_line_takes_a_name_or_settings(flag, setting):
    cli(f"pca x.npy --rank 3 --steps {flag} -o model.zarr")
    cli("transform x.npy --model model.zarr -o scores.npy")
    assert_pca_of(arcsinh(X, setting), bigsvd.load("model.zarr"), bigsvd.read("scores.npy"))


def test_a_pipeline_plans_and_runs_it():
    Path("pipeline.yaml").write_text(PIPELINE)
    cli("plan pipeline.yaml")
    cli("run pipeline.yaml")
    model, scores = bigsvd.load("out/latest/model.zarr"), bigsvd.read("out/latest/scores.zarr")
    assert_pca_of(arcsinh(np.log1p(X), 2), model, scores)


def test_a_step_may_drop_columns_and_the_model_still_takes_them_all():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    bigsvd.pca(frame[:40], rank=2, steps={"widest": 3}).save("model.zarr")
    model = bigsvd.load("model.zarr").update(frame[40:])
    assert model.loadings.columns == ["b", "d", "f"]
    assert_pca_of(X[:, [1, 3, 5]], model, model.transform(frame[list("fedcba")]))
    assert model.reconstruct(frame).columns == ["b", "d", "f"]


def test_steps_run_in_their_own_order_and_one_may_take_over_scaling():
    model = bigsvd.pca(X, rank=3, scale=True, steps={"limit": 1.5, "arcsinh": 2})
    prepared = arcsinh(X, 2)
    scaled = (prepared - prepared.mean(axis=0)) / prepared.std(axis=0, ddof=1)
    assert_pca_of(scaled.clip(-1.5, 1.5), model, model.transform(X))


@pytest.mark.parametrize(
    ("verb", "steps", "message"),
    [
        (bigsvd.pca, ["arcsin"], "arcsinh"),
        (bigsvd.pca, ["log1p"], "an option of its own"),
        (bigsvd.compress, ["arcsinh"], "cannot undo arcsinh"),
    ],
)
def test_a_step_that_cannot_be_used_is_refused(verb, steps, message):
    with pytest.raises(ParameterError, match=message):
        verb(X, steps=steps)


def test_loading_a_model_names_the_step_that_is_not_installed(installed):
    bigsvd.pca(X, steps=["arcsinh"]).save("model.zarr")
    (installed / "entry_points.txt").unlink()
    with pytest.raises(InputError, match=r"not installed.*arcsinh"):
        bigsvd.load("model.zarr")


def test_a_model_that_drops_columns_of_a_grid_can_be_saved():
    coords = {"lat": [10.0, 20.0], "lon": [1.0, 2.0, 3.0]}
    maps = xr.DataArray(X.reshape(-1, 2, 3), coords, ("time", "lat", "lon"))
    bigsvd.pca(maps, rank=2, steps={"widest": 3}).save("model.zarr")
    model = bigsvd.load("model.zarr")
    assert_pca_of(X[:, [1, 3, 5]], model, model.transform(maps))
