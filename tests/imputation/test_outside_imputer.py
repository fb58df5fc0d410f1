"""An imputer from another package, added with one class and one entry-point line."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import ParameterError
from bigsvd.workflow.spec.schema import pipeline_schema

MODULE = '''
from dataclasses import dataclass

import numpy as np

from bigsvd.execution.planner import Cost
from bigsvd.imputation.model import GapModel


def level(block):
    return np.nansum(block, axis=1, keepdims=True) / block.shape[1]


@dataclass(frozen=True, eq=False)
class Level(GapModel):
    """Each column is a multiple of its row's level."""

    slopes: np.ndarray
    stored = ("slopes",)

    @classmethod
    def cost(cls, problem):
        return Cost(copies=4)

    @classmethod
    def start(cls, sample, rank, simpler):
        return cls(np.ones(sample.shape[1]))

    def refit(self, data):
        def sums(strip, first_row):
            x = np.where(np.isnan(strip), 0, level(strip))
            return np.stack([np.nansum(x * strip, axis=0), np.sum(x * x, axis=0)])

        products, squares = data.sum(sums)
        return Level(products / squares)

    def expected(self, block):
        return level(block) * self.slopes
'''


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "toy_imputer.py").write_text(MODULE)
    info = folder / "toy_imputer-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-imputer\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[bigsvd.imputers]\nlevel = toy_imputer:Level\n")
    return folder


@pytest.fixture(autouse=True)
def installed(package, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(package)
    monkeypatch.chdir(tmp_path)
    np.save("old.npy", OLD)
    np.save("new.npy", NEW)


def gappy(m, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, 1)) * np.arange(1, 7) + random.normal(size=(m, 6)) + 20
    x[:, 1:][random.random((m, 5)) < 0.2] = np.nan
    return x


OLD, NEW = gappy(400, 0), gappy(30, 1)


def by_numpy(rows):
    """Fill ``rows`` by the toy model of ``OLD``, with one least-squares fit for each column."""
    mean, std = np.nanmean(OLD, axis=0), np.nanstd(OLD, axis=0, ddof=1)
    old, new = (OLD - mean) / std, (rows - mean) / std
    levels = np.nansum(old, axis=1, keepdims=True)
    slopes = [np.linalg.lstsq(levels[x == x], x[x == x])[0][0] for x in old.T]
    return np.where(np.isnan(rows), np.outer(np.nansum(new, axis=1), slopes) * std + mean, rows)


def run(line):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code == 0, result.output
    return result.output


def test_it_fills_from_python_and_again_once_saved():
    result = bigsvd.impute(OLD, method="level")
    assert_allclose(result.filled, by_numpy(OLD))
    assert result.diagnostics.error < 0.7 * result.diagnostics.baseline_error
    assert ((result.std.to_numpy() > 0) == np.isnan(OLD)).all()
    assert "6 columns: level\n" in repr(result)
    assert "filled by the level model." in repr(bigsvd.report(result))
    result.model.save("level.zarr")
    loaded = bigsvd.load("level.zarr")
    assert_allclose(loaded.fill(NEW), by_numpy(NEW))
    assert_allclose(bigsvd.impute(OLD, model=loaded).std, result.std)


def test_it_predicts_and_recommends():
    result, expected = bigsvd.impute(OLD, method="level"), by_numpy(OLD)
    predicted = result.predict(np.argwhere(np.isnan(OLD))).to_numpy()
    assert_allclose(predicted[:, 0], expected[np.isnan(OLD)])
    best = np.where(np.isnan(OLD), expected, -np.inf).max(axis=1)
    assert_allclose(result.recommend(1).to_numpy()[:, 0], best[np.isfinite(best)])


def test_it_fills_from_the_command_line():
    run("impute old.npy --method level -o filled.npy --save-model level.zarr")
    assert_allclose(np.load("filled.npy"), by_numpy(OLD))
    run("impute new.npy --model level.zarr -o later.npy")
    assert_allclose(np.load("later.npy"), by_numpy(NEW))


def test_it_fills_in_a_pipeline():
    Path("pipeline.yaml").write_text("""
        output: out
        stages:
          old: {use: read, path: old.npy}
          new: {use: read, path: new.npy}
          filled: {use: impute, input: old, method: level}
          later: {use: impute, input: new, model: filled}
    """)
    run("run pipeline.yaml")
    assert_allclose(bigsvd.read("out/latest/filled.zarr"), by_numpy(OLD))
    assert_allclose(bigsvd.read("out/latest/later.zarr"), by_numpy(NEW))
    assert_allclose(bigsvd.load("out/latest/filled.model.zarr").fill(NEW), by_numpy(NEW))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "xyz"}, "choose from level, auto, factor, gaussian, mean, mixture, svd"),
        ({"method": "level", "rank": 2}, "'level' has no rank; use 'factor' or 'mixture' or 'svd'"),
        ({"method": "level", "shrink": False}, "only with method='svd'"),
    ],
)
def test_a_wrong_choice_is_refused_with_the_right_ones(options, message):
    with pytest.raises(ParameterError, match=message):
        bigsvd.impute(OLD, **options)


def test_the_help_and_the_schema_list_the_built_in_names():
    assert "auto|factor|gaussian|mean|mixture|svd" in run("impute --help")
    names = ["auto", "factor", "gaussian", "mean", "mixture", "svd", "temporal"]
    assert json.dumps(names) in json.dumps(pipeline_schema())
