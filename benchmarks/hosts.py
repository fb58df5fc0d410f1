"""Runs bigsvd across six hosts that share no folder, over TLS and S3.

    sudo python -m benchmarks.hosts [faults] [bytes] [reading] [--scale 1] [--delay 0.02]

The hosts are namespaces on this machine: SeaweedFS, a scheduler, three workers and a client. It
needs Linux, root, iproute2, and SeaweedFS's weed on PATH.
"""

import argparse
import json
import os
import shutil
import sys
import time
from pathlib import Path
from subprocess import PIPE, STDOUT

import numpy as np
import trustme

from benchmarks.contest import heading, row
from benchmarks.network import ROOT, Network, isolate

WORKERS = ("worker1", "worker2", "worker3")
STORE, SCHEDULER = "10.77.0.2", "tls://10.77.1.2:8786"
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "HOME": "/tmp/home",
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",  # six hosts share this machine's cores
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": f"https://{STORE}:8333",
    "AWS_CA_BUNDLE": "/tmp/work/ca.pem",
    "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
}
TLS = "--tls-ca-file=ca.pem --tls-cert=node.pem --tls-key=node.key --dashboard-address=127.0.0.1:0"
FAULTS = ("none", "delay", "worker", "store")
HISTORY = 3
"""The days of the first night. With ``memory: 500MB``, all but one go to scratch."""


class Site:
    """The hosts, with a store, a scheduler and a client running."""

    def __init__(self):
        self.network = Network(["store", "scheduler", *WORKERS, "client"], ENVIRONMENT)
        self.hosts, self.running = self.network.hosts, {}
        self.network.prove_separate()
        self.store, self.client, authority = self.hosts["store"], self.hosts["client"], trustme.CA()
        for host in self.hosts.values():
            certificate = authority.issue_cert(host.address)
            authority.cert_pem.write_to_path(host.work / "ca.pem")
            certificate.cert_chain_pems[0].write_to_path(host.work / "node.pem")
            certificate.private_key_pem.write_to_path(host.work / "node.key")
        keys = {"accessKey": "test-key", "secretKey": "test-secret"}
        user = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        (self.store.work / "s3.json").write_text(json.dumps({"identities": [user]}))
        weed = (
            f"weed server -dir=. -ip={STORE} -ip.bind={STORE} -master.telemetry=false "
            "-volume.max=100 -volume.minFreeSpace=100MiB -s3 -s3.config=s3.json "
            "-s3.cert.file=node.pem -s3.key.file=node.key -s3.port.iceberg=0"
        )
        self.store.start(*weed.split())
        scheduler = self.hosts["scheduler"]
        scheduler.start(*f"dask scheduler {TLS} --no-dashboard --host={scheduler.address}".split())
        program = ("python", "-m", "benchmarks.hosts_client")
        self.helper = self.client.start(*program, stdin=PIPE, stdout=PIPE, stderr=None)
        until(lambda: ":8333" in self.store.output("ss", "-ltn"))
        self.ask("make_bucket")

    def scale(self, count):
        """Have ``count`` workers, which start again when they end, as pods do, and a config."""
        for name in WORKERS[:count]:
            host = self.hosts[name]
            options = f"{TLS} --host={host.address} --no-dashboard --nthreads=1 --memory-limit=2GB"
            loop = f"while true; do dask worker {SCHEDULER} {options}; sleep 1; done"
            self.running[name] = self.running.get(name) or host.start("sh", "-c", loop)
        files = {"tls_ca_file": "ca.pem", "tls_cert": "node.pem", "tls_key": "node.key"}
        config = {"scheduler": SCHEDULER, "workers": count, "scratch": "s3://data/scratch", **files}
        (self.client.work / "cluster.yaml").write_text(json.dumps(config))

    def ask(self, *call):
        """Call a function of ``benchmarks.hosts_client`` on the client's host."""
        print(json.dumps(call), file=self.helper.stdin, flush=True)
        return json.loads(self.helper.stdout.readline() or sys.exit(f"{call} failed"))

    def night(self, output, days, on_cluster=True, cut=(None, "", 0), fails=False):
        """Run the nightly pipeline. ``cut`` is a host to cut off, during which stage, how long."""
        victim, stage, outage = cut
        self.ask("deliver", days)
        settings = (f"output={output}", "data=incoming", "memory=500MB")
        settings += ("filled.expect.gaps=0.01",) if fails else ()
        command = ["bigsvd", "run", "nightly.yaml", *(f"--set={x}" for x in settings)]
        command += ["--config=cluster.yaml"] if on_cluster else []
        run, said, started = (
            self.client.start(*command, stdout=PIPE, stderr=STDOUT),
            "",
            time.time(),
        )
        for line in run.stdout:
            said += line
            print(f"{time.time() - started:.0f} s: {line}", end="", file=sys.stderr, flush=True)
            if on_cluster and days == HISTORY and "Running filled" in line:
                assert self.ask("left_in_scratch"), "no parsed input went to scratch"
            if victim and f"Running {stage}" in line:
                self.await_data(run)
                with victim.cut_off():
                    time.sleep(outage)
                victim = None
        assert (run.wait(), victim) == (3 * fails, None), said
        assert not (left := self.ask("left_in_scratch")), left

    def await_data(self, run):
        """Return once the last worker is in the middle of a transfer."""
        worker = self.hosts[WORKERS[-1]]
        before = sum(worker.traffic())
        until(lambda: sum(worker.traffic()) > before + 100_000 or run.poll() is not None)
        assert run.poll() is None, "the run ended before the worker had moved any data"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.002)


