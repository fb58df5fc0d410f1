import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from bigsvd.cli import main
from tests.known import with_spectrum


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def table(tmp_path):
    """table.csv, whose centred singular values are 3, 2 and 1; and holes.csv, with gaps."""
    frame = pd.DataFrame(with_spectrum(40, 5, [3, 2, 1]) + 5, columns=list("abcde"))
    holes = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    for name, cells in (("table", frame), ("holes", holes)):
        labelled = cells.assign(town=[f"town {i}" for i in range(40)])
        labelled.to_csv(tmp_path / f"{name}.csv", index=False)
    return frame
