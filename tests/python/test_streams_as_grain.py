"""The stages that merge, reorder, repeat and cut streams, against the real Grain."""

import collections
import itertools
import re

import grain
import jax  # noqa: F401 (what Grain does depends on whether it is there)
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

import headrace
import pipelines
from headrace._lowering import ancestry
from pipelines import build, digest, seeds, stage, through_json, trace
from support import assert_same, block_size

block_sizes = st.sampled_from([0, 1, 3, 64])
more_examples = settings(max_examples=2 * settings().max_examples)


def fan_out(lib):
    class Some(lib.experimental.FlatMapTransform):
        max_fan_out = 3

        def flat_map(self, element):
            return [digest((element, i)) for i in range(digest(element) % 4)]

    return Some()


def _buffer(lib, size):
    """With no buffer, Grain's thread and its consumer both read, and the order is chance."""
    return max(size, 1) if lib is grain else size


def _interleave(lib, parts, cycle, is_lazy, ahead):
    if is_lazy:
        parts = lib.MapDataset.range(len(parts)).map(parts.__getitem__)
    return lib.experimental.InterleaveIterDataset(
        parts, cycle_length=cycle, make_iter_buffer_size=ahead, iter_buffer_size=_buffer(lib, ahead)
    )


def _mix(lib, parts, weights, is_named):
    weights = weights and weights[: len(parts)]
    if is_named:
        parts, weights = (
            each and dict(zip("zam", each, strict=False)) for each in (parts, weights)
        )
    return lib.IterDataset.mix(parts, weights)


def _whole_windows(lib, ds, size, seed):
    """Grain's short last window spills into the next epoch."""
    ds = ds.repeat(size) if len(ds) % size else ds
    return lib.experimental.WindowShuffleMapDataset(ds, window_size=size, seed=seed)


def _rebatch(lib, ds, first, second, drop):
    return lib.experimental.RebatchIterDataset(ds.map(digest).batch(first), second, drop)


def _repeat(lib, ds, epochs):
    interleaves = any(type(node).__name__ == "InterleaveIterDataset" for node in ancestry(ds))
    return lib.experimental.RepeatIterDataset(
        Reopened(ds) if lib is grain and interleaves else ds, epochs
    )


class Reopening(grain.DatasetIterator):
    """Restores on a new iterator, since Grain's interleave does not rewind rightly."""

    def __init__(self, dataset):
        super().__init__()
        self._dataset = dataset
        self._inner = self._open()

    def _open(self):
        iterator = iter(self._dataset)
        iterator._ctx.mp_context = self._ctx.mp_context
        return iterator

    def __next__(self):
        self._inner._ctx.mp_context = self._ctx.mp_context
        return next(self._inner)

    def get_state(self):
        return through_json(self._inner.get_state())

    def set_state(self, state):
        self._inner = self._open()
        if state != self.get_state():
            self._inner.set_state(through_json(state))


class Reopened(grain.IterDataset):
    def __iter__(self):
        return Reopening(self._parent)


pipelines.STAGES.update(
    interleave=_interleave,
    iter_mix=_mix,
    iter_repeat=_repeat,
    rebatch=_rebatch,
    window_map=_whole_windows,
    flat_map_map=lambda lib, ds: lib.experimental.FlatMapMapDataset(ds, fan_out(lib)),
    zip_map=lambda lib, parts: lib.experimental.ZipMapDataset(
        [part[: min(map(len, parts))] for part in parts]
    ),
    window=lambda lib, ds, size, seed, reverse: lib.experimental.WindowShuffleIterDataset(
        ds, window_size=size, seed=seed, reverse=reverse
    ),
    flat_map=lambda lib, ds: lib.experimental.FlatMapIterDataset(ds, fan_out(lib)),
    limit=lambda lib, ds, count: lib.experimental.LimitIterDataset(ds, count),
    zip=lambda lib, parts, strict: lib.experimental.ZipIterDataset(parts, strict=strict),
    cache=lambda lib, ds: lib.experimental.CacheIterDataset(ds),
    thread=lambda lib, ds, size: lib.experimental.ThreadPrefetchIterDataset(
        ds, prefetch_buffer_size=_buffer(lib, size)
    ),
    lanes=lambda lib, ds, count: lib.experimental.multithread_prefetch(ds, count, 2),
    options=lambda lib, ds: lib.experimental.WithOptionsIterDataset(
        ds, lib.experimental.DatasetOptions()
    ),
    counted=lambda lib, ds: ds.map_with_index(lambda i, x: digest((int(i), x))),
)

_small = st.integers(1, 4)
_window_seeds = st.integers(0, 2**31)
_sources = stage("range", st.none(), st.integers(0, 3), st.integers(3, 14))


def _map_stages(parent):
    return st.one_of(
        stage("window_map", parent, _small, _window_seeds),
        stage("flat_map_map", parent),
        stage("zip_map", st.lists(parent, min_size=1, max_size=2)),
        stage("filter", parent),
        stage("random_map", parent, seeds),
        stage("repeat", parent, _small, st.booleans()),
    )


maps = pipelines.layered(_sources, _map_stages, 2)


