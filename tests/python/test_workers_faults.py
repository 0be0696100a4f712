"""Workers that raise or die, and parents that are interrupted, killed or forked."""

import dataclasses
import errno
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import traceback

import psutil
import pytest

import headrace
from headrace import experimental
from support import run_script, script_command, wait_until
from worker_support import (
    die,
    die_once,
    is_gone,
    lanes,
    outcomes,
    spread,
    watch_workers,
    workers_of,
    workers_on_threads,
)

both_kinds = pytest.mark.parametrize("run", [lanes, spread])
both_spellings = pytest.mark.parametrize(
    "call", ["mp_prefetch(headrace.MultiprocessingOptions(2))", "distribute(processes=2)"]
)


def numbers(count):
    return headrace.MapDataset.range(count).map(lambda x: x)


@both_kinds
def test_a_dead_worker_is_replaced(run, tmp_path, caplog):
    workers = watch_workers()

    def job(markers):
        def step(x):
            if x in markers:
                die_once(tmp_path / str(x))
            return x

        ds = headrace.MapDataset.range(4000).map(step).to_iter_dataset()
        return run(ds.random_map(lambda x, rng: x + rng.random(), seed=1).batch(7).map(list))

    with workers_on_threads():
        expected = outcomes(iter(job([])))
    iterator = iter(job([0, 3501]))
    start, _ = outcomes(iterator, 20)
    workers()[0].kill()
    rest, end = outcomes(iterator)
    assert (start + rest, end) == expected
    assert len(os.listdir(tmp_path)) == 2
    assert "Another takes its place" in caplog.text


@both_kinds
def test_an_element_that_always_kills_raises_in_its_turn(run):
    ds = headrace.MapDataset.range(400).map(lambda x: os._exit(3) if x == 301 else x)
    iterator = iter(run(ds, 1).skip_errors())
    assert list(itertools.islice(iterator, 301)) == list(range(301))
    with pytest.raises(RuntimeError, match=r"killed 3 worker processes.*status 3"):
        next(iterator)
    if run is lanes:  # No worker could tell the state after that element, but the user can.
        with pytest.raises(RuntimeError, match="killed 3"):
            next(iterator)
        iterator.set_state(
            {**iterator.get_state(), "iterators_in_use_states": [{"next_index": 302}]}
        )
    assert list(iterator) == list(range(302, 400))


@both_kinds
def test_sys_exit_ends_the_worker(run):
    ds = headrace.MapDataset.range(8).map(lambda x: sys.exit(3) if x == 4 else x)
    iterator = iter(run(ds, 1))
    assert list(itertools.islice(iterator, 4)) == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match=r"killed 3 worker processes.*status 3"):
        next(iterator)


def test_workers_that_cannot_start():
    workers = watch_workers()
    with pytest.raises(RuntimeError, match=r"died as they started.*signal 9"):
        next(iter(lanes(numbers(4), 1, worker_init_fn=lambda *_: die())))
    with workers_on_threads(), pytest.raises(ZeroDivisionError, match="worker_init_fn"):
        next(iter(lanes(numbers(4), worker_init_fn=lambda *_: 1 / 0).skip_errors(max_fraction=1)))
    wait_until(lambda: workers() == [])


def test_a_source_that_cannot_be_cut():
    class Whole(headrace.IterDataset):
        def __iter__(self):
            return iter(range(3))

    with workers_on_threads():
        assert list(lanes(Whole(), 1)) == list(spread(Whole())) == [0, 1, 2]
        with pytest.raises(ValueError, match="set_slice"):
            next(iter(lanes(Whole())))


@both_kinds
def test_exceptions_arrive_as_they_were_raised(run):
    class Picky(Exception):
        def __init__(self, key, reason):
            super().__init__(f"{key} is {reason}")
            self.key, self.lock = key, threading.Lock()

    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def fail(x):
        if x == 0:
            try:
                {}["missing"]
            except KeyError as error:
                raise Picky("k", "bad") from error
        if x == 1:
            raise Frozen(4)
        if x == 2:
            raise OSError(errno.ENOENT, "gone", "file")
        if x == 3:
            raise headrace.DataError("damaged", "shard", 5)
        if x == 4:
            raise type("Local", (Exception,), {"lock": threading.Lock()})("lost type")
        return x

    iterator = iter(run(headrace.MapDataset.range(6).map(fail), 1))
    with pytest.raises(Picky, match="k is bad") as picky:
        next(iterator)
    assert picky.value.key == "k"
    assert type(picky.value.__cause__) is KeyError
    assert picky.value.__notes__[0] == "Raised by the stage map(fail), for record 0 of range"
    frame = traceback.extract_tb(picky.value.__traceback__)[-1]
    assert (frame.name, frame.line) == ("fail", 'raise Picky("k", "bad") from error')
    for kind, name, value in [
        (Frozen, "code", 4),
        (FileNotFoundError, "filename", "file"),
        (headrace.DataError, "record", 5),
    ]:
        with pytest.raises(kind) as raised:
            next(iterator)
        assert getattr(raised.value, name) == value
    with pytest.raises(RuntimeError, match="cannot be pickled: Local: lost type"):
        next(iterator)
    assert list(iterator) == [5]


@both_kinds
def test_what_cannot_be_pickled_is_never_skipped(run):
    class Unreadable:
        def __reduce__(self):
            return int, ("no number",)

    ds = headrace.MapDataset.range(4).map(lambda x: [x, threading.Lock(), Unreadable(), x][x])
    lock = threading.Lock()
    with workers_on_threads():
        seen, _ = outcomes(iter(run(ds).skip_errors(max_fraction=1)))
        assert sorted((outcome for outcome, _ in seen), key=str) == [0, 3, TypeError, ValueError]
        with pytest.raises(TypeError, match=r"filter\(<lambda at .*>\) cannot be pickled"):
            next(iter(run(ds.filter(lambda x: lock).shuffle(1)).skip_errors(max_fraction=1)))


