"""Streams that several consumers read: sharing between jobs, and coordinated reads."""

import collections
import contextlib
import functools
import itertools
import logging
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from headrace import ops
from headrace._context import Context
from headrace.service import Dispatcher, Worker
from headrace.service._dispatcher import fetch_status
from headrace.service._identity import identify
from headrace.service._processes import DISPATCHER_VARIABLE
from pipelines import through_json
from service_support import (
    await_status,
    count_call,
    in_parallel,
    on_warning,
    secret,  # noqa: F401
    service,
    shard,
)
from support import assert_same, block_size, run_script, wait_until, write_array_record
from worker_support import File, fail_rarely, numbers, outcomes


@pytest.fixture(scope="module")
def address():
    with service(lost_after=30) as address:
        yield address


def counted(count, calls, size=1):
    def make(x):
        count_call(calls)
        return np.full(size, x, np.int32)

    return headrace.MapDataset.range(count).map(make)


def firsts(arrays):
    return [int(array.flat[0]) for array in arrays]


def large(calls, count=60):
    """Far more than a window of a few MiB, and what its consumers read ahead."""
    return counted(count, calls, 2**16).with_resources(memory="2MiB")


def test_four_jobs_compute_once(address, tmp_path):
    ds = counted(400, tmp_path / "calls").to_iter_dataset().batch(8)
    streams = in_parallel(lambda _: outcomes(iter(ds.distribute(address, share="a"))), range(4))
    assert (tmp_path / "calls").stat().st_size == 400
    assert_same(streams, [outcomes(iter(ds))] * 4)


def test_what_a_job_is_given_is_its_own(address):
    ds = (
        headrace.MapDataset.range(2).map(lambda x: np.full(2**18, x)).distribute(address, share="b")
    )
    one, other = iter(ds), iter(ds)
    next(one)[:] = 7
    assert not next(other).any()


def test_a_late_or_slow_job_gets_its_exact_stream(tmp_path):
    with service(window="1MiB") as address:
        ds = large(tmp_path / "calls").distribute(address, share="name")
        quick, slow = iter(ds), iter(ds)
        assert firsts([next(quick), next(slow)]) == [0, 0]
        assert firsts(itertools.islice(quick, 49)) == list(range(1, 50))
        await_status(address, lambda status: 0 < status["workers"][0]["window_bytes"] < 4 << 20)
        assert firsts(slow) == firsts(ds)[1:] == list(range(1, 60))
        assert firsts(quick) == list(range(50, 60))


def test_a_job_that_catches_up_joins_the_others(tmp_path):
    with service(window="16MiB") as address:
        ds = large(tmp_path / "calls", 400).distribute(address, share="name")
        ahead, behind = iter(ds), iter(ds)
        ahead.set_state({"next_index": 20})
        assert firsts([next(ahead)]) == [20]
        assert firsts(itertools.islice(behind, 21)) == list(range(21))
        assert firsts(itertools.chain(*zip(ahead, behind, strict=True)))[::2] == list(
            range(21, 400)
        )
    assert (tmp_path / "calls").stat().st_size < 600


def test_a_relaxed_job_skips_ahead(tmp_path):
    with service(window="3MiB") as address:
        ds = functools.partial(large(tmp_path / "calls").distribute, address, share="name")
        quick, slow = iter(ds()), iter(ds(relaxed=True))
        assert firsts([next(quick), next(slow)])[0] == 0
        assert firsts(itertools.islice(quick, 49)) == list(range(1, 50))
        for rest in (firsts(slow), firsts(ds(relaxed=True))):
            assert rest == sorted(set(rest)) and rest[-1] == 59 and len(rest) < 30
    assert (tmp_path / "calls").stat().st_size < 90


def test_a_relaxed_job_that_is_alone_misses_nothing_in_its_next_epoch(tmp_path):
    with service(window="1MiB") as address:
        ds = large(tmp_path / "calls", 20).distribute(address, share="name", relaxed=True)
        first, second = iter(ds), iter(ds)
        assert firsts(first) == firsts(second) == list(range(20))


def test_an_iterator_whose_state_never_changes_is_not_taken_to_stand_still(address):
    class Forgetful(File):
        def __iter__(self):
            iterator = super().__iter__()
            iterator.get_state = dict
            return iterator

    ds = Forgetful(3).distribute(address, share="forgetful")
    with block_size(1):
        assert in_parallel(list, [ds, ds]) == [list(range(300, 309))] * 2


def test_warnings_and_counters_reach_the_consumers(address, caplog):
    ds = numbers(40).map(fail_rarely).skip_errors(max_fraction=1)
    iterator = iter(ds.distribute(address, share="warnings"))
    assert len(list(iterator)) < 40
    assert "ZeroDivisionError" in caplog.text and "map(fail_rarely)" in str(iterator.stats())


# Which pipelines are the same.


def scaled(factor):
    return lambda x: factor * x


class Source:
    def __init__(self, part):
        self.part, self.itself = part, self

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.part


class Times(headrace.transforms.Map):
    def __init__(self, factor):
        self.factor = factor

    def map(self, x):
        return self.factor * x


