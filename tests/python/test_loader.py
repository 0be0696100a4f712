"""DataLoader, against Grain's."""

import asyncio
import itertools
import json
import threading
import types

import grain.python
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from headrace import _operations, ops, samplers, sharding, transforms
from headrace.samplers import IndexSampler
from headrace.sharding import NoSharding, ShardOptions
from support import assert_same, block_size, write_array_record


def library(*modules):
    """One namespace for the names of several."""
    return types.SimpleNamespace(**{k: v for m in modules for k, v in vars(m).items()})


OURS = library(transforms, samplers, sharding, _operations)
OURS.DataLoader, OURS.ReadOptions = headrace.DataLoader, headrace.ReadOptions
OURS.Record, OURS.RecordMetadata = headrace.Record, headrace.RecordMetadata
GRAIN = library(grain.experimental, grain.python, grain.transforms)
GRAIN.FlatMap = GRAIN.FlatMapTransform


def transform(interface, method, function, **members):
    return type(method, (interface,), {method: staticmethod(function), **members})()


def number(element):
    return -1 if element is None else int(np.sum(element))


def with_metadata(record_type):
    def operation(records):
        for record in records:
            about = record.metadata
            draw = 0 if about.rng is None else int(about.rng.integers(100))
            key = -1 if about.record_key is None else about.record_key
            yield record_type(about, number(record.data) + about.index * 7 + key * 3 + draw)

    return operation


def add_draw(element, rng):
    return number(element) + (0 if rng is None else int(rng.integers(1000, dtype=np.uint32)))


def to_number(lib):
    return transform(lib.Map, "map", number)


OPERATIONS = {
    "map": lambda lib: [transform(lib.Map, "map", lambda x: number(x) * 3 + 1)],
    "none": lambda lib: [transform(lib.Map, "map", lambda x: x if number(x) % 3 else None)],
    "random": lambda lib: [transform(lib.RandomMap, "random_map", add_draw)],
    "tf_random": lambda lib: [transform(lib.TfRandomMap, "np_random_map", add_draw)],
    "filter": lambda lib: [transform(lib.Filter, "filter", lambda x: number(x) % 4 != 1)],
    "flat_map": lambda lib: [
        transform(lib.FlatMap, "flat_map", lambda x: [x] * (number(x) % 3), max_fan_out=2)
    ],
    "batch": lambda lib: [to_number(lib), lib.Batch(3)],
    "full_batch": lambda lib: [to_number(lib), lib.Batch(2, drop_remainder=True)],
    "batch_fn": lambda lib: [lib.Batch(2, batch_fn=lambda xs: sum(map(number, xs)))],
    "callable": lambda lib: [with_metadata(lib.Record)],
    "old_map": lambda lib: [lib.MapOperation(number)],
    "old_random": lambda lib: [lib.RandomMapOperation(add_draw)],
    "old_filter": lambda lib: [lib.FilterOperation(lambda x: number(x) % 5)],
    "old_batch": lambda lib: [to_number(lib), lib.BatchOperation(2)],
}


class Backwards:
    """A sampler with no length."""

    def __init__(self, lib, count):
        self._metadata, self._count = lib.RecordMetadata, count

    def __getitem__(self, index):
        if index >= self._count:
            raise IndexError(index)
        return self._metadata(index, np.int64(self._count - index), np.random.default_rng(index))

    def __repr__(self):
        return "Backwards()"


@st.composite
def shards(draw):
    count = draw(st.integers(1, 4))
    return draw(st.integers(0, count - 1)), count, draw(st.booleans())


@st.composite
def loaders(draw):
    count, kind = draw(st.integers(4, 14)), draw(st.sampled_from("iiisb"))
    own_shard, shard = draw(shards()), draw(shards() if kind == "b" else st.none() | shards())
    shuffle, epochs = draw(st.booleans()), draw(st.sampled_from([1, 2, None]))
    seed = draw(st.sampled_from([3, 2**32 - 1] if shuffle else [None, 5]))
    if kind == "i" and epochs and count % own_shard[1] and not own_shard[2]:
        # Grain gives unequal blocks equal shares, which is right only here.
        epochs, shard = 1, None
    source = [*range(10, 10 + draw(st.sampled_from([count, 3]))), None]
    names = draw(st.lists(st.sampled_from(sorted(OPERATIONS)), max_size=4))
    if epochs is None:
        names = [name for name in names if "filter" not in name and name != "flat_map"]
    threads = draw(st.sampled_from([0, 2]))

    def make(lib):
        options = lib.ShardOptions(*own_shard)
        sampler = {
            "i": lambda: lib.IndexSampler(count, options, shuffle, epochs, seed),
            "s": lambda: lib.SequentialSampler(count, options, seed),
            "b": lambda: Backwards(lib, count),
        }
        return lib.DataLoader(
            data_source=source,
            sampler=sampler[kind](),
            operations=[each for name in names for each in OPERATIONS[name](lib)],
            shard_options=shard and lib.ShardOptions(*shard),
            read_options=lib.ReadOptions(threads if lib is OURS else 0, 4),
        )

    make.__qualname__ = repr((kind, count, own_shard, shard, shuffle, epochs, seed, names))
    return make


