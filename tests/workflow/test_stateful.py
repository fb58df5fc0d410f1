"""Random histories of a nightly job, each held to a plain dictionary of the rows that count."""

import gzip
import os
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import CheckError
from bigsvd.workflow.output.disk import Disk
from tests.workflow.project import day, rows

SEEDS = range(int(os.environ.get("BIGSVD_HISTORIES", "2")))
STEPS = ["arrive", "arrive", "skip", "late", "correct", "shorten", "repeat", "gzip", "kill", "undo"]


class Killed(BaseException):
    pass


class Job:
    """Does each step to the input, and to ``counted``: the table that each day should have."""

    def __init__(self, project, seed, window, monkeypatch):
        self.project, self.window, self.monkeypatch = project, window, monkeypatch
        self.random, self.today, self.skipped = random.Random(seed), -1, []
        self.counted, self.earlier, self.held = {}, [], set()
        (project.folder / "in").mkdir()

    def table(self, number):
        times = pd.date_range(day(number), periods=12, freq="2h", name="time")
        return pd.DataFrame(rows(self.random.getrandbits(32), 12), times, list("abcdef"))

    def deliver(self, number, table, own=None, **flags):
        """Write a day's file and run the job. Of its rows, those in ``own`` should count."""
        self.write(number, table)
        self.project.run(**flags)
        self.earlier.append((number, dict(self.counted)))
        self.counted[number] = table if own is None else own
        self.held.discard(number)

    def write(self, number, table):
        path = self.project.folder / f"in/{day(number)}.csv"
        path.with_suffix(".csv.gz").unlink(missing_ok=True)
        table.to_csv(path)

    def arrive(self):
        self.today += 1
        self.deliver(self.today, self.table(self.today))

    def skip(self):
        self.today += 1
        self.skipped.append(self.today)
        self.arrive()

    def late(self):
        if not self.skipped:
            self.skip()
        number = self.skipped.pop(0)
        self.deliver(number, self.table(number))

    def correct(self):
        number = self.random.choice(sorted({*self.counted, *self.held}))
        table = self.table(number)
        table.iloc[0, 0] *= self.random.choice([1, 1e3])
        self.deliver(number, table)

    def shorten(self):
        number = max(self.counted, key=lambda x: (len(self.counted[x]), x))
        self.write(number, table := self.counted[number][:-2])
        with pytest.raises(CheckError, match="fewer rows"):
            self.project.run()
        self.check()
        self.deliver(number, table, accept=True)

    def repeat(self):
        self.today += 1
        own, old = self.table(self.today), self.counted[self.random.choice(sorted(self.counted))]
        self.deliver(self.today, pd.concat([old[-5:], own]), own)

    def gzip(self):
        path = self.random.choice(sorted((self.project.folder / "in").glob("*.csv")))
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
        assert self.project.run().status == "unchanged"

    def kill(self):
        """Stop a night at one of its writes, after which it writes nothing, as a dead run does."""
        number = self.random.choice([self.today + 1, max(self.counted)])
        self.today, left = max(self.today, number), iter(range(self.random.randint(8, 26)))
        self.write(number, table := self.table(number))

        def mortal(method):
            def call(*arguments):
                if next(left, None) is None:
                    raise Killed
                return method(*arguments)

            return call

        with self.monkeypatch.context() as patch:
            for name in ("write", "duplicate", "switch", "withdraw", "remove"):
                patch.setattr(Disk, name, mortal(getattr(Disk, name)))
            with suppress(Killed):
                self.project.run()
        self.deliver(number, table)

    def undo(self):
        if len(self.earlier) < 2:
            self.arrive()
        assert self.project.cli("rollback").exit_code == 0
        number, self.counted = self.earlier.pop()
        self.held.add(number)
        assert self.project.run().status == "unchanged"

    def check(self):
        days = sorted(self.counted)
        recent = [x for x in days if x > days[-1] - (self.window or 10**6)]
        x = pd.concat([self.counted[number] for number in recent]).to_numpy()
        model = self.project.model()
        _, values, vectors = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        assert model.n_rows == len(x)
        np.testing.assert_allclose(model.mean, x.mean(axis=0), rtol=1e-12)
        np.testing.assert_allclose(model.singular_values, values[:3], rtol=1e-8)
        np.testing.assert_allclose(abs(model.components @ vectors[:3].T), np.eye(3), atol=1e-6)

    def check_scores(self):
        x = pd.concat([self.counted[number] for number in sorted(self.counted)]).to_numpy()
        axes = bigsvd.load(self.project.out / "latest/model.axes.zarr")
        expected = (x - axes.mean) @ axes.components.T
        np.testing.assert_allclose(self.project.read("scores"), expected, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_after_each_step_the_model_is_the_pca_of_the_rows_that_count(nightly, monkeypatch, seed):
    window = [4, None, 2][seed % 3]
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("update: true", f"update: true, window: {window}" if window else "update: true")
    job = Job(nightly, seed, window, monkeypatch)
    for step in ["arrive", "arrive", *job.random.sample([*STEPS, "correct", "undo", "kill"], 13)]:
        print(step)
        getattr(job, step)()
        job.check()
    job.check_scores()
