"""Real processes that are killed, frozen and restarted."""

import itertools
import os
import pathlib
import random
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import headrace
from headrace import experimental
from headrace.service._dispatcher import fetch_status
from service_support import (
    SECRET,
    Cluster,
    await_status,
    on_warning,
    secret,  # noqa: F401
    service,
    shard,
)
from support import assert_same, run_script, script_command, wait_until
from worker_support import is_gone, outcomes, watch_workers


def numbers(count):
    """Workers need not import the tests for this."""
    return headrace.MapDataset.range(count).map(lambda x: x)


def samples(count, seed):
    def sample(x, rng):
        return {"id": x, "noise": rng.integers(0, 255, 4096, np.uint8)}

    return headrace.MapDataset.range(count).seed(seed).shuffle().random_map(sample)


def batched(seed):
    return samples(2400, seed).to_iter_dataset().batch(8)


def shuffled_in_windows(seed):
    kept = samples(2400, seed).filter(lambda x: x["id"] % 7).to_iter_dataset()
    return experimental.WindowShuffleIterDataset(kept, window_size=50, seed=seed).batch(7)


def in_lanes(seed):
    return batched(seed).mp_prefetch(headrace.MultiprocessingOptions(2))


def replace(cluster, worker):
    cluster.workers[cluster.workers.index(worker)] = cluster.start_worker()


def kill_a_worker(cluster, worker):
    worker.kill()
    replace(cluster, worker)


def kill_its_processes(cluster, worker):
    worker.signal_children(signal.SIGKILL)


def freeze_a_worker(cluster, worker):
    worker.signal_all(signal.SIGSTOP)
    replace(cluster, worker)


def freeze_its_processes(cluster, worker):
    worker.signal_children(signal.SIGSTOP)


def freeze_for_a_while(cluster, worker):
    for frozen in (worker, cluster.dispatcher):
        frozen.signal_all(signal.SIGSTOP)
    time.sleep(1.2)
    for frozen in (worker, cluster.dispatcher):
        frozen.signal_all(signal.SIGCONT)


def drain_a_worker(cluster, worker):
    assert worker.address
    worker.process.terminate()
    assert worker.process.wait(60) == 0
    replace(cluster, worker)


def restart_the_dispatcher(cluster, worker):
    cluster.dispatcher.kill()
    cluster.start_dispatcher()


def restart_everything(cluster, worker):
    restart_the_dispatcher(cluster, worker)
    for each in list(cluster.workers):
        kill_a_worker(cluster, each)


FAULTS = [
    kill_a_worker,
    kill_its_processes,
    freeze_a_worker,
    freeze_its_processes,
    freeze_for_a_while,
    drain_a_worker,
    restart_the_dispatcher,
    restart_everything,
]