def trace(loader, most=16):
    iterator = iter(loader)
    elements, states = [], [iterator.get_state()]
    for element in itertools.islice(iterator, most):
        elements.append(element)
        states.append(iterator.get_state())
    return elements, states


def resumed(loader, state, most=None):
    iterator = iter(loader)
    iterator.set_state(state)
    return list(itertools.islice(iterator, most))


@settings(max_examples=2 * settings().max_examples)
@given(slots=st.sampled_from([0, 1, 3, 64]), make=loaders(), place=st.integers(0, 16))
def test_elements_and_states_are_grains(slots, make, place):
    expected, expected_states = trace(make(GRAIN))
    with block_size(slots):
        elements, states = trace(make(OURS))
        assert_same(elements, expected)
        assert states == expected_states
        rest = expected[place % len(states) :]
        state = states[place % len(states)]
        assert_same(resumed(make(OURS), state, len(rest)), rest)
    assert_same(resumed(make(GRAIN), state, len(rest)), rest)


def loader(source, *operations, lib=OURS, sampler=None, **options):
    sampler = sampler or lib.IndexSampler(len(source), num_epochs=1, seed=1)
    return lib.DataLoader(data_source=source, sampler=sampler, operations=operations, **options)


def test_workers_give_grains_order_and_states():
    names = ["filter", "random", "callable", "full_batch"]

    def make(lib):
        operations = [each for name in names for each in OPERATIONS[name](lib)]
        sampler = lib.IndexSampler(26, lib.ShardOptions(1, 2), True, 1, 4)
        return loader(list(range(26)), *operations, lib=lib, sampler=sampler, worker_count=2)

    expected, expected_states = trace(make(GRAIN))
    elements, states = trace(make(OURS))
    assert_same(elements, [np.asarray(batch) for batch in expected])
    assert states == expected_states
    iterator = iter(make(OURS))
    for place, state in enumerate(states):
        iterator.set_state(state)
        assert_same(list(iterator), elements[place:])


@pytest.mark.parametrize("workers", [0, 3])
def test_native_operations_run_no_python(tmp_path, workers):
    path = write_array_record(tmp_path / "data", [bytes([i, i]) for i in range(50)])
    source = headrace.sources.ArrayRecordDataSource(path)
    made = headrace.load(
        source,
        num_epochs=1,
        shuffle=True,
        seed=2,
        transformations=[ops.DecodeRaw(None, "uint8")],
        batch_size=4,
        worker_count=workers,
    )
    iterator = iter(made)
    assert sorted(np.concatenate(list(iterator))[:, 0]) == list(range(50))
    assert not headrace._built_in.runs_user_code(made._dataset)
    assert "DecodeRaw" in str(iterator.stats())


def test_operators_mix_with_random_operations():
    source = [bytes([i]) for i in range(9)]
    steps = [ops.DecodeRaw(None, "uint8"), ops.Cast(None, "int32")]

    def make(lib):
        decode, cast = steps if lib is OURS else (transform(lib.Map, "map", op) for op in steps)
        noise = transform(lib.RandomMap, "random_map", lambda x, rng: x + 50 * rng.random())
        return loader(source, decode, noise, cast, noise, cast, lib.Batch(4), lib=lib)

    assert_same(list(make(OURS)), list(make(GRAIN)))


def test_a_generator_that_is_kept_stays_its_records_own():
    keep = transform(OURS.RandomMap, "random_map", lambda x, rng: rng if x % 2 else rng.random())
    draws = [x if type(x) is float else x.random() for x in list(loader(range(20), keep))]
    assert draws == [each.rng.random() for each in IndexSampler(20, num_epochs=1, seed=1)]


@pytest.mark.parametrize(("count", "hosts"), [(8, 3), (2, 3), (11, 4)])
def test_unequal_blocks_are_read_once_an_epoch(count, hosts):
    read = []
    for host in range(hosts):
        sampler = IndexSampler(count, ShardOptions(host, hosts), True, 3, 0)
        plain = list(loader(range(count), sampler=sampler))
        assert list(loader(range(count), OURS.MapOperation(int), sampler=sampler)) == plain
        read += plain
    assert sorted(read) == sorted([*range(count)] * 3)


