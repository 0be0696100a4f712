"""Workers on a real local Ray."""

import contextlib
import importlib
import os
import pathlib
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from cluster_support import make_secret
from headrace.service._dispatcher import fetch_status
from headrace.service._fleet import Demand
from headrace.service.ray import start
from service_support import SECRET, await_status, secret  # noqa: F401
from support import wait_until
from worker_support import is_gone

CPUS = 3


@given(st.lists(st.integers(0, 9), min_size=1), st.integers(0, 5))
def test_the_count_is_the_most_that_was_wanted_of_late(wants, patience):
    demand = Demand(2, 7, patience, clock=iter(range(len(wants))).__next__)
    for now, wanted in enumerate(wants):
        recent = wants[max(0, now - patience) : now + 1]
        assert demand.count_for(wanted) == min(7, max(2, *recent))


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ((2, 1), {}, "min_workers"),
        ((-1, 1), {}, "min_workers"),
        ((0, 0), {}, "max_workers"),
        ((0, 1), {"processes": 0}, "processes"),
        ((0, 1), {"scale_down_after": float("nan")}, "scale_down_after"),
        ((0, 1), {"window": 0}, "window"),
    ],
)
def test_bad_arguments_are_refused(counts, options, message):
    with pytest.raises(ValueError, match=message):
        start(*counts, **options)


def test_a_missing_ray_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match="pip install ray"):
        start(0, 1)


@contextlib.contextmanager
def local_ray():
    """Yields Ray's folder, whose path must be short enough for a socket."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Without this file Ray asks the clouds' metadata servers, even with its reports off.
        pathlib.Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", folder)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # So it keeps to loopback.
        patch.delenv("HEADRACE_TOKEN")  # Ray's processes are not to inherit it.
        assert "ray" not in sys.modules  # It reads those when it is imported.
        ray = importlib.import_module("ray")
        handler = signal.getsignal(signal.SIGTERM)
        ray.init(
            "local",
            num_cpus=CPUS,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=80 << 20,
            _temp_dir=folder,
        )
        try:
            patch.setenv("HEADRACE_TOKEN", SECRET)
            assert ray.util.get_node_ip_address() == "127.0.0.1"
            yield pathlib.Path(folder)
        finally:
            ray.shutdown()
            signal.signal(signal.SIGTERM, handler)


def workers_of(service):
    return {worker["id"] for worker in fetch_status(service.address)["workers"]}


def actors():
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if "ray::RayWorker" in " ".join(process.cmdline()) else []
    return found


def check_scaling(folder, caplog):
    def slowly(x):
        time.sleep(0.02)
        return x, os.getppid()

    pem = folder / "tls.pem"
    pem.write_text(make_secret()["stringData"]["tls.pem"])
    ds = headrace.MapDataset.range(10**9).map(slowly).to_iter_dataset(headrace.ReadOptions(1, 1))
    with start(0, 2, scale_down_after=1, lost_after=4, tls_cert=pem) as service:
        iterator, numbers, hosts = iter(ds.distribute(service.address)), [], []

        def read_until_hosts_are(count):
            def is_there():
                number, host = next(iterator)
                numbers.append(number)
                hosts.extend({host} - set(hosts))
                return len(hosts) == count

            for _ in range(3000):
                if is_there():
                    return
            pytest.fail(f"Only {hosts} have worked")

        read_until_hosts_are(2)
        assert len(workers_of(service)) == 2
        os.kill(hosts[0], signal.SIGKILL)
        read_until_hosts_are(3)
        assert "The worker on Ray at 127.0.0.1" in caplog.text
        assert numbers == list(range(len(numbers)))
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                assert SECRET not in " ".join(process.cmdline())
        last = [psutil.Process(host) for host in hosts[1:]]
        last += [child for actor in last for child in actor.children()]
        iterator.close()
        await_status(service.address, lambda status: not status["workers"])
        wait_until(lambda: all(map(is_gone, last)))


def check_draining(folder):
    """The pool shrinks while its only worker has a task, which no other could run again."""
    started, released = folder / "started", folder / "released"

    def hold(x):
        started.touch(exist_ok=False)
        while not released.exists():
            time.sleep(0.01)
        return x + 7

    with start(1, 1, lost_after=4) as service, ThreadPoolExecutor() as threads:
        ds = headrace.MapDataset.range(1).map(hold).distribute(service.address, timeout=20)
        elements = threads.submit(list, ds)
        try:
            wait_until(started.exists)
            service._demand = Demand(0, 0, 0)
            await_status(service.address, lambda status: status["workers"][0]["draining"])
        finally:
            released.touch()
        assert elements.result() == [7]
        await_status(service.address, lambda status: not status["workers"])


def check_failed_starts(caplog):
    options = {"runtime_env": {"env_vars": {"HEADRACE_TLS_CA": "missing.pem"}}}
    with start(1, 1, actor_options=options, lost_after=4):
        wait_until(lambda: "cannot start on Ray" in caplog.text)
    assert "HEADRACE_TLS_CA" in caplog.text
    with pytest.raises(ValueError, match="needs TLS"):
        start(0, 1, host="0.0.0.0")


def test_on_ray(caplog):
    """One test, so that Ray starts once however the tests are spread."""
    with local_ray() as folder:
        check_scaling(folder, caplog)
        check_draining(folder)
        check_failed_starts(caplog)
        wait_until(lambda: not actors())
        logs = [file for file in folder.glob("session_2*/logs/**/*") if file.is_file()]
        assert logs
        assert not [file for file in logs if SECRET.encode() in file.read_bytes()]
        assert SECRET not in caplog.text
        outliving = start(0, 1, lost_after=1)
    outliving._scaler.join(30)
    outliving.close()
    assert not sys.modules["ray"].is_initialized()
