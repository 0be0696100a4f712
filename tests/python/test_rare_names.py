"""Element specs, indices of iterators, and Grain's small utilities, against the real Grain."""

import functools
import itertools
import pickle

import grain
import jax
import numpy as np
import pytest

import headrace
from headrace import constants, experimental
from pipelines import STAGES, trace
from support import assert_same


def numbers(lib, count=20):
    return lib.MapDataset.range(count).to_iter_dataset(lib.ReadOptions(0, 0))


def widen(lib):
    class Widen(lib.transforms.Map):
        def map(self, element):
            return {"wide": np.full(3, element, np.float32), "n": element}

        def output_spec(self, spec):
            return {"wide": lib.experimental.ShapeDtypeStruct((3,), np.float32), "n": spec}

    return Widen()


class Tupled:
    def __call__(self, values):
        return tuple(values)

    def output_spec(self, spec, batch_size, drop_remainder):
        return (spec,) * batch_size


@pytest.mark.parametrize(
    "job",
    [
        lambda lib, x, ds: ds.seed(1).shuffle()[2:].slice([0]).repeat().filter(bool),
        lambda lib, x, ds: lib.MapDataset.mix([lib.MapDataset.concatenate([ds, ds]), ds]),
        lambda lib, x, ds: x.WindowShuffleMapDataset(ds.batch(2), window_size=2, seed=0),
        lambda lib, x, ds: x.ZipMapDataset([ds, ds.batch(1, drop_remainder=True)]),
        lambda lib, x, ds: ds.batch(2, batch_fn=functools.partial(Tupled())),
        lambda lib, x, ds: ds.to_iter_dataset().batch(2, batch_fn=Tupled()),
        lambda lib, x, ds: x.RebatchIterDataset(ds.to_iter_dataset().seed(1).batch(3), 5),
        lambda lib, x, ds: x.ZipIterDataset([x.CacheIterDataset(numbers(lib)), ds]),
        lambda lib, x, ds: x.LimitIterDataset(x.RepeatIterDataset(numbers(lib).map(widen(lib))), 2),
        lambda lib, x, ds: x.InterleaveIterDataset([ds], cycle_length=1).filter(bool),
        lambda lib, x, ds: x.WindowShuffleIterDataset(numbers(lib), window_size=2, seed=0),
        lambda lib, x, ds: x.WithOptionsIterDataset(numbers(lib), x.DatasetOptions()),
        lambda lib, x, ds: x.ThreadPrefetchIterDataset(numbers(lib), prefetch_buffer_size=1),
        lambda lib, x, ds: x.multithread_prefetch(lib.IterDataset.mix([numbers(lib)]), 2, 1),
        lambda lib, x, ds: ds.to_iter_dataset().mp_prefetch(lib.MultiprocessingOptions(2)),
        lambda lib, x, ds: lib.MapDataset.source([1]),
        lambda lib, x, ds: ds.map(str),
        lambda lib, x, ds: ds.random_map(max, seed=1),
        lambda lib, x, ds: ds.batch(2, batch_fn=tuple),
        lambda lib, x, ds: x.FirstFitPackIterDataset(
            ds.to_iter_dataset(), length_struct={"wide": 9}, num_packing_bins=1
        ),
    ],
)
def test_element_specs(job):
    def spec(lib):
        dataset = job(lib, lib.experimental, lib.MapDataset.range(9).map(widen(lib)))
        try:
            found = lib.experimental.get_element_spec(dataset)
        except (ValueError, NotImplementedError) as error:
            return type(error)
        return jax.tree.map(lambda leaf: repr((leaf.shape, leaf.dtype)), found)

    assert spec(headrace) == spec(grain)


def test_specs_of_subclasses_and_of_headraces_own_stages():
    spec = experimental.ShapeDtypeStruct((2,), np.int8)
    assert isinstance(spec, experimental.ShapeDtypeStructProtocol)

    class Typed(headrace.MapDataset):
        _element_spec = spec
        __len__, __getitem__ = range(9).__len__, range(9).__getitem__

    dataset = Typed().split([0.5, 0.5], seed=0)[0].skip_errors().with_resources(threads=1)
    assert experimental.get_element_spec(dataset.distribute().skip_errors()) == spec


def _threaded(x, ds):
    return x.ThreadPrefetchIterDataset(ds, prefetch_buffer_size=3)


@pytest.mark.parametrize(
    "job",
    [
        lambda lib, x: lib.MapDataset.range(20).filter(lambda n: n % 3),
        lambda lib, x: numbers(lib).seed(1).map(str).batch(3),
        lambda lib, x: numbers(lib).batch(2).random_map(lambda n, r: r.random(), seed=1),
        lambda lib, x: x.LimitIterDataset(numbers(lib).map_with_index(max), 9),
        lambda lib, x: _threaded(x, x.WithOptionsIterDataset(numbers(lib), x.DatasetOptions())),
        lambda lib, x: x.InterleaveIterDataset([numbers(lib)], cycle_length=2),
        lambda lib, x: x.HFIterDataset(range(20)),
        lambda lib, x: _threaded(x, x.HFIterDataset(range(20)).batch(2)),
        lambda lib, x: x.InterleaveIterDataset(
            lib.MapDataset.source([range(20)]).map(x.HFIterDataset), cycle_length=1
        ),
        lambda lib, x: x.multithread_prefetch(numbers(lib), 1, 2),
    ],
)
def test_next_index(job):
    def walk(lib):
        iterator, seen = iter(job(lib, lib.experimental)), []
        for index in (None, 5, 1):
            if index is not None:
                lib.experimental.set_next_index(iterator, index)
            seen.append(lib.experimental.get_next_index(iterator))
            seen.extend(itertools.islice(iterator, 2))
            seen.append(lib.experimental.get_next_index(iterator))
        return seen

    assert_same(walk(headrace), walk(grain))


