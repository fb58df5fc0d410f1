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


def test_nothing_is_overwritten(cli):
    cli("init table.csv")
    Path("configs/laptop.yaml").write_text("memory: 3GB\n")
    assert "exists" in cli("init table.csv", 2).stderr
    cli("init table.csv --name other")
    assert Path("configs/laptop.yaml").read_text() == "memory: 3GB\n"
