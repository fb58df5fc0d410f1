"""Replays real days of Beijing's air quality through pipelines/nightly.yaml, one run a night.

    python -m benchmarks.nightly DATA_FOLDER [--start 0] [--nights 365]

It counts the nights that stop, times the nights, scores the last month's fills on hidden cells,
and tries each of four faults on ten nights. A night that stops is accepted, so the replay goes on.
"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import bigsvd
from bigsvd.errors import CheckError
from bigsvd.workflow.request import Request
from bigsvd.workflow.runner import execute

PIPELINE = Path(__file__).parents[1] / "pipelines/nightly.yaml"
POLLUTANTS = ("PM2.5", "PM10", "SO2", "NO2", "CO", "O3")
HISTORY, MONTH, TRIES = 90, 30, 10


def beijing(folder, start, days):
    cells = np.load(folder / "impute/beijing_air.npz")["x"]
    times = pd.date_range("2013-03-01", periods=len(cells), freq="h", name="time")
    names = [f"s{station}_{x}" for station in range(12) for x in POLLUTANTS]
    return pd.DataFrame(cells.astype(float).round(4), times, names)[24 * start :][: 24 * days]


def hidden_cells(truth, random):
    """Choose 5% of the last month's cells singly, and as many in runs of 12 hours."""
    hidden = random.random(truth.shape) < 0.05
    for row, column in np.argwhere(random.random(truth.shape) < 0.05 / 12):
        hidden[row : row + 12, column] = True
    hidden[: -24 * MONTH] = False
    return hidden & truth.notna().to_numpy()


def faults(rows, random):
    """Yield each fault's title, the kind that names it, the sensors that have it, and the rows."""
    live = rows.columns[rows.notna().mean() > 0.5]
    station, pollutant = random.choice(live).split("_")
    some = [x for x in live if x.endswith(f"_{pollutant}")]
    yield "one pollutant / 1,000", "rescaled", some, rows.assign(**rows[some] / 1000)
    some = [x for x in live if x.startswith(f"{station}_")]
    yield "a station stuck", "stuck", some, rows.assign(**rows[some].bfill().iloc[0])
    a, b = random.choice(live, 2, replace=False)
    yield "two columns swapped", "swapped", [a, b], rows.assign(**{a: rows[b], b: rows[a]})
    yield "a two-row file", "short", [], rows[:2]


def is_named(found, kind, sensors):
    """Say whether the faults that were ``found`` give this kind to most of these sensors."""
    shared = (len({*sensors} & {*x.sensors}) for x in found if x.kind == kind)
    return any(2 * count > len(sensors) or not sensors for count in shared)


class Job:
    def __init__(self, folder):
        self.data, self.output = folder / "data", folder / "output"
        self.data.mkdir()

    def put(self, rows):
        rows.to_csv(self.data / f"{rows.index[0]:%Y-%m-%d}.csv")

    def run(self, **flags):
        """Return the run's record, whether or not it passes its checks, and its CPU seconds."""
        params = {"data": str(self.data), "output": str(self.output)}
        records, start = [], time.process_time()
        with suppress(CheckError):
            execute(Request(PIPELINE, params=params, **flags), records)
        return records[-1], time.process_time() - start


def try_faults(job, rows, random, tally):
    """Count each fault that is named, and as stopped if the run fails too."""
    for title, kind, sensors, spoiled in faults(rows, random):
        job.put(spoiled)
        record, _ = job.run(publish=False)
        named = is_named(record.faults, kind, sensors)
        tally[title, "named"] += named
        tally[title, "stopped"] += named and record.status == "failed"


def replay(job, days):
    """Run the nights that follow the history, and print what happened."""
    nights, random, tally = days[HISTORY:], np.random.default_rng(1), Counter()
    tried = np.linspace(3, len(nights), TRIES).astype(int)
    seconds, stopped, warned, kinds = [], 0, 0, Counter()
    for night, rows in enumerate(nights, 1):
        if night in tried:
            try_faults(job, rows, random, tally)
        job.put(rows)
        record, _ = outcome = job.run()
        if record.failure:
            print(f"night {night} stops: {record.failure.message}", flush=True)
            stopped, outcome = stopped + 1, job.run(accept=True)
        warned += bool(record.warnings)
        kinds.update(x.kind for x in record.faults if not x.slight)
        seconds.append(outcome[1])
        if night % 15 == 0:
            print(f"night {night}: median {np.median(seconds[-15:]):.2f} CPU s", flush=True)
    print(f"of {len(nights)} nights, {stopped} stopped and {warned} warned: {dict(kinds)}")
    print(
        f"CPU seconds: night 2 {seconds[1]:.2f}, the last {seconds[-1]:.2f}; medians of the first "
        f"and the last 15: {np.median(seconds[:15]):.2f} and {np.median(seconds[-15:]):.2f}; "
        f"mean {np.mean(seconds):.2f}, most {max(seconds):.2f}"
    )
    for (title, what), count in tally.items():
        print(f"{title}: {what} on {count} of {len(set(tried))} nights", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that has impute/beijing_air.npz")
    parser.add_argument("--start", type=int, default=0, help="the history's first day in the data")
    parser.add_argument("--nights", type=int, default=365)
    given = parser.parse_args()
    logging.getLogger("bigsvd").setLevel(logging.ERROR)
    truth = beijing(given.folder, given.start, HISTORY + given.nights)
    hidden = hidden_cells(truth, np.random.default_rng(0))
    seen = truth.mask(hidden)
    days = [seen[i : i + 24] for i in range(0, len(seen), 24)]
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        for rows in days[:HISTORY]:
            job.put(rows)
        print(f"the first fit: {job.run()[1]:.1f} CPU s", flush=True)
        replay(job, days)
        kept = bigsvd.read(job.output / "filled").to_numpy()
    recent = slice(-24 * HISTORY, None)
    fills = {
        "the nightly job": kept[recent],
        f"a fresh fit on the last {HISTORY} days": bigsvd.impute(seen[recent]).filled.to_numpy(),
        "interpolation": seen.interpolate()[recent].to_numpy(),
    }
    for title, filled in fills.items():
        errors = ((filled - truth[recent]) / truth.std()).to_numpy()[hidden[recent]]
        print(f"last month's error, {title}: {np.sqrt(np.mean(errors**2)):.3f} deviations")


if __name__ == "__main__":
    main()