def test_next_index_of_a_prefetched_iterator_and_of_one_worker():
    one_worker = numbers(headrace).mp_prefetch(headrace.MultiprocessingOptions(1))
    for iterator in (
        experimental.ThreadPrefetchDatasetIterator(iter(numbers(headrace)), 4),
        iter(one_worker),
        iter(numbers(headrace).distribute(processes=2)),
    ):
        assert (next(iterator), experimental.get_next_index(iterator), next(iterator)) == (0, 1, 1)
        experimental.set_next_index(iterator, 18)
        assert list(iterator) == [18, 19]


@pytest.mark.parametrize(
    "stage",
    [
        lambda ds: ds.filter(bool),
        lambda ds: headrace.IterDataset.mix([ds]),
        lambda ds: experimental.InterleaveIterDataset([ds, ds], cycle_length=1),
        lambda ds: STAGES["iter_subclass"](headrace, ds).map(str),
    ],
)
def test_stages_without_an_index(stage):
    iterator = iter(stage(numbers(headrace)))
    with pytest.raises(NotImplementedError):
        experimental.get_next_index(iterator)
    with pytest.raises(NotImplementedError):
        experimental.set_next_index(iterator, 1)


@pytest.mark.parametrize("length", [3, 40])
@pytest.mark.parametrize("limits", [(1, None, None), (2, 50, 9), (1000, 3, None)])
def test_pick_performance_config(length, limits):
    def picked(lib):
        def part(size):
            ds = lib.MapDataset.range(length).map(lambda n: {"a": [np.ones(size)], "b": b"x" * n})
            return ds.to_iter_dataset()

        config = lib.experimental.pick_performance_config(
            lib.IterDataset.mix([part(2000), part(9000)]).batch(4, batch_fn=list),
            **dict(zip(("ram_budget_mb", "max_workers", "max_buffer_size"), limits, strict=True)),
        )
        return config.multiprocessing_options.num_workers, config.read_options.prefetch_buffer_size

    assert picked(headrace) == picked(grain)


def test_assert_equal_output_after_checkpoint():
    class Forgetful(headrace.DatasetIterator):
        count = 0

        def __next__(self):
            self.count += 1
            return next(self._parent), self.count

        def get_state(self):
            return self._parent.get_state()

        def set_state(self, state):
            self._parent.set_state(state)

    class Numbered(headrace.IterDataset):
        def __iter__(self):
            return Forgetful(iter(self._parent))

    source = numbers(headrace, 7)
    for sound in (
        experimental.WindowShuffleIterDataset(source, window_size=3, seed=0),
        experimental.InterleaveIterDataset([source] * 3, cycle_length=2),
        experimental.RepeatIterDataset(experimental.CacheIterDataset(source), 2),
        experimental.RebatchIterDataset(source.flat_map(range).batch(3), 2),
    ):
        experimental.assert_equal_output_after_checkpoint(sound)
    for faulty in (Numbered(source), numbers(headrace, 0)):
        with pytest.raises(AssertionError):
            experimental.assert_equal_output_after_checkpoint(faulty)


def test_rng_pool():
    def draws(pool):
        for index, op_seed in [(0, 0), (5, 0), (5, 9), (2**63, 1), (0, 0)]:
            rng = pool.acquire_rng(index, op_seed=op_seed)
            yield rng.integers(99, dtype="u4"), rng.random()
            pool.release_rng(rng)

    pool = pickle.loads(pickle.dumps(experimental.RngPool(7)))
    assert list(draws(pool)) == list(draws(grain.experimental.RngPool(7)))


def test_config_and_constants():
    config = type(headrace.config)()
    assert config.py_traceback_filtering == "auto"
    config.update("py_debug_mode", True)
    assert config.py_debug_mode and config.get_or_default("py_debug_mode")
    with pytest.raises(ValueError, match="nonsense"):
        config.update("nonsense", 1)
    with pytest.raises(ValueError, match="update"):
        config.py_debug_mode = False
    for name in filter(str.isupper, dir(grain.constants)):
        assert getattr(constants, name) == getattr(grain.constants, name)


def test_shared_memory_source():
    items = [1, 2.5, None, True, "é" * 9, "", "nul\0", b"\0\0", b"s"]
    source = headrace.sources.SharedMemoryDataSource(items)
    try:
        assert_same(list(source), items)
        assert_same(
            [x for x, _ in trace(iter(headrace.MapDataset.source(source)))[0]][2:], items[3:]
        )
        source[0] = 7
        attached = headrace.sources.SharedMemoryDataSource(name=source.shm.name)
        assert (attached[0], pickle.loads(pickle.dumps(source))[0]) == (7, 7)
        assert (
            repr(attached) == f"SharedMemoryDataSource({[7, *items[1:]]}, name={source.shm.name!r})"
        )
    finally:
        source.close()
        source.unlink()
    with pytest.raises(ValueError):
        headrace.sources.SharedMemoryDataSource()
    with pytest.raises(TypeError, match="Element 1"):
        headrace.sources.SharedMemoryDataSource([1, [2]])
