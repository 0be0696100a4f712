"""New weights for a mixture lose nothing that later stages held, through Orbax and in lanes."""

import itertools
import json

import numpy as np
import pytest

import headrace
from headrace import experimental
from headrace.sharding import ShardOptions
from mixture_support import (
    HOLDERS,
    as_document,
    by_source,
    mixture,
    source,
    take,
    tokens_of,
)
from pipelines import through_json
from support import assert_same, block_size

HANDLER = headrace.checkpoint.CheckpointHandler()
FIRST, SECOND, THIRD = {"a": 3, "b": 1}, {"a": 1, "b": 4, "c": 2}, {"a": 5, "b": 1, "c": 1}

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*lengths changed"),
    pytest.mark.filterwarnings("error:.*weights have changed"),
]


class Lazy(headrace.DatasetIterator):
    """Restores only at the next element."""

    pending = None

    def __next__(self):
        if self.pending is not None:
            state, self.pending = self.pending, None
            self._parent.set_state(state)
        return next(self._parent)

    def get_state(self):
        return self.pending or self._parent.get_state()

    def set_state(self, state):
        self.pending = through_json(state)


class LazyDataset(headrace.IterDataset):
    def __iter__(self):
        return Lazy(iter(self._parent))


def windows(ds, size=5):
    return experimental.WindowShuffleIterDataset(ds, window_size=size, seed=2)


STAGES = HOLDERS | {
    "packer and window": lambda ds: windows(HOLDERS["first fit"](ds)).batch(2),
    "concat and window": lambda ds: windows(HOLDERS["concat"](ds)),
    "flat map": lambda ds: ds.flat_map(lambda d: [{"x": x} for x in d["x"].reshape(-1, 1)]),
    "chunks and packer": lambda ds: HOLDERS["first fit"](ds.flat_map(headrace.ops.Chunk("x", 2))),
    "a user's iterator first": lambda ds: windows(LazyDataset(ds).skip_errors(), 20),
    "a user's iterator last": lambda ds: LazyDataset(windows(ds, 20)),
}


def pipeline(weights, stage):
    return STAGES[stage](mixture(weights).map(as_document))


def assert_each_once(rows, sources="abc", margin=25):
    """But for the last of each source, some of which are still held."""
    tokens = tokens_of(rows)
    found = by_source(tokens)
    assert sorted(found) == list(sources)
    for name, numbers in found.items():
        assert max(numbers) > margin
        whole = np.arange(max(numbers) - margin) + source(name)[0]
        assert [tokens[n] for n in whole.tolist()] == (whole * 7 % 5 + 1).tolist()


def through_orbax(iterator, dataset, folder):
    HANDLER.save(folder, iterator)
    return HANDLER.restore(folder, iter(dataset))


@pytest.mark.parametrize("stage", STAGES)
def test_orbax_changes_the_weights_exactly_and_again_before_that_is_over(stage, tmp_path):
    iterator, rows = iter(pipeline(FIRST, stage)), []
    for _ in range(5):
        rows += take(iterator, 1)
        second = through_orbax(iterator, pipeline(SECOND, stage), tmp_path)
        between = take(second, 1)
        third = through_orbax(second, pipeline(THIRD, stage), tmp_path)
        assert_each_once(rows + between + take(third, 900 if stage == "flat map" else 400))
        assert "former" not in json.dumps(third.get_state())


@pytest.mark.parametrize("stage", STAGES)
def test_the_change_comes_at_one_place_and_every_state_meanwhile_resumes(stage, tmp_path):
    iterator = iter(pipeline(FIRST, stage))
    take(iterator, 7)
    expected = take(through_orbax(iterator, pipeline(SECOND, stage), tmp_path), 120)
    assert "c" in by_source(tokens_of(expected))
    for slots in (1, 3, 64):
        with block_size(slots):
            second = through_orbax(iterator, pipeline(SECOND, stage), tmp_path)
            rows = []
            for _ in range(25):
                second.set_state(through_json(second.get_state()))
                rows += take(second, 1)
            second.skip(5)
            assert_same(rows + take(second, 90), expected[:25] + expected[30:])


def test_a_planned_change_and_a_mixture_that_nothing_holds_are_not_put_off(tmp_path):
    planned = HOLDERS["first fit"](mixture(FIRST, {40: SECOND}, "abc").map(as_document))
    iterator = iter(pipeline(FIRST, "first fit"))
    take(iterator, 4)
    assert_same(take(through_orbax(iterator, planned, tmp_path), 50), take(iter(planned), 54)[4:])
    iterator = iter(mixture(FIRST).batch(2))
    next(iterator)
    other = through_orbax(iterator, mixture({"b": 1}).batch(2), tmp_path)
    assert by_source(next(other)) == {"b": [1, 2]}


IN_WORKERS = {
    "packed here": lambda ds: HOLDERS["first fit"](
        ds.mp_prefetch(headrace.MultiprocessingOptions(2))
    ),
    "cut on threads": lambda ds: experimental.multithread_prefetch(
        ds.flat_map(headrace.ops.Chunk("x", 1)), 4, 2
    ),
}


