"""`lanes` gives one global stream on any number of hosts."""

import copy
import itertools
import json
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental, ops
from headrace.sharding import ShardOptions
from lanes_support import (
    LANES,
    in_turn,
    joined,
    packed_batches,
    packed_global_batches,
    states_of,
    take_ids,
)
from support import assert_same, block_size

HERE = pathlib.Path(__file__).parent


def numbers(i, count, length=10_000):
    return headrace.MapDataset.range(length)[i::count]


def hosts_of(hosts, make_lane=numbers, count=LANES, after=lambda ds, hosts: ds, states=None):
    iterators = [
        iter(after(headrace.lanes(make_lane, count, ShardOptions(host, hosts)), hosts))
        for host in range(hosts)
    ]
    for iterator in iterators if states is not None else ():
        iterator.set_state(states)
    return iterators


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_packed_mixture_moves_to_other_hosts_at_every_step(slots):
    states, batches = None, []
    with block_size(slots):
        for hosts in (1, 2, 8, 4, 2, 1, 8, 1, 4, 8):
            iterators = [iter(packed_batches(host, hosts)) for host in range(hosts)]
            for iterator in iterators if states else ():
                iterator.set_state(states[::-1])
            batches += joined(take_ids(iterator, 1) for iterator in iterators)
            states = states_of(iterators)
    assert batches == packed_global_batches()


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 6]), st.integers(0, 15)), max_size=5),
    st.sampled_from([0, 1, 3, 64]),
    st.sampled_from([None, 2000]),
)
def test_any_run_of_steps_covers_a_stretch_of_the_global_stream(runs, slots, width):
    def make_lane(i, count):
        lane = numbers(i, count)
        return lane.map(lambda n: np.full(width, n)) if width else lane

    states, position = None, 0
    with block_size(slots):
        for hosts, steps in runs:
            iterators = hosts_of(hosts, make_lane, 12, states=states)
            for _ in range(steps):
                taken = [int(np.max(next(iterator))) for iterator in iterators]
                assert sorted(taken) == list(range(position, position + hosts))
                assert [n % hosts for n in taken] == list(range(hosts))
                position += hosts
            states = states_of(iterators)
            assert {state["position"] for state in states} == {position}


@given(
    st.lists(st.integers(0, 7), min_size=4, max_size=4),
    st.lists(st.tuples(st.sampled_from([1, 2, 4]), st.integers(0, 4)), max_size=4),
    st.sampled_from([0, 1, 3, 64]),
    st.integers(1, 3),
)
def test_uneven_lanes_give_each_element_once(lengths, runs, slots, batch_size):
    contents = [[10 * lane + n for n in range(length)] for lane, length in enumerate(lengths)]

    def start(hosts, states=None):
        return hosts_of(
            hosts,
            lambda i, _: headrace.MapDataset.source(contents[i]),
            4,
            lambda ds, _: ds.batch(batch_size).map_with_index(lambda _, batch: batch.tolist()),
            states,
        )

    states, seen = None, []
    with block_size(slots):
        assert list(itertools.chain(*start(1)[0])) == in_turn(contents)
        for hosts, steps in [*runs, (2, 100)]:
            iterators = start(hosts, states)
            for iterator in iterators:
                seen += itertools.chain(*itertools.islice(iterator, steps))
            states = states_of(iterators)
    assert sorted(seen) == sorted(in_turn(contents))


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_host_rewinds_to_any_of_its_own_states(slots):
    def make_lane(i, count):
        return headrace.MapDataset.range(100 * i, 100 * i + i * 5 % 7)

    with block_size(slots):
        iterator = hosts_of(2, make_lane)[1]
    states, elements = states_of([iterator]), []
    for element in iterator:
        elements.append(element)
        states += states_of([iterator])
    assert elements == in_turn(make_lane(i, LANES) for i in (1, 3, 5, 7))
    for position, state in enumerate(states + states_of([iterator])):
        iterator.set_state(state)
        assert iterator.get_state() == state
        assert list(iterator) == elements[position:]


def add_one(x):
    return x + 1


