"""On the service a pipeline gives the elements, errors and states of `iter`."""

import itertools
import json
import os
import socket
import threading
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import headrace
import pipelines
from headrace import experimental, ops
from headrace.service import Worker
from headrace.service._dispatcher import fetch_status
from headrace.service._roster import JobRecord, Roster
from pipelines import build
from service_support import await_file, await_status, secret, service  # noqa: F401
from support import assert_same, block_size, wait_until, write_array_record
from worker_support import (
    OTHER_STREAMS,
    File,
    assert_as_local,
    interleave,
    lanes,
    numbers,
    workers_on_threads,
)


@pytest.fixture(scope="module")
def address():
    with service(workers=2, lost_after=30) as address:
        yield address


@given(pipelines.iter_recipes, st.sampled_from([0, 1, 3, 64]), st.sampled_from([None, "shared"]))
def test_any_pipeline(address, recipe, slots, share):
    try:
        ds = build(headrace, recipe)
        iter(ds)
    except (ValueError, OverflowError):
        reject()
    share = share and f"{share} {recipe} {slots}"
    assert_as_local(ds, ds.distribute(address, share=share), slots)


@pytest.mark.parametrize("make", OTHER_STREAMS)
def test_other_stream_stages(address, make):
    assert_as_local(make(), make().distribute(address), limit=130)


@pytest.mark.parametrize("initialise", [None, lambda *_: None])
def test_lanes_and_local_processes_upstream_move_to_the_service(address, initialise):
    ds = numbers(30).to_iter_dataset().random_map(lambda x, r: {"z": x, "a": r.random()}, seed=1)
    ds = lanes(ds.distribute(processes=1), 3, worker_init_fn=initialise)
    assert_as_local(ds, ds.distribute(address))
    assert_as_local(ds, ds.distribute(processes=1).distribute(address))


def test_native_stages_run_on_the_service(address, tmp_path):
    records = [np.full(2**18, x, np.uint8).tobytes() for x in range(24)]
    source = headrace.sources.ArrayRecordDataSource(write_array_record(tmp_path / "file", records))
    ds = headrace.MapDataset.source(source).shuffle(1).map(ops.DecodeRaw(None, "uint8"))
    for pipeline in (ds, ds.batch(5), ds.to_iter_dataset().batch(5)):
        iterator = iter(pipeline.distribute(address))
        batches = list(iterator)
        assert_same(batches, list(pipeline))
        assert all(b.flags.writeable and b.ctypes.data % 64 == 0 for b in batches)
        await_status(address, lambda s: any(j["bytes"] >= 24 * 2**18 for j in s["jobs"]))
        assert "DecodeRaw" in str(iterator.stats())
        iterator.close()
    assert ds.distribute(address).explain().startswith(f"On the service at {address}:\n")


def test_a_stragglers_task_is_run_again(address, tmp_path):
    def stick_once(x):
        if x == 50 and not (tmp_path / "stuck").exists():
            (tmp_path / "stuck").touch()
            await_file(tmp_path / "over")
        return x

    try:
        assert list(numbers(500).map(stick_once).distribute(address)) == list(range(500))
    finally:
        (tmp_path / "over").touch()


def test_a_consumer_that_stands_still_holds_up_no_other(address):
    idle = iter(numbers(9).repeat().map(lambda x: np.full(2**17, x)).distribute(address))
    assert next(idle)[0] == 0
    assert list(numbers(2000).distribute(address)) == list(range(2000))
    assert next(idle)[0] == 1


def where(x):
    time.sleep(0.001)
    return x, threading.get_native_id()