def _stream_stages(parent):
    several = st.lists(parent, min_size=1, max_size=3)
    inputs = st.lists(parent | maps, min_size=1, max_size=4)
    return st.one_of(
        stage("interleave", inputs, _small, st.booleans(), st.integers(0, 2)),
        stage("iter_mix", several, pipelines.weights, st.booleans()),
        stage("iter_repeat", parent, _small),
        stage("window", parent, st.integers(1, 6), _window_seeds, st.none() | st.booleans()),
        stage("flat_map", parent),
        stage("limit", parent, st.integers(1, 12)),
        stage("zip", several, st.just(False)),
        stage("rebatch", parent, _small, _small, st.booleans()),
        stage("cache", parent),
        stage("thread", parent, st.integers(0, 3)),
        stage("lanes", parent, _small),
        st.one_of(
            stage("options", parent),
            stage("iter_subclass", parent),
            stage("counted", parent),
            stage("random_map", parent, seeds),
            stage("filter", parent),
            stage("batch_fn", parent, _small, st.booleans()),
        ),
    )


_streams = stage("to_iter", maps, st.sampled_from([0, 2]), st.just(False))
recipes = pipelines.layered(_stream_stages(_streams), _stream_stages, 2)


def grains_trace(recipe):
    try:
        return trace(iter(build(grain, recipe)))
    except (ZeroDivisionError, IndexError):  # Grain fails on a lane that has nothing to interleave.
        reject()


def has(recipe, stages):
    return re.search(f"'({stages})'", str(recipe)) is not None


def may_differ_in_form(recipe):
    """A stream that has ended may be saved before or after finding its end.

    And a cache within `Reopened` forgets that it was filled.
    """
    drops = has(recipe, "interleave|flat_map") and has(recipe, "filter|flat_map_map")
    reopened = all(has(recipe, stages) for stages in ("cache", "iter_repeat", "interleave|lanes"))
    return has(recipe, "thread") or drops or reopened


def elements(steps):
    return [element for element, _ in steps]


@given(pipelines.layered(_sources, _map_stages, 3), st.lists(st.integers(0, 300), max_size=9))
def test_indexing(recipe, indices):
    ours, theirs = build(headrace, recipe), build(grain, recipe)
    assert len(ours) == len(theirs)
    if len(ours):
        assert_same([ours[i] for i in indices], [theirs[i] for i in indices])


@more_examples
@given(recipes, block_sizes)
def test_elements_and_states(recipe, slots):
    expected, _ = grains_trace(recipe)
    with block_size(slots):
        actual, _ = trace(iter(build(headrace, recipe)))
    assert_same(elements(actual), elements(expected))
    for taken, ((_, ours), (_, theirs)) in enumerate(zip(actual, expected, strict=True), 1):
        if ours != theirs and may_differ_in_form(recipe):
            iterator = iter(build(headrace, recipe))
            iterator.set_state(theirs)
            assert_same(list(itertools.islice(iterator, 25 - taken)), elements(expected[taken:]))
        else:
            assert_same(ours, theirs)


@more_examples
@given(recipes, block_sizes, st.randoms())
def test_resuming_anywhere(recipe, slots, random):
    with block_size(slots):
        dataset = build(headrace, recipe)
        iterator = iter(dataset)
        start = through_json(iterator.get_state())
        steps, last = trace(iterator)
        places = list(enumerate([start, *(state for _, state in steps)]))
        places += [(len(steps), last)] * (len(steps) < 25)
        for taken, state in random.sample(places, min(8, len(places))):
            iterator = random.choice([iterator, iter(dataset)])
            iterator.set_state(state)
            if random.random() < 0.5:
                iterator.set_state(through_json(iterator.get_state()))
            count = min(6, 25 - taken)
            assert_same(list(itertools.islice(iterator, count)), elements(steps[taken:][:count]))


@given(recipes, st.integers(0, 24), st.booleans())
def test_states_move_both_ways(recipe, taken, to_grain):
    steps, _ = grains_trace(recipe)
    if to_grain:
        # Grain's rebatch adds an empty batch if it is restored at the end of its last input.
        assume(not has(recipe, "rebatch"))
        steps, _ = trace(iter(build(headrace, recipe)))
    assume(steps)
    taken %= len(steps)
    iterator = iter(build(grain if to_grain else headrace, recipe))
    iterator.set_state(steps[taken][1])
    rest = elements(steps[taken + 1 :])
    assert_same(list(itertools.islice(iterator, 24 - taken)), rest)


def _spoiled(state):
    """The state with one of its parts made wrong, in each way in turn."""
    if isinstance(state, dict):
        yield {**state, "surplus": 1}
        for key, part in state.items():
            if key not in ("future_states", "inner", "count", "parents"):
                yield from ({**state, key: wrong} for wrong in _spoiled(part))
    elif isinstance(state, list):
        yield [*state, 0]
    elif type(state) is int:
        yield from (-1, 1.5)
    yield "text"


@given(recipes, st.integers(0, 5), st.data())
def test_a_malformed_state_is_refused_and_changes_nothing(recipe, taken, data):
    assume(not has(recipe, "iter_subclass"))
    dataset = build(headrace, recipe)
    iterator = iter(dataset)
    collections.deque(itertools.islice(iterator, taken))
    state = data.draw(st.sampled_from(list(_spoiled(through_json(iterator.get_state())))))
    before = through_json(state)
    with pytest.raises((ValueError, IndexError)):
        iterator.set_state(state)
    assert state == before
    assert_same(
        list(itertools.islice(iterator, 5)), list(itertools.islice(dataset, taken, taken + 5))
    )
