"""Real servers for tests, on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from secrets import token_hex

KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def eventually(condition, seconds=60):
    """Wait for ``condition()`` to be true, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class S3Server:
    """SeaweedFS. Its objects and its address outlast ``stop`` and ``start``."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        parts = [f"{x}.port{y}" for x in ("s3", "master", "volume", "filer") for y in ("", ".grpc")]
        self.ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.storage_options = {"key": KEY, "secret": SECRET, "endpoint_url": self.endpoint}
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        user = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    @property
    def fs(self):
        import fsspec

        return fsspec.filesystem("s3", use_listings_cache=False, **self.storage_options)

    def url(self):
        """A new, empty prefix."""
        return f"s3://tests/{token_hex(4)}"

    def start(self):
        command = [
            *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(
                "-master.raftHashicorp",
                "-master.electionTimeout=1s",
                "-master.heartbeatInterval=100ms",
            ),
            *("-volume.max=16", "-master.volumeSizeLimitMB=512", "-volume.minFreeSpace=100MiB"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        eventually(self._serves)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _serves(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
            self.fs.makedirs("tests", exist_ok=True)
            self.fs.pipe_file("tests/ready", b"ready")
        except OSError:
            return False
        return True