@pytest.mark.parametrize("is_whole", [False, True])
def test_workers_join_and_drain(is_whole, caplog):
    class Endless(File):
        def __iter__(self):
            iterator = super().__iter__()
            iterator._stop = None
            return iterator

    ds = numbers(10**6).to_iter_dataset()
    ds = interleave([Endless(n).map(where) for n in (0, 1)]) if is_whole else ds.map(where)
    with service(workers=0) as address, Worker(address, processes=1) as first:
        iterator = iter(ds.with_resources(memory="64KiB").distribute(address))
        seen = [next(iterator)]

        def await_threads(condition):
            while not condition({thread for _, thread in seen[-200:]}):
                seen.append(next(iterator))

        with Worker(address, processes=1):
            await_threads(lambda threads: len(threads) == 2)
            first.drain()
            await_threads(lambda threads: seen[0][1] not in threads)
            iterator.close()
    expected = ((x // 2 + 100 * (x % 2) if is_whole else x) for x in range(len(seen)))
    assert [x for x, _ in seen] == list(expected)
    assert caplog.text == ""


def test_each_lane_of_a_stream_has_its_own_process(address):
    class Files(File):
        def set_slice(self, sl, sequential_slice=False):
            self._number = 1 + sl.start

    ds = experimental.multithread_prefetch(Files(0).map(where), 2, 1)
    assert ds.distribute(address).explain().count("worker process") == 2
    assert [x for x, _ in ds.distribute(address)] == [x for x, _ in ds]


def test_an_errors_notes_name_only_the_users_stages_and_records(address):
    def invert(x):
        return 1 // (x - 3)

    ds = numbers(5).map(invert)
    with pytest.raises(ZeroDivisionError) as raised:
        list(ds.distribute(address))
    assert raised.value.__notes__ == [
        "Raised by the stage map(invert), for record 3 of range",
        "Raised by the stage worker processes",
    ]


def test_processes_is_a_limit(address):
    ds = numbers(300).to_iter_dataset().map(where)
    assert len({thread for _, thread in ds.distribute(address, processes=1)}) == 1


@pytest.mark.parametrize("share", [None, "name"])
@pytest.mark.parametrize("shape", ["positions", "outputs", "whole", "downstream", "prefetched"])
def test_the_time_limit_says_why_and_loses_nothing(shape, share):
    before, after = {
        "positions": (numbers(40), lambda ds: ds),
        "outputs": (numbers(40).to_iter_dataset().batch(3), lambda ds: ds),
        "whole": (File(3), lambda ds: ds.skip_errors(max_fraction=1)),
        "downstream": (numbers(40), lambda ds: ds.map_with_index(lambda *x: x).batch(3)),
        "prefetched": (
            numbers(40),
            lambda ds: experimental.ThreadPrefetchIterDataset(ds, prefetch_buffer_size=2),
        ),
    }[shape]
    with service(workers=0, lost_after=0.8) as address:
        iterator = iter(after(before.distribute(address, share=share, timeout=0.01)))
        await_status(address, lambda _: "it has no workers" in str(stall_of(iterator)))
        with Worker(address, processes=1):
            expected = list(after(before._in_order()))
            assert_same(list(patiently(iterator)), expected)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_failure_of_the_whole_job_leaves_the_state_as_it_was(address, batch):
    class Unreadable:
        def __reduce__(self):
            return int, ("no number",)

    unreadable = Unreadable()
    ds = numbers(9).map(lambda x: unreadable and x)
    iterator = iter(ds.distribute(address).batch(batch))
    iterator.set_state({"next_index": 4})
    for _ in range(2):
        with pytest.raises(ValueError, match="no number"):
            next(iterator)
        assert iterator.get_state() == {"next_index": 4}


def test_a_worker_that_cannot_be_reached_is_named_and_passed_over():
    with service(workers=0, lost_after=0.8) as address, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unused.getsockname()[1]}"
        iterator = iter(numbers(9).distribute(address, processes=1, timeout=0.01))
        with Worker(address, processes=64, advertise=nowhere):
            wait_until(lambda: f"{nowhere} cannot be reached" in str(stall_of(iterator)))
            with Worker(address, processes=1):
                assert list(patiently(iterator)) == list(range(9))


def stall_of(iterator):
    with pytest.raises(TimeoutError, match=r"no progress for 0\.01 seconds") as raised:
        next(iterator)
    return raised.value


def patiently(iterator):
    while True:
        try:
            yield next(iterator)
        except TimeoutError:
            continue
        except StopIteration:
            return


def test_status_and_freeing():
    with service(processes=2, lost_after=0.8) as address:
        assert fetch_status(address)["wanted_workers"] == 0
        iterator = iter(numbers(10**6).to_iter_dataset().map(where).distribute(address))

        def is_starved(status):
            list(itertools.islice(iterator, 50))
            return status["wanted_workers"] > 1 and status["workers"][0]["load"] > 0.5

        await_status(address, is_starved)
        (job,) = json.loads(json.dumps(fetch_status(address)))["jobs"]
        assert job["client"].endswith(f":{os.getpid()}")
        assert job["elements_per_second"] > 0 and job["starved"] > 0
        await_status(address, lambda status: status["wanted_workers"] == 1)
        iterator.close()
        await_status(address, lambda s: not s["jobs"] and not s["workers"][0]["connections"])


@pytest.mark.parametrize(
    ("busy", "waited", "wanted"), [(0, 1, 1), (1, 0, 1), (6, 0, 2), (8, 0.25, 4), (8, 0.99, 5)]
)
def test_the_wanted_count(busy, waited, wanted):
    def report(seconds):
        totals = {"busy": busy * seconds, "waited": waited * seconds}
        return {"key": None, "seconds": 100 + seconds, "totals": totals}

    roster = Roster()
    roster.workers = {name: {"processes": 4} for name in "ab"}
    roster.jobs["job"] = JobRecord(report(0))
    roster.jobs["job"].update(report(1), beat=1)
    assert roster.wanted_workers() == wanted


def test_jobs_leave_no_thread_or_descriptor():
    def run(address, number):
        for share in (None, f"name {number}"):
            assert next(iter(numbers(99).distribute(address, share=share))) == 0

    def use():
        return threading.active_count(), psutil.Process().num_fds()

    with service(lost_after=0.8) as address:
        run(address, 0)
        threads, descriptors = use()
        for number in range(1, 12):
            run(address, number)
        wait_until(lambda: (now := use())[0] <= threads + 2 and now[1] <= descriptors + 2)


def test_closing_leaves_no_thread():
    before = set(threading.enumerate())
    with service() as address:
        assert list(numbers(3).distribute(address, share="name")) == [0, 1, 2]
    wait_until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (ValueError, {"address": "head"}),
        (ValueError, {"address": "grpc://head:1"}),
        (ValueError, {"address": "head:65536"}),
        (ValueError, {"address": "head..example:1"}),
        (TypeError, {"address": 4}),
        (ValueError, {"share": "name"}),
        (ValueError, {"address": "head:1", "share": ""}),
        (ValueError, {"address": "head:1", "timeout": 0}),
        (TypeError, {"shard_options": (0, 2)}),
    ],
)
def test_bad_arguments(kind, arguments):
    with pytest.raises(kind):
        numbers(3).distribute(**arguments)


