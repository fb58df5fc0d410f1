"""Real servers for tests, on loopback."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

KEY, SECRET = "test-key", "test-secret"
NO_RETRIES = {"config_kwargs": {"retries": {"max_attempts": 0}}}
"""With these storage options, even a short outage is left to bigsvd's own retries."""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=60):
    """Wait for ``condition()`` to be true, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def s3_environment(port, key=KEY):
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
    }


class S3Server:
    """SeaweedFS. ``stop`` and ``start`` act on its S3 gateway, so the objects outlast them."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        parts = [f"{x}.port{y}" for x in ("s3", "master", "volume", "filer") for y in ("", ".grpc")]
        self.ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.storage_options = {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint}
        self.environment = s3_environment(self.ports["s3.port"])
        user = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        self._storage = self._weed(
            *("server", "-filer", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false"),
            *("-master.raftHashicorp", "-master.electionTimeout=1s"),
            *("-master.heartbeatInterval=100ms", "-volume.minFreeSpace=100MiB"),
            "-filer.localSocket=filer.sock",
            *(f"-{name}={port}" for name, port in self.ports.items() if not name.startswith("s3")),
        )

    @property
    def fs(self):
        import fsspec

        return fsspec.filesystem("s3", use_listings_cache=False, **self.storage_options)

    def url(self):
        """A new, empty prefix."""
        return f"s3://tests/{token_hex(4)}"

    def start(self):
        ports = self.ports
        eventually(lambda: self._listens(self._storage, ports["filer.port.grpc"]))
        self.process = self._weed(
            *("s3", "-config=s3.json", "-localSocket=s3.sock", "-port.iceberg=0"),
            f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}",
            *(f"-port={ports['s3.port']}", f"-port.grpc={ports['s3.port.grpc']}"),
        )
        eventually(lambda: self._listens(self.process, ports["s3.port"]))
        self.fs.makedirs("tests", exist_ok=True)
        self.fs.pipe_file("tests/ready", bytes(1_000_000))  # large enough to need a volume

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        for process in filter(None, (self.process, self._storage)):
            process.kill()
            process.wait()
        for name, port in self.ports.items():
            part = name.partition(".")[0]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def _weed(self, *arguments):
        # A young master holds writes back for 15 s if it is asked for a second volume.
        environment = {"PATH": os.environ["PATH"], "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        command = ["weed", *arguments, "-ip.bind=127.0.0.1"]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log
            )

    def _listens(self, process, port):
        assert process.poll() is None, (self.folder / "log").read_text()[-2000:]
        return listening(port)
