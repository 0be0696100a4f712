"""Machines, each a network namespace, on one bridge. Only for use within a private namespace."""

import collections
import contextlib
import subprocess

_PREFIX = "10.0.0."
_NOBODY = "02:00:00:00:00:00"


def _ip(line, machine=None):
    command = ["ip", *line.split()]
    subprocess.run(machine.command(*command) if machine else command, check=True)


class Machine:
    def __init__(self, number):
        self.address = f"{_PREFIX}{number}"
        self._cuts = collections.Counter()
        # The namespace lasts as long as this process, which lasts as long as its pipe.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        _ip(f"link add name port{number} type veth peer name eth0 netns {self._holder.pid}")
        _ip(f"link set port{number} master switch up")
        _ip(f"address add {self.address}/24 dev eth0", self)
        _ip("link set eth0 up", self)
        _ip("link set lo up", self)

    def command(self, *arguments):
        return ["nsenter", "--net", f"--target={self._holder.pid}", *map(str, arguments)]

    @contextlib.contextmanager
    def losing_packets_to(self, other):
        """They go to a card that does not exist, so neither side gets an error."""
        _ip(f"neighbour replace {other.address} lladdr {_NOBODY} dev eth0 nud permanent", self)
        self._cuts[other] += 1
        yield
        self._cuts[other] -= 1
        if not self._cuts[other]:
            _ip(f"neighbour delete {other.address} dev eth0", self)


class Network:
    def __init__(self):
        self._count = 1
        _ip("link add name switch type bridge")
        _ip(f"address add {_PREFIX}1/24 dev switch")
        _ip("link set switch up")

    def add_machine(self):
        self._count += 1
        return Machine(self._count)