@pytest.mark.parametrize("stages", IN_WORKERS.values(), ids=IN_WORKERS)
def test_weights_change_in_each_worker(stages, tmp_path):
    old, new = (stages(mixture(weights).map(as_document)) for weights in (FIRST, SECOND))
    iterator = iter(old)
    before = take(iterator, 28)
    assert_each_once(before + take(through_orbax(iterator, new, tmp_path), 1500), margin=45)


def test_what_cannot_be_exact_is_not_silent(tmp_path):
    iterator = iter(pipeline(FIRST, "window"))
    next(iterator)
    with pytest.warns(UserWarning, match=r"the sources \['a', 'b'\] are no longer all there"):
        other = through_orbax(iterator, pipeline({"a": 1}, "window"), tmp_path)
    assert by_source(tokens_of(take(other, 20))).keys() == {"a"}

    old, new = (windows(experimental.RepeatIterDataset(mixture(w))) for w in (FIRST, SECOND))
    with pytest.warns(UserWarning, match="under a repeat"):
        through_orbax(iter(old), new, tmp_path)

    def indexed(weights):
        return headrace.MapDataset.mix([source("a", 90), source("b", 90)], weights)

    with pytest.warns(UserWarning, match=r"weights changed \(mix from \[100, 100\] to \[100, 200"):
        through_orbax(iter(indexed([1, 1])), indexed([1, 2]), tmp_path)


def test_an_elastic_iterator_warns_of_new_weights(tmp_path):
    def elastic(weights):
        parts = [experimental.InterleaveIterDataset([source(n)], cycle_length=1) for n in "ab"]
        mixed = headrace.IterDataset.mix(parts, weights)
        return experimental.ElasticIterator(mixed, 2, ShardOptions(0, 1))

    HANDLER.save(tmp_path, elastic([1, 1]))
    with pytest.warns(UserWarning, match="weights changed"):
        HANDLER.restore(tmp_path, elastic([1, 2]))


def test_mixtures_that_cannot_be_told_apart_are_not_guessed_at(tmp_path):
    def nested(weights):
        inner = headrace.IterDataset.mix([source(n).to_iter_dataset() for n in "ab"], weights)
        return windows(headrace.IterDataset.mix([inner, source("c").to_iter_dataset()]))

    with pytest.warns(UserWarning, match="same names"):
        through_orbax(iter(nested([1, 1])), nested([1, 2]), tmp_path)


def lanes_of(weights, hosts, inside, after=lambda ds: ds):
    def make_lane(i, count):
        parts = {name: source(name)[i::count].to_iter_dataset() for name in weights}
        return inside(headrace.IterDataset.mix(parts, weights).map(as_document))

    return [
        iter(after(headrace.lanes(make_lane, 4, ShardOptions(host, hosts))))
        for host in range(hosts)
    ]


@pytest.mark.parametrize("stage", HOLDERS)
def test_lanes_change_the_weights_exactly_and_alike_on_any_hosts(stage):
    two = lanes_of(FIRST, 2, HOLDERS[stage])
    before = [row for iterator in two for row in take(iterator, 9)]
    states = [through_json(iterator.get_state()) for iterator in two]
    given, streams = through_json(states), []
    for hosts in (1, 2):
        iterators = lanes_of(SECOND, hosts, HOLDERS[stage])
        for iterator in iterators:
            iterator.set_state(given)
        streams.append(take(itertools.chain.from_iterable(zip(*iterators, strict=True)), 800))
    assert given == states
    assert_same(*streams)
    assert_each_once(before + streams[0], margin=100)


def test_the_weights_in_lanes_change_before_a_later_packer():
    (old,), (new,) = (lanes_of(w, 1, lambda ds: ds, HOLDERS["first fit"]) for w in (FIRST, SECOND))
    before = take(old, 4)
    new.set_state(old.get_state())
    assert_each_once(before + take(new, 400), margin=60)


@pytest.mark.parametrize("mixtures", [3, [None], [{"sources": ["a", "b"], "phases": []}]])
def test_malformed_weights_are_refused_and_change_nothing(mixtures):
    (iterator,), (other,) = (lanes_of(FIRST, 1, windows) for _ in range(2))
    state = iterator.get_state()
    state["lanes"]["2"]["mixtures"] = mixtures
    with pytest.raises(ValueError):
        iterator.set_state(state)
    assert_same(take(iterator, 9), take(other, 9))


def test_states_of_version_1_open():
    former = {"version": 1, "until": 6, "phases": [[2, {"a": 300, "b": 100}]]}
    parents = {"a": {"next_index": 2}, "b": {"next_index": 0}}
    state = {"parents": parents, "index": 2, "stop": False, "former": former}
    iterator = iter(mixture({"a": 1, "b": 1000}))
    iterator.set_state(state)
    assert iterator.get_state() == state
    assert "".join(next(iter(by_source([n]))) for n in take(iterator, 7)) == "abaabbb"
    with pytest.raises(ValueError, match="still has to draw from the source 'b'"):
        iter(mixture({"a": 1})).set_state(state)
    (lanes,) = lanes_of(FIRST, 1, windows)
    assert lanes.get_state()["lanes"]["3"]["mixtures"] == [
        {"sources": ["a", "b"], "phases": [[0, [300, 100]]]}
    ]
