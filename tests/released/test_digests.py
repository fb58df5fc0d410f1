"""A pipeline's digests are those that 0.2.0 stored. Any other would force users to ``--refit``."""

import json

import numpy as np
import pytest
import scipy.sparse as sp

from tests.workflow.project import Project

STEPS = "def same(x, **unused):\n    return x\n"
PIPELINE = """
    output: out
    stages:
      rows: {use: read, path: "in/*.csv", missing: [-999, none], labels: id, columns: [a, b, c]}
      made: {use: generate, rows: 30, columns: 3, singular_values: [3, 2], mean: 1, dtype: float64}
      filled: {use: impute, input: rows, method: svd, rank: 1, bounds: [0, null], update: true}
      bounded: {use: impute, input: rows, bounds: {a: [0, 9.5]}, min_observed: 2, tol: 1e-2}
      model: {use: pca, input: filled, rank: 2, weights: {a: 2, b: 1, c: 1}, update: true}
      plain: {use: svd, input: [made, made], variance: 1, weights: [1, 2, 3], seed: 0, memory: 1GB}
      counts: {use: pca, input: x.npz, rank: 1, normalize: total, normalize_to: 10, log1p: true}
      scores: {use: transform, model: model, input: filled, partition: date}
      own: {use: "unchanged:same", input: made, options: {z: [1, 2.0, "é"], a: null}, day: "{date}"}
"""
DIGESTS = {
    "rows": "3ae6bb5da91573193564",
    "made": "47c21511928a84cac899",
    "filled": "afac13242b44f46ff22c",
    "bounded": "d7004367cd50f7475df6",
    "model": "bff345d26dbc0bcc1626",
    "plain": "5110fc746ce3e0687948",
    "counts": "f1090616774065e5618a",
    "scores": "63b0557529cb40af8aaa",
    "own": "0e98da03c6a4651e6868",
}


@pytest.fixture(scope="module")
def generation(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("digests")).write(PIPELINE)
    project.write(STEPS, "unchanged.py")
    (project.folder / "in").mkdir()
    lines = (f"{i},{i % 7},{i % 5 + 0.5},{-999 if i == 3 else i % 3}\n" for i in range(30))
    project.write("id,a,b,c\n" + "".join(lines), "in/2026-03-01.csv")
    sp.save_npz(project.folder / "x.npz", sp.csr_array(np.arange(12.0).reshape(4, 3) % 5))
    project.run(date="2026-03-01")
    return json.loads((project.out / "latest/.generation.json").read_text())


def test_each_stages_parameters_have_the_digest_that_they_had(generation):
    results = generation["results"]
    assert {name: result["recipe"]["digest"] for name, result in results.items()} == DIGESTS


def test_rows_and_code_have_the_digests_that_they_had(generation):
    assert [part["digest"] for part in generation["ledger"]["parts"]] == ["1e8b1dbd77d10df2"]
    assert generation["results"]["rows"]["recipe"]["inputs"] == {
        "tonight's input": "8761e47a206d735a3699"
    }
    assert generation["results"]["own"]["recipe"]["code"].startswith("db38d6cbe1ac7b2714dd")
