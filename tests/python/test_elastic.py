"""ElasticIterator, against Grain's and across changes of the host count."""

import itertools
import json

import grain
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental
from support import assert_same, block_size


def through_json(state):
    return json.loads(json.dumps(state))


def elastic(lib, ds, size, host, hosts, **options):
    shard = lib.sharding.ShardOptions(host, hosts)
    return lib.experimental.ElasticIterator(ds, size, shard, **options)


def take(iterator, count):
    return list(itertools.islice(iterator, count))


@given(st.integers(0, 30), st.integers(1, 3), st.integers(1, 3), st.integers(0, 5), st.data())
def test_a_map_dataset_is_as_in_grain(length, hosts, size, steps, data):
    host, slots = data.draw(st.integers(0, hosts - 1)), data.draw(st.sampled_from([0, 1, 3, 64]))

    def make(lib, host, hosts):
        ds = lib.MapDataset.range(length).random_map(lambda x, rng: x + rng.random(), seed=1)
        options = lib.ReadOptions(0, 0) if lib is grain else lib.ReadOptions()
        return elastic(lib, ds, size * 6, host, hosts, read_options=options)

    with block_size(slots):
        ours, theirs = make(headrace, host, hosts), make(grain, host, hosts)
        assert_same(take(ours, steps), take(theirs, steps))
        state = through_json(ours.get_state())
        assert state == theirs.get_state()
        ours, theirs = make(headrace, 1, 2), make(grain, 1, 2)
        ours.set_state(state)
        theirs.set_state(state)
        assert_same(list(ours), list(theirs))


def test_workers_leave_the_batches_alone():
    ds = headrace.MapDataset.range(40).shuffle(1)
    workers = headrace.MultiprocessingOptions(3)
    iterator = elastic(headrace, ds, 4, 1, 2, multiprocessing_options=workers)
    iterator.set_state({"global_next_index": 4})
    assert_same(list(iterator), list(elastic(headrace, ds, 4, 1, 2))[1:])


def test_an_error_uses_up_its_batch():
    iterator = elastic(headrace, headrace.MapDataset.range(4).map(lambda x: 6 // x), 2, 0, 1)
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    iterator.set_state(iterator.get_state())
    assert_same(list(iterator), [np.array([3, 2])])


def files(lib, lengths, cycle=2, first=0):
    starts = (first + 100 * i for i in range(len(lengths)))
    inputs = [
        lib.MapDataset.range(start, start + length).to_iter_dataset(lib.ReadOptions(0, 0))
        for start, length in zip(starts, lengths, strict=True)
    ]
    return lib.experimental.InterleaveIterDataset(inputs, cycle_length=cycle)


def noisy(ds):
    return ds.seed(1).random_map(lambda x, rng: x + rng.random()).filter(lambda x: x % 7 < 6)


SHAPES = {
    "plain": files,
    "mapped": lambda lib, *how: noisy(files(lib, *how)),
    "mix": lambda lib, *how: lib.IterDataset.mix(
        [files(lib, *how), noisy(files(lib, *how, first=1000))], [1, 2]
    ),
    "named": lambda lib, *how: lib.IterDataset.mix(
        {"b": files(lib, *how), "a": files(lib, *how, first=1000).map(abs)}, {"a": 1, "b": 1}
    ),
    "zip": lambda lib, *how: lib.experimental.ZipIterDataset(
        [files(lib, *how).map(abs), files(lib, *how, first=1000)]
    ).map(sum),
}


def shard_states(iterators):
    return through_json({k: v for each in iterators for k, v in each.get_shard_states().items()})


@given(
    st.sampled_from(sorted(SHAPES)),
    st.lists(st.integers(4, 6), min_size=3, max_size=7),
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0, 1]),
)
def test_an_iter_dataset_is_as_in_grain(shape, lengths, cycle, before, after, size):
    def hosts(lib, count):
        ds = SHAPES[shape](lib, lengths, cycle)
        return [elastic(lib, ds, size * count, host, count) for host in range(count)]

    ours, theirs = hosts(headrace, before), hosts(grain, before)
    for one, other in zip(ours, theirs, strict=True):
        # So few that no input ends, after which Grain would read some twice.
        assert_same(take(one, 2), take(other, 2))
        assert through_json(one.get_state()) == through_json(other.get_state())
        assert one.get_shard_states() == other.get_shard_states()
    states = shard_states(ours)
    for host, (one, other) in enumerate(
        zip(hosts(headrace, after), hosts(grain, after), strict=True)
    ):
        own = {key: state for key, state in states.items() if int(key) % after == host}
        one.set_shard_states(own)
        other.set_shard_states(own)
        assert_same(list(one), list(other))