# Relaxed order.


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("first", [0, None])
def test_relaxed_elements_come_as_they_are_ready(address, tmp_path, is_local, batch, first):
    def hold_back(x):
        if x == 0:
            await_file(tmp_path / "others have come")
        return x or first

    ds = numbers(301).map(hold_back).to_iter_dataset()
    ds = ds.batch(batch, batch_fn=list) if batch else ds.map(lambda x: [x])
    with workers_on_threads(), block_size(3):
        iterator = iter(ds.distribute(None if is_local else address, processes=2, relaxed=True))
        try:
            seen = list(itertools.islice(iterator, 10))
        finally:
            (tmp_path / "others have come").touch()
        seen += iterator
    assert sorted(itertools.chain(*seen)) == list(range(first is None, 301))
    assert {len(each) for each in seen[:-1]} == {batch or 1}


@settings(max_examples=20)
@given(st.integers(0, 200), st.integers(1, 5), st.integers(2, 40), st.sampled_from([0, 1, 3]))
def test_relaxed_order_loses_and_repeats_nothing(address, length, batch, period, slots):
    def uneven(x):
        time.sleep(0.004 * (x % 23 == 1))
        return None if x % period == 1 else x

    ds = numbers(length).map(uneven).to_iter_dataset().batch(batch, batch_fn=list)
    with block_size(slots):
        seen = list(ds.distribute(address, relaxed=True))
    assert sorted(itertools.chain(*seen)) == [x for x in range(length) if x % period != 1]
    assert all(len(each) == batch for each in seen[:-1])


def test_a_relaxed_iterator_has_no_state(address):
    ds = headrace.MapDataset.range(9)
    for relaxed in (ds.distribute(relaxed=True), ds.distribute(address, relaxed=True).batch(2)):
        iterator = iter(relaxed)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="relaxed"):
                iterator.get_state()
            next(iterator)
        with pytest.raises(RuntimeError, match="relaxed"):
            iterator.set_state({"next_index": 0})
        next(iterator)
