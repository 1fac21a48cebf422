"""Hosts on one machine: Linux network namespaces, joined by a bridge that has a namespace of its own.

Nothing here touches the machine's own interfaces, and the hosts have no route to anywhere but each other.
"""

import contextlib
import ctypes
import os
import secrets
import shutil
import subprocess

_CLONE_NEWNET = 0x40000000
#: Each host's interface.
INTERFACE = "eth0"


class NoNetworkError(Exception):
    """This machine, or this user, cannot make such hosts."""


class Network(contextlib.ExitStack):
    """Hosts that are numbered from 0. They are removed when the `with` block ends."""

    def __init__(self, size):
        super().__init__()
        if missing := [tool for tool in ("ip", "tc") if shutil.which(tool) is None]:
            raise NoNetworkError(f"{' and '.join(missing)} of iproute2 must be installed")
        prefix = f"relight-{os.getpid()}-{secrets.token_hex(4)}"
        self._switch, self.names = f"{prefix}-switch", [f"{prefix}-{host}" for host in range(size)]
        self.addresses = [f"192.0.2.{host + 1}" for host in range(size)]  # A range that is kept for examples.
        try:
            self._build()
        except BaseException:
            self.close()
            raise

    def command(self, host, *words):
        """Return a command line that runs on a host."""
        return ["ip", "netns", "exec", self.names[host], *words]

    def limit(self, host, rate):
        """Limit a host's link in both directions, to a rate such as '1gbit'."""
        for name, device in (self.names[host], INTERFACE), (self._switch, f"port{host}"):
            _run(f"tc -n {name} qdisc replace dev {device} root tbf rate {rate} burst 256kb latency 20ms")

    def cut(self, host):
        """Lose all packets to and from a host. Its link stays up, so nobody is told."""
        _run(f"ip -n {self._switch} link set dev port{host} nomaster")

    def connect(self, host):
        """Plug a host into the bridge."""
        _run(f"ip -n {self._switch} link set dev port{host} master switch up")
        for name in self.names:  # Or they would go on believing, for a while, that it cannot be reached.
            _run(f"ip -n {name} neighbour flush all")

    def _build(self):
        for name in self._switch, *self.names:
            _run(f"ip netns add {name}")
            self.callback(_run, f"ip netns delete {name}")
        _run(f"ip -n {self._switch} link add name switch up type bridge")
        for host, (name, address) in enumerate(zip(self.names, self.addresses, strict=True)):
            _run(f"ip -n {self._switch} link add name port{host} type veth peer name {INTERFACE} netns {name}")
            _run(f"ip -n {name} address add {address}/24 dev {INTERFACE}")
            _run(f"ip -n {name} link set dev lo up")
            _run(f"ip -n {name} link set dev {INTERFACE} up")
            self.connect(host)


def enter(name):
    """Move this thread, and those that it starts from now on, to the host of this name."""
    with open(f"/var/run/netns/{name}") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {name}")


def _run(line):
    done = subprocess.run(line.split(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise NoNetworkError(f"`{line}` failed: {done.stderr.strip()}")