def batched(ds, hosts):
    return ds.batch(12 // hosts)


AFTER_LANES = {
    "map": lambda ds, hosts: batched(ds.map(add_one), hosts),
    "operator": lambda ds, hosts: batched(ds, hosts).map(ops.Scale(None, 1, 1)),
    "counters": lambda ds, hosts: experimental.LimitIterDataset(
        batched(ds, hosts)
        .random_map(lambda x, rng: x + rng.integers(1000), seed=1)
        .map_with_index(lambda step, x: x + 1000 * step),
        100,
    ),
    "prefetch": lambda ds, hosts: experimental.ThreadPrefetchIterDataset(
        batched(ds.map(add_one), hosts), prefetch_buffer_size=5
    ),
    "device_put": lambda ds, hosts: experimental.device_put(batched(ds, hosts), None),
    "distribute": lambda ds, hosts: batched(ds, hosts).distribute(processes=1),
}


@pytest.mark.parametrize("name", AFTER_LANES)
def test_other_hosts_resume_through_later_stages(name):
    def start(hosts, states=None):
        return hosts_of(hosts, lambda *i: numbers(*i).map(abs), 4, AFTER_LANES[name], states)

    def take(iterators, steps):
        return joined([next(iterator).tolist() for _ in range(steps)] for iterator in iterators)

    (alone,) = start(1)
    take([alone], 3)
    two = start(2, states_of([alone]))
    assert take(two, 2) == take([alone], 2)
    states = states_of(two)
    expected = take([alone], 3)
    alone.set_state(states)
    assert take([alone], 3) == expected


def test_an_error_uses_up_its_turn():
    def make_lane(i, count):
        return numbers(i, count).map(lambda n: n + 0 // (n - 5))

    (iterator,) = hosts_of(1, make_lane, 4)
    assert list(itertools.islice(iterator, 5)) == [0, 1, 2, 3, 4]
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    assert [next(it) for it in hosts_of(2, make_lane, 4, states=states_of([iterator]))] == [6, 7]


def test_a_host_builds_only_its_own_lanes_and_native_ones_need_no_python():
    made = []
    ds = headrace.lanes(lambda *i: made.append(i) or numbers(*i), 6, ShardOptions(1, 3))
    assert list(itertools.islice(ds, 3)) == [1, 4, 7]
    assert made == [(1, 6), (4, 6)]
    assert "lanes" in ds.explain()
    assert "Python" not in ds.explain()
    assert experimental.get_element_spec(ds).dtype == np.int64


def changed(states, **changes):
    return [states[0] | changes, *states[1:]]


def with_lane(states, **changes):
    lanes = states[0]["lanes"]
    return changed(states, lanes=lanes | {"6": lanes["6"] | changes})


BAD_LISTS = {
    "lack the lanes \\[1, 3, 5, 7\\]": lambda states: states[:1],
    "lack the lanes": lambda states: [],
    "lane 0 is in more than one": lambda states: [*states, states[0]],
    "different steps": lambda states: [states[0], states_of(hosts_of(2), 4)[1]],
    "steps or pipelines": lambda states: [
        {"parent": state, "counter": n} for n, state in enumerate(states)
    ],
    "of 4 lanes, but this pipeline has 8": lambda states: states_of(hosts_of(2, count=4)),
    "hold 9 lanes": lambda states: changed(
        states, lanes=states[0]["lanes"] | {"8": states[0]["lanes"]["0"]}
    ),
    "version 2": lambda states: changed(states, version=2, more=1),
    "not a state of lanes": lambda states: [{"next_index": 3}, None],
    "'position' must be a count": lambda states: changed(states, position="6"),
    "'lanes' cannot be": lambda states: changed(states, lanes=[]),
    "a lane expects": lambda states: with_lane(states, more=1),
    "taken.* cannot be -1": lambda states: with_lane(states, taken=-1),
    "taken.* is too large": lambda states: with_lane(states, taken=2**63 - 1),
    "not of this pipeline": lambda states: with_lane(states, state={"epoch": 1}),
}
BAD_OWN_STATES = {
    "list of all hosts' states": lambda states: states[0],
    "just the lanes of host 0 of 1": lambda states: states[1],
    "has version 3": lambda states: states[0] | {"version": 3},
    "of 2 lanes": lambda states: states[0] | {"count": 2},
    "lanes expects": lambda states: {"next_index": 3},
}


@pytest.mark.parametrize(("message", "spoil"), (BAD_LISTS | BAD_OWN_STATES).items())
def test_bad_states_are_refused_and_change_nothing(message, spoil):
    states = spoil(states_of(hosts_of(2), 3))
    before = copy.deepcopy(states)
    (iterator,) = hosts_of(1)
    next(iterator)
    with pytest.raises(ValueError, match=message):
        iterator.set_state(states)
    assert states == before
    assert list(itertools.islice(iterator, 20)) == list(range(1, 21))


HOLDING_STAGES = {
    "window": lambda ds, _: experimental.WindowShuffleIterDataset(ds, window_size=5, seed=0),
    "packer": lambda ds, _: experimental.FirstFitPackIterDataset(
        ds, length_struct={"ids": 40}, num_packing_bins=2
    ),
    "flat_map": lambda ds, _: ds.flat_map(lambda row: [row, row]),
    "buckets": lambda ds, _: ds.bucket_by_length("ids", [16], [2]),
    "rebatch": lambda ds, _: experimental.RebatchIterDataset(ds.batch(3), 2),
}


@pytest.mark.parametrize("stage", HOLDING_STAGES.values(), ids=HOLDING_STAGES)
def test_a_later_stage_that_holds_elements_resumes_only_on_its_own_host(stage):
    def make_lane(i, count):
        return numbers(i, count).map(lambda n: {"ids": np.full(12, n)})

    iterators = hosts_of(2, make_lane, after=stage)
    states = states_of(iterators, 3)
    with pytest.raises(ValueError, match=r"move that stage into `make_lane`|Rebatch.* expects"):
        hosts_of(4, make_lane, after=stage, states=states)
    expected = next(iterators[1])
    iterators[1].set_state(states[1])
    assert_same(next(iterators[1]), expected)


class ListedIterator(headrace.DatasetIterator):
    def __next__(self):
        return next(self._parent)

    def get_state(self):
        return [self._parent.get_state()]

    def set_state(self, state):
        self._parent.set_state(*state)


class Listed(headrace.IterDataset):
    def __iter__(self):
        return ListedIterator(iter(self._parent))


def test_a_users_state_that_is_a_list_is_not_taken_for_all_hosts():
    iterator = hosts_of(2, after=lambda ds, _: Listed(ds).batch(2))[1]
    (state,) = states_of([iterator], 1)
    next(iterator)
    iterator.set_state(state)
    assert next(iterator).tolist() == [5, 7]


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="8 lanes cannot be divided evenly among 3 hosts"):
        headrace.lanes(numbers, 8, ShardOptions(0, 3))
    with pytest.raises(ValueError, match="count must be positive"):
        headrace.lanes(numbers, 0, ShardOptions(0, 1))
    with pytest.raises(TypeError, match="must be a ShardOptions"):
        headrace.lanes(numbers, 8, (0, 1))
    with pytest.raises(TypeError, match=r"make_lane\(0, 8\) must return a dataset, not a list"):
        headrace.lanes(lambda i, count: [i], 8, ShardOptions(0, 1))


@pytest.mark.parametrize("make_lane", [numbers, lambda *i: numbers(*i).map(abs)])
def test_mp_prefetch_may_not_slice_lanes(make_lane):
    ds = headrace.lanes(make_lane, 8, ShardOptions(0, 1))
    with pytest.raises(ValueError, match="Use `distribute`"):
        next(iter(ds.mp_prefetch(headrace.MultiprocessingOptions(2))))


def test_seeds_within_lanes_do_not_reach_later_stages():
    ds = headrace.lanes(lambda *i: numbers(*i).seed(1), 8, ShardOptions(0, 2))
    with pytest.raises(ValueError, match="requires a seed"):
        ds.random_map(lambda x, rng: x)


def test_a_state_of_version_1_opens():
    def make_lane(i, count):
        return headrace.MapDataset.range(10 * i, 10 * i + (1 if i == 2 else 5))

    states = json.loads((HERE / "data" / "lanes_v1.json").read_text())
    assert states_of(hosts_of(2, make_lane, 4), 5) == states
    (iterator,) = hosts_of(1, make_lane, 4, states=states)
    assert list(iterator) == [32, 13, 33, 4, 14, 34]
