import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("table")


def stages_run(cli, line):
    """Follow init's advice, and give the stages that ran."""
    advice = cli(line).stdout.splitlines()[-1].removeprefix("next: bigsvd ")
    stages = json.loads(cli(f"{advice} --json").stdout)["stages"]
    assert {stage["status"] for stage in stages.values()} == {"ran"}
    return list(stages)


def test_gaps_get_an_impute_stage(cli):
    assert stages_run(cli, "init holes.csv") == ["data", "filled", "model", "scores", "report"]
    assert Path("results/holes/latest/report.html").is_file()


def test_odd_names_and_reading_flags_are_kept(cli, table):
    name = "my {data}: no #1.csv"
    (table * [1, 1, 1, 1, 1000]).to_csv(name, index=False)
    line = f"init {shlex.quote(name)} --columns a,b,e --folder deep/er"
    assert stages_run(cli, line) == ["data", "model", "scores", "report"]
    assert "scale: true" in Path("deep/er/pipelines/my-data-no-1.yaml").read_text()


def test_ratings_get_recommendations(cli):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((30, 20)) < 0.4)
    stars = rng.integers(1, 6, len(users))
    pd.DataFrame({"u": users, "i": items, "stars": stars}).to_csv("stars.csv", index=False)
    assert "top" in stages_run(cli, "init stars.csv --long u,i,stars --absent missing")


def lines_of_cells(names):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((30, 20)) < 0.4)
    columns = users, items, rng.integers(1, 6, len(users)), 10**9 + np.arange(len(users))
    return pd.DataFrame(dict(zip(names, columns, strict=False)))


@pytest.mark.parametrize(
    "header", ["user,item,rating", "userId,movieId,rating,timestamp", "a,b,c", "user,item_id,stars"]
)
def test_a_long_table_is_recognised(cli, header):
    names = header.split(",")
    lines_of_cells(names).to_csv("stars.csv", index=False)
    assert "top" in stages_run(cli, "init stars.csv")
    assert list(pd.read_csv("results/stars/latest/top.csv"))[:2] == names[:2]


def test_clicks_get_recommendations_with_their_ndcg(cli):
    clicks = lines_of_cells(["user", "item"])
    pd.concat([clicks, clicks[::3]]).to_csv("clicks.csv", index=False)
    assert stages_run(cli, "init clicks.csv") == ["data", "top", "similar", "report"]
    top = pd.read_csv("results/clicks/latest/top.csv")
    assert list(top) == ["user", "item", "rank", "score"]
    assert top.merge(clicks).empty
    assert "NDCG at 10" in Path("results/clicks/latest/report.html").read_text()


@pytest.mark.parametrize(
    ("columns", "header", "flags"),
    [
        ("user item stars time", False, "--long 0,1,2 --absent missing"),
        ("name title stars time", False, "--long 0,1,2 --absent missing"),
        ("user item time", False, "--long 0,1"),
        ("name title", False, "--long 0,1 --no-header"),
        ("name title", True, "--long name,title"),
        ("time item kind user", True, "--long user,item"),
        ("user item weight", True, "--long user,item,weight --absent zero --duplicates sum"),
        ("date title stars", True, "--long date,title,stars --absent missing"),
    ],
)
def test_long_tables_are_recognised_by_their_lines(cli, columns, header, flags):
    lines = lines_of_cells(["user", "item", "stars", "time"])
    lines = lines.assign(
        name="u" + lines["user"].astype(str), title="t" + lines["item"].astype(str)
    )
    weight = np.random.default_rng(0).zipf(2, len(lines))
    lines = lines.assign(kind="view", weight=weight, date=pd.to_datetime(lines["user"], unit="D"))
    lines[columns.split()].to_csv("lines.csv", index=False, header=header)
    assert f"a line: {flags};" in cli("init lines.csv").stdout
    assert "30 rows of 20 columns" in Path("pipelines/lines.yaml").read_text()


def test_a_long_table_of_counts_has_zeros_and_columns_overrule(cli):
    counts = lines_of_cells(["doc", "word", "count"])
    counts.assign(word="w" + counts["word"].astype(str)).to_csv("words.csv", index=False)
    assert "--absent zero" in cli("init words.csv").stdout
    assert "30 rows of 20 columns" in Path("pipelines/words.yaml").read_text()
    assert "--long" not in cli("init words.csv --name dense --columns doc,count").stdout


@pytest.mark.parametrize(("rows", "levels"), [(40, 20), (300, 5), (300, 60), (3000, 1000)])
def test_three_columns_of_whole_numbers_stay_dense(cli, rows, levels):
    values = np.random.default_rng(0).integers(levels, size=(rows, 3))
    pd.DataFrame(values, columns=["age", "height", "weight"]).to_csv("people.csv", index=False)
    assert "--long" not in cli("init people.csv").stdout


def test_nothing_is_overwritten(cli):
    cli("init table.csv")
    Path("configs/laptop.yaml").write_text("memory: 3GB\n")
    assert "exists" in cli("init table.csv", 2).stderr
    cli("init table.csv --name other")
    assert Path("configs/laptop.yaml").read_text() == "memory: 3GB\n"
