"""Hosts for benchmarks: namespaces on this machine, joined by a router that can delay and cut.

The router is the calling process, in a network namespace of its own with no link to any other.
Every host is in its PID namespace, so the kernel removes all of it however the caller ends.
"""

import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from threading import Thread

import psutil

ROOT = Path(__file__).resolve().parents[1]
MTU = 9000
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_PRIVATE = """
hostname "$1"
findmnt -rno TARGET -O rw | grep -vE '^/(proc|sys|dev)(/|$)' | xargs -n1 mount -o remount,bind,ro
mount -t tmpfs "$1" /tmp
mount -t tmpfs "$1" /dev/shm
mkdir -p /tmp/home /tmp/work "$PWD"
mount --no-canonicalize --bind . "$PWD"
echo ready
exec sleep infinity
"""
"""Leaves a host the installed programs, read-only, and gives it temporary folders of its own."""


def isolate(module):
    """Start ``module`` again in new namespaces, unless this is that process."""
    if os.getpid() != 1:
        flags = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, "-m", module, *sys.argv[1:]])
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # process 1 would ignore it
    if set(psutil.net_if_stats()) != {"lo"}:
        sys.exit("this network namespace is not an empty one")


def ip(commands, host=None):
    command = [*(host.enter if host else ()), "ip", "-batch", "-"]
    subprocess.run(command, input="\n".join(commands), text=True, check=True)


class Host:
    """A machine with its own name, address and folders. It reaches only the other hosts."""

    def __init__(self, name, number, environment):
        self.name, self.address, self.environment = name, f"10.77.{number}.2", environment
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", _PRIVATE, "sh", name]
        holder = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
        if not holder.stdout.readline():
            sys.exit(f"cannot make the host {name}")
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts"]
        self.work = Path(f"/proc/{holder.pid}/root/tmp/work")
        """Its working folder, as the router sees it."""
        router = f"10.77.{number}.1"
        link = f"link add {name} mtu {MTU} type veth peer eth0 mtu {MTU} netns {holder.pid}"
        ip([link, f"address add {router}/24 dev {name}", f"link set {name} up"])
        own = ["link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0"]
        ip([*own, f"route add 10.77.0.0/16 via {router}"], self)

    def start(self, *command, **options):
        """Start a program in the working folder. By default, its output goes to a log there."""
        log = (self.work / "log").open("a")
        words = [*self.enter, "env", "--chdir=/tmp/work", *map(str, command)]
        options = {"stdout": log, "stderr": log, "text": True} | options
        return subprocess.Popen(words, env=self.environment, **options)

    def output(self, *command):
        return self.start(*command, stdout=subprocess.PIPE).communicate()[0]

    def traffic(self):
        """Return the bytes that it has sent and received, headers included."""
        counters = psutil.net_io_counters(pernic=True, nowrap=False)[self.name]
        return counters.bytes_recv, counters.bytes_sent

    @contextmanager
    def cut_off(self):
        """Drop its packets in silence, as a broken switch would."""
        rules = [f"{way} {self.address} blackhole priority 1" for way in ("from", "to")]
        ip(f"rule add {rule}" for rule in rules)
        yield
        ip(f"rule delete {rule}" for rule in rules)


class Network:
    """The hosts by name, and a delay line, since many kernels are built without netem."""

    def __init__(self, names, environment):
        for setting, value in (("ip_forward", 1), ("conf/all/rp_filter", 0)):
            Path("/proc/sys/net/ipv4", setting).write_text(str(value))  # of this namespace alone
        Path("/proc/sys/net/ipv4/conf/default/rp_filter").write_text("0")
        self.hosts = {name: Host(name, i, environment) for i, name in enumerate(names)}
        self._seconds, self._line = 0.0, os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._line, _TUNSETIFF, struct.pack("16sH", b"delay", _TUN_WITHOUT_HEADER))
        ip([f"link set delay mtu {MTU} txqueuelen 20000 up", "route add default dev delay table 7"])
        Thread(target=self._hold_packets, daemon=True).start()

    @contextmanager
    def delayed(self, seconds, only=None):
        """Add ``seconds`` to each round trip between hosts, or between ``only`` and the others.

        Packets wait on their way to the earlier host of a pair. So if the store comes first, what
        is read from it takes the kernel's own path, at the same cost as with no delay.
        """
        pairs = [x for x in combinations(self.hosts.values(), 2) if not only or only in x]
        rules = [f"iif {b.name} to {a.address} table 7 priority 2" for a, b in pairs if seconds]
        self._seconds = seconds
        ip(f"rule add {rule}" for rule in rules)
        yield
        ip(f"rule delete {rule}" for rule in rules)

    def _hold_packets(self):
        waiting = deque()
        while True:
            while waiting and waiting[0][0] <= time.monotonic():
                os.write(self._line, waiting.popleft()[1])
            patience = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
            if select.select([self._line], [], [], patience)[0]:
                waiting.append((time.monotonic() + self._seconds, os.read(self._line, MTU)))

    def prove_separate(self):
        """Check that no host sees another's files, writes to a shared disk, or has a way out."""
        folders = ["/tmp", "/tmp/home", "/tmp/work", "/dev/shm", "/var/tmp", "/", ROOT, sys.prefix]
        for host in self.hosts.values():
            host.output("touch", *(f"{folder}/from-{host.name}" for folder in folders))
        for host in self.hosts.values():
            seen = host.output("find", *folders, "-maxdepth", "1", "-name", "from-*").split()
            assert seen == [f"{folder}/from-{host.name}" for folder in folders[:4]], seen
            routes = [line.split()[0] for line in host.output("ip", "route").splitlines()]
            assert all(route.startswith("10.77.") for route in routes), routes
        assert set(psutil.net_if_stats()) == {"lo", "delay", *self.hosts}