@pytest.mark.parametrize(
    ("seed", "make", "hosts"),
    [(0, batched, 1), (1, shuffled_in_windows, 1), (2, in_lanes, 1), (3, shuffled_in_windows, 2)],
)
def test_the_stream_outlasts_faults(seed, make, hosts):
    """Between them the cases have every fault. HEADRACE_TEST_EXAMPLES gives each case all."""
    faults = random.Random(0).sample(FAULTS, len(FAULTS))[seed % 2 :: 2]
    rng = random.Random(seed)
    if "HEADRACE_TEST_EXAMPLES" in os.environ:
        faults, rng = FAULTS * 2, random.Random()
    ds = make(seed)
    expected, _ = outcomes(iter(ds))
    steps = len(expected) // hosts
    schedule = dict(zip(rng.sample(range(1, steps * 3 // 4), len(faults)), faults, strict=True))
    with Cluster(workers=2) as cluster:
        small = ds.with_resources(memory="256KiB")  # So that most is made after the faults.
        iterators = [
            iter(small.distribute(cluster.address, shard_options=shard(index, hosts)))
            for index in range(hosts)
        ]
        for step in range(steps):
            if step in schedule:
                schedule[step](cluster, rng.choice(cluster.workers))
            elements, states = zip(*expected[step * hosts : (step + 1) * hosts], strict=True)
            assert_same([next(each) for each in iterators], list(elements))
            assert [each.get_state() for each in iterators] == [states[-1]] * hosts
        assert [list(each) for each in iterators] == [[]] * hosts


def test_when_no_worker_is_left_it_says_so_and_goes_on_with_the_next():
    ds = batched(4).with_resources(memory="256KiB")
    with Cluster(workers=1) as cluster:
        iterator = iter(ds.distribute(cluster.address))
        seen = [next(iterator)]
        assert SECRET not in " ".join(" ".join(p.cmdline()) for p in cluster.workers[0].children())
        children = cluster.workers[0].children()
        cluster.workers[0].process.kill()
        with on_warning("it has no workers", cluster.start_worker):
            seen += itertools.islice(iterator, 100)
        wait_until(lambda: all(map(is_gone, children)))
        cluster.dispatcher.process.terminate()
        assert cluster.dispatcher.process.wait(60) == 0
        assert_same([*seen, *iterator], list(ds))
        with pytest.raises(TimeoutError, match="dispatcher cannot be reached: connection refused"):
            next(iter(ds.distribute(cluster.address, timeout=0.5)))


def test_one_jobs_crashes_harm_no_other():
    with service(on_threads=False, lost_after=4) as address:
        healthy = numbers(10**6).map(lambda _: os.getpid()).with_resources(memory="1KiB")
        pids = iter(healthy.distribute(address))
        pid = next(pids)
        killer = numbers(40).map(lambda x: os._exit(3) if x == 31 else x)
        iterator = iter(killer.distribute(address).skip_errors(max_fraction=1))
        assert list(itertools.islice(iterator, 31)) == list(range(31))
        with pytest.raises(RuntimeError, match=r"killed 3 worker processes.*worker at.*status 3"):
            next(iterator)
        assert list(iterator) == list(range(32, 40))
        assert set(itertools.islice(pids, 500)) == {pid}


def test_an_element_that_takes_whole_workers_down_raises_after_three():
    ds = numbers(9).map(lambda x: os.killpg(0, signal.SIGKILL) if x == 0 else x)
    with Cluster(workers=4, lost_after=30) as cluster:
        await_status(cluster.address, lambda status: len(status["workers"]) == 4)
        iterator = iter(ds.distribute(cluster.address, processes=1))
        with pytest.raises(RuntimeError, match=r"killed 3 worker processes.*worker at.*is lost"):
            next(iterator)
        assert list(iterator) == list(range(1, 9))


def test_a_missing_module_or_file_is_named_with_the_worker(tmp_path, monkeypatch):
    workers = watch_workers()
    with service(on_threads=False) as address:
        (tmp_path / "only_here.py").write_text("def double(x): return 2 * x")
        monkeypatch.syspath_prepend(tmp_path)
        from only_here import double

        worker = fetch_status(address)["workers"][0]["address"]
        for share in (None, "name"):
            iterator = iter(numbers(3).map(double).distribute(address, share=share))
            with pytest.raises(ModuleNotFoundError, match=f"(?s)only_here.*worker {worker}"):
                next(iterator)
        ds = headrace.MapDataset.source([tmp_path / "absent"]).map(pathlib.Path.read_bytes)
        with pytest.raises(FileNotFoundError, match=f"(?s)absent.*worker {worker}"):
            next(iter(ds.distribute(address)))
    del sys.modules["only_here"]
    assert workers() == []


def test_classes_come_back_as_each_sharing_jobs_own():
    code = """
        import collections, headrace, os, sys
        Pair = collections.namedtuple("Pair", "left right")
        ds = headrace.MapDataset.range(1).map(lambda _: Pair(0, os.urandom(8)))
        (pair,) = ds.distribute(sys.argv[1], share="pairs")
        print(type(pair) is Pair, pair)
    """
    with service(on_threads=False, lost_after=60) as address:
        first, second = (run_script(code, address).stdout for _ in range(2))
    assert first == second and first.startswith("True")


@pytest.mark.parametrize(("how", "share"), [(signal.SIGKILL, ""), (signal.SIGSTOP, "name")])
def test_an_abandoned_job_is_freed(how, share):
    code = """
        import headrace, os, sys
        ds = headrace.MapDataset.range(9).repeat().map(lambda _: os.getpid())
        iterator = iter(ds.distribute(sys.argv[1], share=sys.argv[2] or None))
        print(next(iterator), flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        service(on_threads=False, lost_after=1) as address,
        subprocess.Popen(script_command(code, address, share), **pipes) as trainer,
    ):
        try:
            pid = int(trainer.stdout.readline())
            trainer.send_signal(how)
            await_status(address, lambda s: not s["jobs"] and not s["workers"][0]["connections"])
            wait_until(lambda: not psutil.pid_exists(pid))
        finally:
            trainer.kill()


def test_ctrl_c_a_fork_and_an_exit_in_mid_stream():
    result = run_script("""
        import headrace, itertools, os, signal, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        dispatcher = headrace.service.Dispatcher()
        ds = headrace.MapDataset.range(10**6).distribute(dispatcher.address)
        iterator = iter(ds)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            next(iterator)
        except KeyboardInterrupt:
            worker = headrace.service.Worker(dispatcher.address, processes=1)
        print(next(iterator), flush=True)
        if os.fork() == 0:
            again = iter(ds)
            again.set_state(iterator.get_state())
            print(next(again))
            sys.exit()
        os.wait()
        print(next(itertools.islice(iterator, 20_000, None)))
    """)
    assert result.stdout == "0\n1\n20001\n"
    assert "Traceback" not in result.stderr and "lost" not in result.stderr


def test_the_commands_refuse_plainly():
    for arguments, text in (
        (["dispatcher", "--host", "0.0.0.0"], "--plaintext"),
        (["worker", "--dispatcher", "nowhere"], "HOST:PORT"),
    ):
        command = [sys.executable, "-m", "headrace", *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1 and text in result.stderr and "Traceback" not in result.stderr