def ring(to_first):
    first = [second := []]
    second.append(first if to_first else second)
    return first


PLANS = [
    lambda: numbers(9),
    *(
        functools.partial(numbers(9).map, function)
        for function in (
            *(scaled(2), scaled(3), lambda x: x + 1, lambda x: x + 2, lambda x, y=1: x + 2),
            *(Times(2), Times(3), Times(2).map, Times(3).map, Times(ring(0)), Times(ring(1))),
            *(functools.partial(max, 1), functools.partial(max, 2)),
        )
    ),
    lambda: numbers(8),
    lambda: numbers(9).shuffle(1),
    lambda: numbers(9).shuffle(2),
    lambda: numbers(9).batch(2),
    lambda: numbers(9).batch(2, drop_remainder=True),
    lambda: numbers(9).filter(bool),
    lambda: numbers(9).map(bool),
    lambda: numbers(9).map(ops.Scale(None, 2)),
    lambda: numbers(9).map(ops.Scale(None, 3)),
    lambda: numbers(9).random_map(max, seed=1),
    lambda: numbers(9).random_map(max, seed=2),
    *(
        functools.partial(headrace.MapDataset.source, source)
        for source in (
            *([1, 2], [1.0, 2.0], [True, 2], [[1], 2], [{1}, 2], [{"a": 1}, 2], [{"a": 2}, 2]),
            *(np.arange(4), np.arange(4.0), np.arange(4).reshape(2, 2), np.arange(8)[::2]),
            *(np.array(["a"]), np.array(["a"], object), np.zeros(2, "M8[s]"), np.zeros((2, 0))),
            *(Source("train"), Source("test"), collections.deque([1]), collections.deque([2])),
        )
    ),
]


def key_of(ds, share=None, count=1):
    return identify(ds, Context(), share, shard(0, count)).key


@pytest.mark.parametrize("share", [None, "name"])
def test_only_equal_plans_have_one_key(share):
    keys = [key_of(make(), share) for make in PLANS]
    assert keys == [key_of(make(), share) for make in PLANS]
    assert len({*keys, key_of(numbers(9), "other"), key_of(numbers(9), share, 2)}) == len(keys) + 2


def test_trials_that_differ_get_their_own_streams_and_a_warning(address, caplog):
    transform = Times(2)
    ds = numbers(3).map(transform).distribute(address, share="sweep")
    first = iter(ds)
    transform.factor = 3
    second = iter(ds)
    assert (list(first), list(second)) == ([0, 2, 4], [0, 3, 6])
    wait_until(lambda: "has the share name 'sweep' too" in caplog.text)


@pytest.mark.parametrize("options", [{"share": "files"}, {"shard_options": shard(0, 2)}])
def test_a_file_that_is_written_anew_is_read_anew(address, tmp_path, options):
    for record in (b"old", b"newer"):
        file = write_array_record(tmp_path / "file", [record] * 2)
        ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(file))
        assert set(ds.distribute(address, **options)) == {record}


def test_every_process_finds_the_same_key():
    code = """
        import abc, dataclasses, enum, headrace, os, re, sys
        from headrace._context import Context
        from headrace.service._identity import identify
        WORDS, PATTERN, RANK = set("abcdefgh"), re.compile("a"), sys.argv[1]
        Kind = enum.Enum("Kind", "A B")
        @dataclasses.dataclass(frozen=True)
        class Keep(headrace.transforms.Filter):
            kind: Kind = Kind.A
            def filter(self, x):
                return x in {"a", "b", "c"} or x in WORDS or PATTERN.match(x) or os.sep
        ds = headrace.MapDataset.source(list("abc")).seed(1).shuffle().filter(Keep())
        ds[0] if RANK == "1" else None
        print(identify(ds, Context(), None, None).key)
    """
    keys = {run_script(code, rank, PYTHONHASHSEED=str(rank)).stdout for rank in (1, 2)}
    assert len(keys) == 1


# Coordinated reads.


def rounds_of(ds, count):
    """What each host is to see."""
    iterator, hosts, elements = iter(ds), [[] for _ in range(count)], []
    state = iterator.get_state()
    steps, last = outcomes(iterator)
    for outcome, after in steps:
        if isinstance(outcome, type):
            state, shares = state if elements else after, [outcome] * count
        elif len(elements := [*elements, outcome]) == count:
            state, shares, elements = after, elements, []
        else:
            continue
        for host, share in zip(hosts, shares, strict=True):
            host.append((share, state))
    return [(host, last) for host in hosts]


@settings(max_examples=25)
@given(st.integers(0, 60), st.integers(1, 4), st.booleans(), st.sampled_from([0, 1, 3, 64]))
def test_hosts_take_turns(address, length, count, fails, slots):
    ds = numbers(length).map(fail_rarely if fails else abs).to_iter_dataset().filter(bool)
    expected = rounds_of(ds, count)
    for place in (address, None):
        with block_size(slots):
            hosts = [
                iter(ds.distribute(place, processes=1, shard_options=shard(index, count)))
                for index in range(count)
            ]
            assert [outcomes(host) for host in hosts] == expected
            for step, (_, state) in list(enumerate(expected[0][0]))[:: 99 if fails else -5][fails:]:
                for host, (steps, _) in zip(hosts, expected, strict=True):
                    host.set_state(through_json(state))
                    assert outcomes(host, 2)[0] == steps[step + 1 : step + 3]


