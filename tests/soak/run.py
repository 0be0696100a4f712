"""Runs the data service through seeded faults, across network namespaces, and checks each stream.

Everything runs in namespaces of its own, which end with it. The machine's network is not touched.
"""

import argparse
import collections
import contextlib
import json
import os
import pathlib
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time

import psutil
from network import Network

from headrace.service._dispatcher import fetch_status

HERE = pathlib.Path(__file__).parent
LOST_AFTER = 2
WORKERS, TRAINERS = 3, 2
TLS = ("--tls-cert", "tls.pem")


class Program:
    """A command on a machine, with all its processes in one group."""

    def __init__(self, name, machine, *arguments):
        self.name, self.machine, self._arguments = name, machine, arguments
        self.start()

    def start(self):
        with open(f"{self.name}.log", "a") as log:
            self.process = subprocess.Popen(
                self.machine.command(sys.executable, *self._arguments),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def children(self):
        return psutil.Process(self.process.pid).children()


class Soak:
    """A fault is a generator: it does its harm, yields what that was, and then mends it."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._network = Network()
        head = self._network.add_machine()
        self.address = f"{head.address}:5050"
        command = ("-m", "headrace")
        options = ("--host", "0.0.0.0", "--lost-after", LOST_AFTER, *TLS)
        self.dispatcher = Program("dispatcher", head, *command, "dispatcher", *options)
        command += ("worker", "--dispatcher", self.address, "--host", "0.0.0.0")
        command += ("--processes", 1, "--window", "4MiB")
        self.workers = [
            self._add(f"worker-{i}", *command, *(TLS if i % 2 else ["--plaintext"]))
            for i in range(WORKERS)
        ]
        self.trainers = [
            self._add(f"trainer-{i}", HERE / "trainer.py", self.address, seed, i)
            for i in range(TRAINERS)
        ]
        self._programs = [self.dispatcher, *self.workers, *self.trainers]
        self.faults = collections.Counter()

    def _add(self, name, *arguments):
        return Program(name, self._network.add_machine(), *arguments)

    def kill(self, program):
        program.signal_all(signal.SIGKILL)
        program.process.wait()
        yield f"kill {program.name}"
        program.start()

    def terminate(self, program):
        program.process.terminate()
        yield f"terminate {program.name}"
        # One that has yet to start has no handler.
        if (status := program.process.wait(60)) not in (0, -signal.SIGTERM):
            raise AssertionError(f"{program.name} has answered SIGTERM with status {status}")
        program.start()

    def freeze(self, program):
        program.signal_all(signal.SIGSTOP)
        yield f"freeze {program.name}"
        program.signal_all(signal.SIGCONT)

    def hit_process(self, program):
        number, place = self._random.choice([signal.SIGKILL, signal.SIGSTOP]), self._random.random()
        children = program.children()
        child = children[int(place * len(children))] if children else None
        with contextlib.suppress(psutil.NoSuchProcess):
            child and child.send_signal(number)
        yield f"{number.name} to a process of {program.name}"
        with contextlib.suppress(psutil.NoSuchProcess):
            child and child.resume()

    def cut_off(self, program):
        """From some of the others, in one direction or both."""
        others = [each for each in self._programs if each is not program]
        others = self._random.sample(others, self._random.randint(1, len(others)))
        way = self._random.choice(["to", "from", "to and from"])
        paths = [(program.machine, other.machine) for other in others if way != "from"]
        paths += [(other.machine, program.machine) for other in others if way != "to"]
        with contextlib.ExitStack() as stack:
            for sender, receiver in paths:
                stack.enter_context(sender.losing_packets_to(receiver))
            yield f"cut {program.name} {way} {', '.join(other.name for other in others)}"

    def strike(self):
        """Up to three faults at once, each shorter or longer than it takes to be noticed."""
        faults = []
        for program in self._random.sample(self._programs, self._random.randint(1, 3)):
            kinds = [self.freeze, self.cut_off]
            kinds += [] if program in self.trainers else [self.kill, self.terminate]
            kinds += [self.hit_process] if program in self.workers else []
            kind = self._random.choice(kinds)
            self.faults[kind.__name__] += 1
            faults.append(kind(program))
        print(time.strftime("%H:%M:%S"), "; ".join(map(next, faults)), flush=True)
        for fault in faults:
            time.sleep(self._random.uniform(0, 2 * LOST_AFTER / len(faults)))
            next(fault, None)
        time.sleep(self._random.uniform(0, 2 * LOST_AFTER))
        for program in self._programs:
            if (status := program.process.poll()) is not None:
                raise AssertionError(f"{program.name} has ended with status {status}")

    def finish(self):
        """Lets each trainer end its stream, and returns the elements that they have compared."""
        compared = collections.Counter()
        for trainer in self.trainers:
            trainer.process.terminate()
        for trainer in self.trainers:
            if status := trainer.process.wait(300):
                raise AssertionError(f"{trainer.name} has ended with status {status}")
            counts = pathlib.Path(f"{trainer.name}.log").read_text().splitlines()[-1]
            compared.update(json.loads(counts))
        deadline = time.monotonic() + 60
        while leftover := self._leftover():
            if time.monotonic() > deadline:
                raise AssertionError(leftover)
            time.sleep(0.5)
        for log in pathlib.Path().glob("*.log"):
            if "Traceback" in log.read_text():
                raise AssertionError(f"{log} has a traceback")
        return compared

    def _leftover(self):
        try:
            status = fetch_status(self.address)
        except OSError as error:
            return f"The dispatcher does not answer: {error}"
        workers = status["workers"]
        if status["jobs"] or len(workers) != WORKERS or any(w["connections"] for w in workers):
            return f"The service has not come to rest: {status}"
        keeping = [worker.name for worker in self.workers if len(worker.children()) > 1]
        return keeping and f"{keeping} keep more processes than the spare one"


def soak(seed, seconds):
    os.environ |= {"HEADRACE_TOKEN": secrets.token_urlsafe(), "PYTHONPATH": _search_path()}
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=soak -keyout - -out -"
    pem = subprocess.run(["openssl", *request.split()], capture_output=True, check=True).stdout
    pathlib.Path(TLS[1]).write_bytes(pem)
    run, end = Soak(seed), time.monotonic() + seconds
    while time.monotonic() < end:
        run.strike()
    compared = run.finish()
    print("Faults:", dict(run.faults))
    print("Elements that equal the local ones:", dict(compared))


def _search_path():
    return os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        soak(arguments.seed, arguments.seconds)
        return 0
    logs = tempfile.mkdtemp(prefix="headrace-soak-")
    print(f"Seed {arguments.seed}; the logs are in {logs}", flush=True)
    # When the first process of a PID namespace ends, all do. A shell there reaps the orphans.
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    inner = [sys.executable, HERE / "run.py", "--inside", f"--seed={arguments.seed}"]
    inner += [f"--seconds={arguments.seconds}"]
    return subprocess.run([*unshare, "sh", "-c", '"$@"; exit', "sh", *inner], cwd=logs).returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