def test_a_state_from_past_a_short_blocks_end_is_at_the_end():
    def make(lib):
        sampler = lib.IndexSampler(8, lib.ShardOptions(2, 3), num_epochs=2)
        return loader(list(range(8)), lib=lib, sampler=sampler)

    elements, states = trace(make(GRAIN))
    assert (elements, list(make(OURS))) == ([6, 7, 6, 7, 6], [6, 7, 6, 7])
    assert resumed(make(OURS), states[-1]) == []


class Squares:
    def __init__(self, count):
        self._count = count

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        return index * index


def test_a_source_with_the_default_repr_is_known_by_its_class_and_length():
    source, sampler = Squares(6), IndexSampler(4, num_epochs=1)
    state = trace(loader(source, sampler=sampler))[1][2]
    assert resumed(loader(Squares(6), sampler=sampler), state) == [4, 9]
    for other in (Squares(7), type("Cubes", (Squares,), {})(6)):
        with pytest.raises(ValueError, match="DataSource in checkpoint"):
            resumed(loader(other, sampler=sampler), state)

    theirs = loader(source, lib=GRAIN, sampler=GRAIN.IndexSampler(4, num_epochs=1))
    assert resumed(theirs, state) == [4, 9]
    assert resumed(loader(Squares(6), sampler=sampler), trace(theirs)[1][2]) == [4, 9]


def test_a_dataset_as_the_source_takes_grains_state():
    state = trace(loader(grain.MapDataset.range(5), lib=GRAIN))[1][3]
    assert resumed(loader(headrace.MapDataset.range(5)), state) == [3, 4]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"worker_count": 2}, "Worker count"),
        ({"version": 1}, "version"),
        ({"sampler": "Other()"}, "Sampler in checkpoint"),
        ({"data_source": None}, "DataSource in checkpoint"),
        ({"last_seen_indices": {"1": 1}}, "last_seen_indices"),
        ({"last_seen_indices": {"0": 1.0}}, "no integer"),
        ({"last_seen_indices": {"0": 2}}, "another shard"),
        ({"last_seen_indices": {"0": 11}}, "outside"),
        ({"last_seen_indices": {"0": -3}}, "outside"),
        ({"last_worker_index": 4}, "last_worker_index"),
        (b'{"next_index": 1}', "has the keys"),
        (b"\xff{", "must be JSON"),
    ],
)
def test_a_foreign_state_is_refused(change, cause):
    iterator = iter(loader(range(10), shard_options=ShardOptions(1, 2)))
    assert next(iterator) == 1
    if isinstance(change, dict):
        change = json.dumps(iterator.state_dict() | change).encode()
    with pytest.raises(ValueError, match=cause):
        iterator.set_state(change)
    assert next(iterator) == 3


def test_state_dict_is_the_state_as_a_dict():
    iterator, other = iter(loader(range(4))), iter(loader(range(4)))
    next(iterator)
    assert iterator.state_dict() == json.loads(iterator.get_state())
    other.load_state_dict(iterator.state_dict())
    other.start_prefetch()
    assert list(other) == [1, 2, 3]


def test_it_saves_and_loads_for_orbax(tmp_path):
    async def await_creation():
        return tmp_path

    async def move(source, target):
        await (await source.save(types.SimpleNamespace(await_creation=await_creation)))
        await (await target.load(tmp_path))

    iterator, other = iter(loader(range(4))), iter(loader(range(4)))
    next(iterator)
    asyncio.run(move(iterator, other))
    assert list(other) == [1, 2, 3]


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="worker_count"):
        loader([1], worker_count=-1)
    with pytest.raises(ValueError, match="No shard options"):
        loader([1], sampler=Backwards(OURS, 1))
    with pytest.raises(TypeError, match="cannot apply"):
        loader([1], transform(OURS.MapWithIndex, "map_with_index", max))


class Streaming:
    """As MaxText reads Hugging Face's datasets: the calling thread's name picks the stream."""

    def __init__(self):
        self._streams = [itertools.count()]

    def __len__(self):
        return 10**10

    def __getitem__(self, index):
        stream = self._streams[int(threading.current_thread().name.split("_")[1])]
        return np.full(2, next(stream))


@pytest.mark.parametrize("last", [OURS.Batch(2), OURS.PackAndBatchOperation(2, 2)])
def test_a_source_may_ignore_the_index_and_go_by_the_threads_name(last):
    options = headrace.ReadOptions(num_threads=1, prefetch_buffer_size=8)
    sampler = IndexSampler(10**10, NoSharding(), num_epochs=1, seed=0)
    batches = trace(loader(Streaming(), last, sampler=sampler, read_options=options))[0]
    values = [batch[0] if isinstance(batch, tuple) else batch for batch in batches]
    assert np.concatenate(values)[:, 0].tolist() == list(range(32))