def window(ds):
    return experimental.WindowShuffleIterDataset(ds, window_size=4, seed=1)


def tokens(ds):
    return ds.map(lambda x: {"t": np.array([x + 1] * (1 + x % 2))})


def packed(ds):
    rows = experimental.FirstFitPackIterDataset(
        tokens(ds), length_struct={"t": 3}, num_packing_bins=2
    )
    return rows.map(lambda row: row["t"] - 1)


def split(ds):
    rows = experimental.ConcatThenSplitIterDataset(tokens(ds), length_struct={"t": 3})
    return rows.map(lambda row: row["t"] - 1)


HOLDERS = {
    "nothing": lambda ds: ds,
    "window": window,
    "flat_map": lambda ds: ds.flat_map(lambda x: [x] * (x % 3)),
    "prefetched": lambda ds: experimental.ThreadPrefetchIterDataset(
        window(ds), prefetch_buffer_size=3
    ),
    "two_windows": lambda ds: window(window(ds).filter(lambda x: x % 3).flat_map(lambda x: [x, x])),
    "packed": lambda ds: packed(window(ds)),
    "split": split,
}


def values(batches):
    return sorted(int(x) for batch in batches for x in np.ravel(batch) if x >= 0)


@pytest.mark.parametrize("holder", HOLDERS)
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=7),
    cycle=st.integers(1, 3),
    runs=st.lists(st.tuples(st.integers(1, 3), st.integers(0, 4)), min_size=1, max_size=3),
    size=st.integers(0, 2),
    slots=st.sampled_from([0, 1, 3, 64]),
)
def test_resizing_loses_nothing_and_repeats_nothing(holder, lengths, cycle, runs, size, slots):
    ds = HOLDERS[holder](files(headrace, lengths, cycle))
    read, states = [], None
    with block_size(slots):
        for count, steps in [*runs, (2, None)]:
            hosts = [elastic(headrace, ds, size * count, host, count) for host in range(count)]
            for host, iterator in enumerate(hosts):
                if states is not None:
                    iterator.set_shard_states(states)
                read += take(iterator, steps)
                # An ordinary restart in between, which keeps the count.
                hosts[host] = elastic(headrace, ds, size * count, host, count)
                hosts[host].set_state(through_json(iterator.get_state()))
            states = shard_states(hosts)
    assert values(read) == values(ds)


def test_finished_inputs_stay_finished():
    place = [{"exhausted": over, "state": {"next_index": 1 - over}} for over in (0, 1, 0, 1, 0, 1)]
    iterator = elastic(headrace, files(headrace, [2] * 6, cycle=1), 0, 0, 1)
    iterator.set_shard_states(dict(enumerate(place)))
    iterator.set_state(through_json(iterator.get_state()))
    assert list(iterator) == [1, 201, 401]


def resized(ds, steps, before, after):
    """What the hosts read before, and after."""
    hosts = [elastic(headrace, ds, 0, host, before) for host in range(before)]
    read = [x for host, count in zip(hosts, steps, strict=True) for x in take(host, count)]
    states = shard_states(hosts)
    hosts = [elastic(headrace, ds, 0, host, after) for host in range(after)]
    for host in hosts:
        host.set_shard_states(states)
    return read, [x for host in hosts for x in host]


class Counting(headrace.IterDataset):
    """A user's stage with a state of its own."""

    def __init__(self, parent):
        super().__init__(parent)
        self._inner = parent

    def __iter__(self):
        return CountingIterator(self._inner.__iter__())


class CountingIterator(headrace.DatasetIterator):
    seen = 0

    def __next__(self):
        self.seen += 1
        return next(self._parent)

    def get_state(self):
        return {"inner": self._parent.get_state(), "seen": self.seen}

    def set_state(self, state):
        self._parent.set_state(state["inner"])
        self.seen = state["seen"]