@both_kinds
def test_dropped_iterators_leave_nothing(run):
    workers = watch_workers()

    def load():
        return threading.active_count(), psutil.Process().num_fds()

    ds = experimental.ThreadPrefetchIterDataset(run(numbers(10**6)), prefetch_buffer_size=2)
    before = load()
    with workers_on_threads():
        for _ in range(20):
            assert next(iter(ds)) == 0
    iterator = iter(ds)
    starter = threading.Thread(target=next, args=[iterator])
    starter.start()
    starter.join()
    started = workers()
    assert list(itertools.islice(iterator, 2000)) == list(range(1, 2001))
    assert len(started) == 2 and workers() == started
    del iterator
    assert all(map(is_gone, started))
    wait_until(lambda: all(now <= then for now, then in zip(load(), before, strict=True)))


@both_kinds
def test_an_iterator_in_a_cycle_is_collected(run):
    class Trainer:
        def __init__(self):
            self.iterator = iter(run(numbers(9).map(lambda x: 1 // x), 1))
            try:
                next(self.iterator)
            except ZeroDivisionError as error:
                self.error = error

    workers = watch_workers()
    trainer = Trainer()
    (worker,) = workers()
    del trainer
    gc.collect()
    assert is_gone(worker)


def test_use_after_close():
    with workers_on_threads():
        iterator = iter(lanes(numbers(10)))
        next(iterator)
        iterator.close()
    with pytest.raises(ValueError, match="closed"):
        next(iterator)
    assert iterator.get_state()["iterators_in_use_states"] == [{"next_index": 1}, {"next_index": 0}]


STUCK = """
    import headrace, os, sys
    def work(x):
        if x >= 1:
            print(flush=True)
            sum(range(10**15))  # Never lets go of the GIL.
        return x
    ds = headrace.MapDataset.range(100).map(work).to_iter_dataset(headrace.ReadOptions(0, 0))
    try:
        list(ds.{call})
    except KeyboardInterrupt:
        sys.exit(7)
"""


@both_spellings
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_stuck_workers_end_with_their_parent(call, how):
    command = script_command(STUCK.format(call=call))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        children = workers_of(parent.pid)
        try:
            os.killpg(parent.pid, signal.SIGINT) if how == "ctrl-c" else parent.kill()
            _, errors = parent.communicate(timeout=60)
            wait_until(lambda: all(map(is_gone, children)))
        finally:
            parent.kill()
            for child in itertools.filterfalse(is_gone, children):
                child.kill()
    assert (parent.returncode, errors) == (7 if how == "ctrl-c" else -signal.SIGKILL, b"")


@both_spellings
def test_interruptions_and_an_exit_in_mid_stream(call):
    result = run_script(f"""
        import headrace, os, signal, time
        os.setsid()
        def work(x):
            if x % 50 == 7:
                os.killpg(0, signal.SIGINT)
                time.sleep(0.01)
            return x
        def interrupt(_, frame):
            global interruptions
            while frame and frame.f_code.co_name != "wait_for":
                frame = frame.f_back
            if frame and interruptions < 5:
                interruptions += 1
                raise KeyboardInterrupt
        interruptions = 0
        signal.signal(signal.SIGINT, interrupt)
        ds = headrace.MapDataset.range(10**6).map(work).to_iter_dataset(headrace.ReadOptions(0, 0))
        iterator, seen = iter(ds.{call}.batch(20)), []
        while len(seen) < 400:
            try:
                seen.extend(next(iterator))
            except KeyboardInterrupt:
                pass
        print(seen == list(range(400)), interruptions > 0)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    """)
    assert (result.stdout, result.stderr) == ("True True\n", "")


@both_spellings
def test_a_daemon_thread_that_iterates_at_exit_ends_quietly(call):
    result = run_script(f"""
        import atexit
        atexit.register(lambda: thread.join())  # Runs after the workers are dismissed.
        import headrace, threading
        has_begun = threading.Event()
        def consume():
            for _ in headrace.MapDataset.range(9).repeat().map(lambda x: x).{call}:
                has_begun.set()
        thread = threading.Thread(target=consume, daemon=True)
        thread.start()
        has_begun.wait()
    """)
    assert result.stderr == ""


@both_spellings
def test_fork(call):
    result = run_script(f"""
        import headrace, itertools, numpy as np, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        ds = headrace.MapDataset.range(80).map(lambda x: np.full(2**17, x)).{call}
        iterator = iter(ds)
        first = next(iterator)
        read_end, write_end = os.pipe()
        if os.fork() == 0:
            os.read(read_end, 1)
            assert not first.any()
            try:
                next(iterator)
            except RuntimeError:
                again = iter(ds)
                again.set_state(iterator.get_state())
                print(next(again)[0])
            sys.exit()
        del first
        assert [array[-1] for array in iterator] == list(range(1, 80))
        os.write(write_end, b".")
        assert os.wait()[1] == 0
    """)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_nothing_is_put_in_dev_shm():
    workers = watch_workers()
    ds = headrace.MapDataset.range(3).map(lambda x: bytes([x]) * (8 << 20))
    iterator = iter(lanes(ds, 1))
    assert next(iterator) == bytes(8 << 20)
    (worker,) = workers()
    paths = [mapping.path for mapping in worker.memory_maps()]
    assert any("memfd:headrace" in path for path in paths)
    assert not any(path.startswith("/dev/shm") for path in paths)