def faults(site, options):
    """Fit on the first night and update on the second, and compare with a run on threads."""
    heading("The nightly pipeline", "Network", "Seconds", "Largest difference from threads")
    site.scale(3)
    shutil.copy(ROOT / "pipelines/nightly.yaml", site.client.work)
    for days in (HISTORY, HISTORY + 1):
        site.night("threads", days, on_cluster=False)
    cases = {
        "none": ("no fault", 0, None),
        "delay": (f"{1000 * options.delay:g} ms between all hosts", options.delay, None),
        "worker": (f"a worker cut off for {options.outage} s", 0, site.hosts[WORKERS[-1]]),
        "store": (f"the store cut off for {options.outage} s", 0, site.store),
    }
    for name in options.faults:
        (title, delay, victim), output = cases[name], f"s3://data/nightly-{name}"
        started = time.perf_counter()
        with site.network.delayed(delay):
            site.night(output, HISTORY, cut=(victim, "filled", options.outage))
            site.night(output, HISTORY + 1, cut=(victim, "scores", options.outage))
        seconds = time.perf_counter() - started
        difference = site.ask("compare", output, "threads", HISTORY + 1)
        row([title, f"{seconds:.0f}", f"{difference:.0e}"])
        assert difference < 1e-6
        if name == "none":
            site.night("s3://data/failed", HISTORY, fails=True)  # which must empty scratch too


def traffic(site, options):
    from benchmarks.hosts_client import VERBS

    for name in ("clicks.zarr", "gaps.zarr", "columns.zarr", "x.zarr"):
        size = site.ask("upload", name, int(65_536 * options.scale))
    title = f"MB on the network for a store of {size / 1e6:.0f} MB, with 1, 2 and 3 workers"
    found = {verb: [] for verb in options.verbs or VERBS}
    for count in (1, 2, 3):
        site.scale(count)
        site.ask("connect", "cluster.yaml")
        for verb in found:
            site.ask("clear")
            before = np.array([host.traffic() for host in site.hosts.values()])
            site.ask("call", verb)
            moved = (np.array([host.traffic() for host in site.hosts.values()]) - before) / 1e6
            found[verb].append([*moved[0], moved[1:, 0].sum() - moved[0, 1]])
    site.ask("connect", None)
    heading(title, "Verb", "From the store", "To the store", "Among Dask's hosts")
    for verb, figures in found.items():
        columns = np.transpose(figures)
        row([verb, *(", ".join(f"{x:.{int(x < 10)}f}" for x in column) for column in columns)])
    until(lambda: not site.ask("left_in_scratch"))


def reading(site, options):
    """Time one pass with and without a delay to the store, in turns."""
    columns = ("Seconds", "With the delay", "Ratio", "Round trips to open", "And to read")
    heading(f"Reading with {1000 * options.delay:g} ms to the store", "Input", "On", *columns)
    site.scale(3)
    for name in options.inputs:
        rows = int(2**19 * options.scale) // (4 if name.endswith(".csv") else 1)
        size = site.ask("upload", name, rows)
        for where, config in (("threads", None), ("workers", "cluster.yaml")):
            if config and name.endswith(".csv"):  # the client parses it, wherever the passes run
                continue
            site.ask("connect", config)
            laps = {0: [], options.delay: []}
            for delay in [*laps] * (1 + options.rounds):  # the first opens connections
                with site.network.delayed(delay, only=site.store):
                    laps[delay].append(site.ask("read", name, delay))
            near, far = (np.median(x[1:], axis=0) for x in laps.values())
            figures = (near.sum(), far.sum(), far.sum() / near.sum())
            trips = (f"{x:.0f}" for x in (far - near) / options.delay)
            row([f"{name}, {size / 1e6:.0f} MB", where, *(f"{x:.2f}" for x in figures), *trips])
    site.ask("connect", None)


PARTS = {"bytes": traffic, "reading": reading, "faults": faults}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--scale", type=float, default=1, help="of the matrices' rows")
    parser.add_argument("--delay", type=float, default=0.02, help="seconds for a round trip")
    parser.add_argument("--outage", type=int, default=30, help="seconds that a host is cut off")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--rounds", type=int, default=3, help="of reading")
    parser.add_argument("--inputs", nargs="+", default=["x.zarr", "x.parquet", "files", "x.csv"])
    parser.add_argument("--verbs", nargs="+", help="the rows of bytes to measure; by default, all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    isolate("benchmarks.hosts")
    site = Site()
    try:
        for name in (x for x in PARTS if x in options.parts or not options.parts):
            PARTS[name](site, options)
    except BaseException:
        for host in site.hosts.values():
            print(f"--- {host.name}", (host.work / "log").read_text()[-3000:], file=sys.stderr)
        raise