@pytest.mark.parametrize(
    "stages",
    [
        Counting,
        lambda ds: experimental.LimitIterDataset(ds, 3),
        lambda ds: window(ds).batch(3, drop_remainder=True).map(tuple),
        lambda ds: headrace.IterDataset.mix([window(ds), ds]),
    ],
)
def test_what_cannot_move_is_refused_but_resumes_on_as_many_hosts(stages):
    ds = stages(files(headrace, [5, 5, 5, 5]))
    with pytest.raises(ValueError, match="cannot move to another number of hosts"):
        resized(ds, (1, 1), 2, 1)
    read, rest = resized(ds, (1, 1), 2, 2)
    assert sorted(read + rest) == sorted(resized(ds, (0, 0), 2, 2)[1])


@pytest.mark.parametrize("stages", [lambda ds: ds, window])
def test_a_finite_repeat_moves_within_an_epoch(stages):
    ds = stages(experimental.RepeatIterDataset(files(headrace, [8, 8]), 3))
    read, rest = resized(ds, (13, 14), 2, 1)
    assert sorted(read + rest) == sorted(ds)
    with pytest.raises(ValueError, match="different epochs"):
        resized(ds, (1, 14), 2, 1)


def test_a_distributed_window_moves():
    ds = window(files(headrace, [5, 5])).map(abs)
    read, rest = resized(ds.distribute(processes=1), (1, 2), 2, 1)
    assert sorted(read + rest) == sorted(ds)


def test_branches_may_share_an_interleave():
    ds = files(headrace, [1] * 4)
    read, rest = resized(experimental.ZipIterDataset([ds, ds.map(str)]), (1, 0), 2, 3)
    assert sorted(read + rest) == [(x, str(x)) for x in (0, 100, 200, 300)]


def test_parquet_files_are_shards_even_if_a_host_has_one(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    paths = [str(tmp_path / f"{i}.parquet") for i in range(3)]
    for i, path in enumerate(paths):
        parquet.write_table(pyarrow.table({"x": range(5 * i, 5 * i + 5)}), path, row_group_size=2)
    ds = window(experimental.ParquetIterDataset(paths).map(lambda row: row["x"]))
    read, rest = resized(ds, (3, 2), 2, 3)
    assert sorted(read + rest) == list(range(15))
    _, rest = resized(Counting(experimental.ParquetIterDataset(paths * 2)), (0, 0), 2, 3)
    assert sorted(row["x"] for row in rest) == sorted([*range(15)] * 2)


@pytest.mark.parametrize(
    "states",
    [
        {0: {"exhausted": 0, "state": {"next_index": 0}}},
        {0: 1, 1: 2},
        {i: {"exhausted": 0} for i in range(2)},
        {i: {"exhausted": 0, "state": {"other": 1}} for i in range(2)},
        [],
    ],
)
def test_foreign_shard_states_are_refused(states):
    iterator = elastic(headrace, files(headrace, [2, 2]), 0, 0, 1)
    next(iterator)
    with pytest.raises(ValueError, match="state"):
        iterator.set_shard_states(states)
    assert list(iterator) == [100, 1, 101]


def test_what_is_not_supported_is_refused():
    numbers, stream = headrace.MapDataset.range(8), files(headrace, [2, 2])
    with pytest.raises(ValueError, match="filter"):
        elastic(headrace, numbers.filter(bool).map(abs), 2, 0, 1)
    with pytest.raises(ValueError, match="to_iter_dataset"):
        elastic(headrace, numbers.to_iter_dataset(), 2, 0, 1)
    with pytest.raises(ValueError, match="not divisible"):
        next(elastic(headrace, numbers, 3, 0, 2))
    with pytest.raises(NotImplementedError):
        elastic(headrace, numbers, 2, 0, 1).get_shard_states()
    workers = headrace.MultiprocessingOptions(2)
    with pytest.raises(NotImplementedError):
        elastic(headrace, stream, 2, 0, 1, multiprocessing_options=workers)
    with pytest.raises(NotImplementedError):
        elastic(headrace, stream.mp_prefetch(workers), 2, 0, 1)
    for state in ({"next_index": 0}, {"global_next_index": -1}, {"global_next_index": 99}, None):
        with pytest.raises(ValueError, match="global_next_index"):
            elastic(headrace, numbers, 2, 0, 1).set_state(state)


@pytest.mark.parametrize("ds", [headrace.MapDataset.range(8), files(headrace, [4, 4])])
def test_it_reports_and_closes(ds):
    iterator = elastic(headrace, ds, 2, 0, 1)
    iterator.start_prefetch()
    assert iter(iterator) is iterator
    next(iterator)
    assert "batch" in str(iterator.stats())
    iterator.close()
    with pytest.raises(ValueError, match="closed"):
        next(iterator)
