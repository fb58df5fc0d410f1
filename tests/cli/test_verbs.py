import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.cli.commands import MATRIX_COMMANDS
from bigsvd.verbs import VERBS
from tests.known import data_file

pytestmark = pytest.mark.usefixtures("table")


@pytest.mark.parametrize("name", MATRIX_COMMANDS)
def test_every_parameter_is_a_flag(cli, name):
    words = cli(f"{name} --help").stdout.split()
    for parameter in VERBS[name].parameters.keys() - {"input"}:
        assert f"--{parameter.replace('_', '-')}" in words


def test_json_is_one_object_with_the_python_names(cli):
    printed = json.loads(cli("pca table.csv --rank 3 --json -o model.zarr").stdout)
    np.testing.assert_allclose(printed["singular_values"], [3, 2, 1])
    assert printed["diagnostics"]["converged"] is True
    assert printed["input"] == {"shape": [40, 5], "columns": list("abcde"), "labels": ["town"]}
    assert bigsvd.load(printed["saved"][0]).id == printed["id"]


def test_text_says_which_columns_were_used(cli):
    result = cli("pca table.csv --rank 1 --columns a,b --columns d")
    assert "columns used (3): a, b, d\nlabels: town\n" in result.stdout
    assert "nothing was saved" in result.stderr


def test_scores_are_written_with_their_labels_or_else_previewed(cli):
    cli("pca table.csv --rank 2 -o model.zarr")
    cli("transform table.csv --model model.zarr -o scores.csv")
    scores = pd.read_csv("scores.csv", index_col="town")
    np.testing.assert_allclose(np.linalg.norm(scores, axis=0), [3, 2])
    preview = cli("transform table.csv --model model.zarr").stdout
    assert "town 9" in preview
    assert "town 10" not in preview


@pytest.mark.parametrize("bounds", ["5,none", "5,", "'[5, null]'"])
def test_impute_saves_a_model_that_fills_alike(cli, bounds):
    cli(f"impute holes.csv --method svd --rank 3 --bounds {bounds} -o a.npy --save-model m.zarr")
    cli("impute holes.csv --model m.zarr -o b.npy")
    gaps = np.isnan(bigsvd.read("holes.csv").to_numpy())
    assert np.load("a.npy")[gaps].min() == 5
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"), atol=0.01)


@pytest.mark.parametrize("inputs", ["part1.npy part2.npy part10.npy", "'part*.npy'"])
def test_convert_stacks_several_inputs(cli, table, inputs):
    for number, part in zip((1, 2, 10), np.split(table.to_numpy(), [7, 20]), strict=True):
        np.save(f"part{number}.npy", part)
    cli(f"convert {inputs} whole.zarr --chunks 8")
    np.testing.assert_array_equal(bigsvd.read("whole.zarr").to_numpy(), table)
    assert json.loads(cli("info whole.zarr --json").stdout)["chunks"][0] == 8


def test_generate_prints_the_spectrum_that_svd_finds(cli):
    made = cli("generate --rows 50 --columns 9 --singular-values 4,2.5 -o x.zarr --json").stdout
    found = json.loads(cli("svd x.zarr --rank 2 --json").stdout)["singular_values"]
    assert json.loads(made)["singular_values"] == [4, 2.5] == pytest.approx(found)


def test_flags_take_numbers_and_switches(cli):
    Path("x.csv").write_text("1,2\n-999,4\n5,7\n")
    printed = json.loads(cli("info x.csv --missing -999 --no-header --json").stdout)
    assert (printed["shape"], printed["gaps"]) == ([3, 2], 1)


def test_config_sets_the_budget_and_a_flag_overrules_it(cli):
    Path("small.yaml").write_text("memory: 1MB\n")
    assert "memory=1MB" in cli("pca table.csv --config small.yaml", 2).stderr
    assert "PCA of 40 x 5" in cli("pca table.csv --config small.yaml --memory 20GB").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pca absent.csv", "absent.csv does not exist"),
        ("pca table.csv --rank two", "rank='two' should be"),
        ("pca table.csv --rank 2 --variance 0.9", "give only one of"),
        ("pca table.csv --rnak 2", "--rank"),
        ("pca holes.csv", "impute"),
        ("pca", "IN"),
        ("transform table.csv", "--model"),
        ("convert table.csv", "IN and OUT"),
        ("pcaa table.csv", "did you mean 'pca'?"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(cli, line, message):
    result = cli(line, 2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pca holes.csv -o model.csv", ".zarr"),
        ("pca holes.csv -o theirs.zarr", "did not write"),
        ("pca holes.csv -o table.csv/model.zarr", "table.csv"),
        ("impute holes.csv --rank 99 -o table.csv", "did not write"),
        ("impute holes.csv --rank 99 -o out.xlsx", "cannot tell how to write"),
        ("impute holes.csv --rank 99 -o a.zarr --save-model a.zarr", "would destroy"),
        ("impute holes.csv --rank 99 -o holes.csv --overwrite", "would destroy"),
    ],
)
def test_a_bad_output_is_refused_before_a_fit_that_would_fail(cli, line, message):
    Path("theirs.zarr").mkdir()
    Path("theirs.zarr/notes.txt").write_text("keep")
    assert message in cli(line, 2).stderr


def test_no_result_replaces_its_own_input_but_update_replaces_its_model(cli):
    cli("convert table.csv x.zarr")
    cli("pca x.zarr --rank 2 -o m.zarr")
    assert "would destroy" in cli("pca x.zarr -o ./x.zarr/", 2).stderr
    assert "would destroy" in cli("transform x.zarr --model m.zarr -o m.zarr", 2).stderr
    cli("update x.zarr --model m.zarr -o m.zarr")
    assert (bigsvd.read("x.zarr").shape, bigsvd.load("m.zarr").n_rows) == ((40, 5), 80)


def test_a_name_cannot_drive_the_terminal(cli, table):
    table.rename(columns={"a": "\x1b[2Jx"}).to_parquet("x.parquet")
    printed = cli("pca x.parquet").stdout
    assert "\x1b" not in printed
    assert r"\x1b[2Jx" in printed


def test_the_picture_example(cli):
    boat = data_file("images/boat.png")
    fit = json.loads(cli(f"svd {boat} --rank 40 -o m.zarr --json").stdout)
    assert fit["relative_error"][-1] == pytest.approx(0.0794069, abs=1e-7)
    cli(f"report {boat} --model m.zarr -o boat.html")
    page = Path("boat.html").read_text()
    assert f"{(512 + 512) * 40:,} numbers" in page
    assert page.count("data:image/jpeg") == 2


def test_the_text_example(cli):
    words, labels = data_file("text/news3_tfidf.npz"), data_file("text/news3_labels.csv")
    fit = json.loads(cli(f"pca {words} --rank 3 -o m.zarr --json").stdout)
    np.testing.assert_allclose(fit["singular_values"], [4.0566291, 3.9357238, 3.4362784], 1e-4)
    cli(f"report {words} --model m.zarr --color-file {labels} -o news.html")
    assert "Coloured by group" in Path("news.html").read_text()
