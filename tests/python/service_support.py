"""What the tests of the data service share."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import headrace
from headrace.service import Dispatcher, Worker
from headrace.service._dispatcher import fetch_status
from support import wait_until
from worker_support import workers_on_threads

SECRET = "a secret of the tests' own"


@pytest.fixture(autouse=True, scope="module")
def secret(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_TOKEN", SECRET)
        patch.setenv("HEADRACE_SERVICE_TIMEOUT", "60")
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("HEADRACE_TLS_CA", raising=False)
        yield


@contextlib.contextmanager
def service(workers=1, processes=1, lost_after=2, on_threads=True, **options):
    """A dispatcher and its workers in this process. Yields the address."""
    with contextlib.ExitStack() as stack:
        if on_threads:
            stack.enter_context(workers_on_threads())
        address = stack.enter_context(Dispatcher(lost_after=lost_after)).address
        for _ in range(workers):
            stack.enter_context(Worker(address, processes=processes, **options))
        yield address


def shard(index, count):
    return headrace.sharding.ShardOptions(index, count)


def await_status(address, condition):
    wait_until(lambda: condition(fetch_status(address)))


def count_call(file):
    with open(file, "ab") as calls:
        calls.write(b".")


def await_file(file):
    while not file.exists():
        time.sleep(0.005)


def in_parallel(function, items):
    """`function` of each item, on a thread each."""
    results = {}

    def run(place, item):
        results[place] = function(item)

    threads = [threading.Thread(target=run, args=each, daemon=True) for each in enumerate(items)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    return [results[place] for place in range(len(threads))]


@contextlib.contextmanager
def on_warning(text, action):
    """Calls `action` when Headrace first logs `text`."""

    class Watcher(logging.Handler):
        has_seen = False

        def emit(self, record):
            if text in record.getMessage() and not self.has_seen:
                self.has_seen = True
                action()

    logger = logging.getLogger("headrace")
    logger.addHandler(watcher := Watcher())
    try:
        yield
    finally:
        logger.removeHandler(watcher)
    assert watcher.has_seen


class Command:
    """`headrace dispatcher` or `headrace worker`, with all its processes in one group."""

    def __init__(self, *arguments, **options):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "headrace", *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self._address = None

    @property
    def address(self):
        self._address = self._address or self.process.stdout.readline().split()[-1]
        return self._address

    def children(self):
        return psutil.Process(self.process.pid).children()

    def signal_children(self, number):
        for child in self.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.returncode is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()


class Cluster(contextlib.ExitStack):
    """Real processes. A loaded machine may make one seem lost, which must do no harm either."""

    def __init__(self, workers, lost_after=1):
        super().__init__()
        self._lost_after = lost_after
        self.start_dispatcher(0)
        self.address = self.dispatcher.address
        self.workers = [self.start_worker() for _ in range(workers)]

    def start_dispatcher(self, port=None):
        port = self.address.rpartition(":")[2] if port is None else port
        self.dispatcher = self._start(
            "dispatcher", "--port", port, "--lost-after", self._lost_after
        )

    def start_worker(self, *arguments):
        return self._start("worker", "--dispatcher", self.address, "--processes", 1, *arguments)

    def _start(self, *arguments):
        tests = os.path.dirname(__file__)
        path = os.pathsep.join(filter(None, [tests, os.environ.get("PYTHONPATH")]))
        command = Command(*arguments, env={**os.environ, "PYTHONPATH": path})
        self.callback(command.kill)
        return command