def test_all_hosts_get_batches_of_one_bucket(address, tmp_path):
    def document(x, rng):
        count_call(tmp_path / "calls")
        return {"tokens": np.full(rng.integers(1, 33), x)}

    ds = headrace.MapDataset.range(1, 301).random_map(document, seed=1).to_iter_dataset()
    ds = ds.bucket_by_length("tokens", [8, 16, 32], [8, 4, 2], consumers=3)

    def start(index, count=3):
        return iter(ds.distribute(address, shard_options=shard(index, count)))

    hosts = in_parallel(lambda index: outcomes(start(index)), range(3))
    assert (tmp_path / "calls").stat().st_size == 300
    assert_same(hosts, rounds_of(ds, 3))
    steps = list(zip(*(steps for steps, _ in hosts), strict=True))
    assert all(len({batch["tokens"].shape[1] for batch, _ in step}) == 1 for step in steps)
    for index, count in ((0, 3), (2, 3), (0, 1)):
        host = start(index, count)
        host.set_state(through_json(steps[9][1][1]))
        assert_same(next(host), steps[10][index][0])


def test_a_training_that_stands_still_holds_up_no_other_with_its_pipeline(tmp_path):
    with service(window="2MiB", lost_after=30) as address:

        def start(index, position):
            ds = large(tmp_path / "calls", 200)
            host = iter(ds.distribute(address, shard_options=shard(index, 2)))
            host.set_state({"next_index": position})
            return host

        idle, hosts = [start(i, 0) for i in range(2)], [start(i, 100) for i in range(2)]
        assert firsts(map(next, idle)) == [0, 1]
        assert [host.skip(2) for host in hosts] == [2, 2]
        assert firsts(itertools.chain(*zip(*hosts, strict=True))) == list(range(104, 200))
        for host in hosts:
            host.set_state({"next_index": 0})
        assert firsts(itertools.chain(*zip(*hosts, strict=True))) == list(range(200))
        assert firsts(map(next, idle)) == [2, 3]


def test_a_missing_consumer_is_named(tmp_path, caplog):
    with service(window="1MiB", lost_after=1) as address:

        def start(index, **options):
            ds = large(tmp_path / "calls")
            return iter(ds.distribute(address, shard_options=shard(index, 3), **options))

        hosts, seen = {0: start(0, timeout=0.3)}, []

        def stall(text):
            while True:
                try:
                    seen.append(next(hosts[0]))
                except TimeoutError as error:
                    if text in str(error):
                        return

        with caplog.at_level(logging.WARNING, "headrace"):
            stall("consumers 1, 2 of 3 are missing")
        assert "consumers 1, 2 of 3 are missing" in caplog.text
        hosts[2] = start(2)
        assert firsts([next(hosts[2])]) == [2]
        stall("consumer 1 of 3 is missing")
        hosts[1] = start(1)
        assert firsts([next(hosts[1])]) == [1]
        stall("far behind")
        assert firsts(seen) == list(range(0, 3 * len(seen), 3))


def test_a_consumer_that_never_comes_is_named_before_the_window_is_full():
    with service(lost_after=0.4) as address:
        host = iter(numbers(9).repeat().distribute(address, shard_options=shard(0, 2)))
        with on_warning("consumer 1 of 2 is missing", host.close), pytest.raises(ValueError):
            collections.deque(host, 0)


def test_a_hub_that_cannot_use_the_pool_says_why(monkeypatch):
    with service(lost_after=0.8) as address, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv(DISPATCHER_VARIABLE, f"127.0.0.1:{unused.getsockname()[1]}")
        iterator = iter(numbers(9).distribute(address, share="name"))
        text = "at the stream's hub, the dispatcher cannot be reached"
        with contextlib.ExitStack() as stack:

            def open_the_way():
                port = unused.getsockname()[1]
                unused.close()
                other = stack.enter_context(Dispatcher(port))
                stack.enter_context(Worker(other.address, processes=1))

            with on_warning(text, open_the_way):
                assert list(iterator) == list(range(9))
            iterator.close()


def test_the_hub_moves_when_its_worker_drains(tmp_path):
    ds = large(tmp_path / "calls", 300)
    with service(workers=0) as address, Worker(address, processes=1) as first:
        hosts = [iter(ds.distribute(address, shard_options=shard(i, 2))) for i in range(2)]
        seen = [firsts(itertools.islice(hosts[0], 20)), firsts(itertools.islice(hosts[1], 3))]
        with Worker(address, processes=1):
            first.drain()
            rest = in_parallel(firsts, hosts)
            assert len(fetch_status(address)["workers"]) == 1
    assert [a + b for a, b in zip(seen, rest, strict=True)] == [
        list(range(i, 300, 2)) for i in range(2)
    ]
