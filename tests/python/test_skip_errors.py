"""`skip_errors`, on both kinds of dataset."""

import errno
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental, ops
from pipelines import trace
from support import block_size

kinds = pytest.mark.parametrize("kind", ["map", "iter"])


def faulty(kind, length, bad, error=KeyError, threads=0):
    def check(n):
        if n in bad:
            raise error(n) if isinstance(error, type) else error
        return n

    dataset = headrace.MapDataset.range(length).map(check)
    return dataset.to_iter_dataset(headrace.ReadOptions(threads)) if kind == "iter" else dataset


@kinds
@given(st.sets(st.integers(0, 24), max_size=10), st.sampled_from([0, 1, 3, 64]))
def test_it_is_a_filter_with_the_same_states(kind, bad, slots):
    expected = trace(iter(headrace.MapDataset.range(25).filter(lambda n: n not in bad)))
    with block_size(slots):
        iterator = iter(faulty(kind, 25, bad, threads=2).skip_errors())
    assert trace(iterator) == expected
    for taken, (_, state) in enumerate(expected[0], 1):
        iterator.set_state(state)
        assert trace(iterator)[0] == expected[0][taken:]


@kinds
@pytest.mark.parametrize("slots", [0, 1, 64])
def test_the_limit_holds_for_each_window_of_1000(kind, slots):
    with block_size(slots):
        iterator = iter(
            faulty(kind, 2500, {5, 999, 1000, 1001, 1500}).skip_errors(max_fraction=0.002)
        )
    taken = []
    with pytest.raises(KeyError, match="1500") as caught:
        taken.extend(iterator)
    assert "max_fraction" in "".join(caught.value.__notes__)
    assert (len(taken), next(iterator)) == (1496, 1501)


@kinds
def test_drops_are_logged_and_counted(kind, caplog):
    iterator = iter(faulty(kind, 9, {3, 8}).skip_errors())
    with caplog.at_level(logging.WARNING, "headrace"):
        assert len(list(iterator)) == 7
    assert "KeyError(3)" in caplog.text and "KeyError(8)" in caplog.text
    assert [stage.skips for stage in iterator.stats().stages if stage.name == "skip_errors"] == [2]


@kinds
@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.EIO, "disk"), ConnectionResetError(), TimeoutError()]
)
def test_faults_of_the_machine_are_never_dropped(kind, error):
    with pytest.raises(type(error)):
        list(faulty(kind, 9, {3}, error).skip_errors(max_fraction=1))


@kinds
def test_only_errors_upstream_are_dropped(kind):
    with pytest.raises(ZeroDivisionError):
        list(faulty(kind, 9, {3}).skip_errors().map(lambda n: 1 / (n - 5)))


def test_indexing_gives_none_and_batching_is_refused():
    dataset = faulty("map", 9, {3}).skip_errors()
    assert (len(dataset), dataset[2], dataset[3]) == (9, 2, None)
    assert sorted(dataset.shuffle(1).repeat(2)) == sorted([0, 1, 2, 4, 5, 6, 7, 8] * 2)
    with pytest.raises(ValueError, match="drop"):
        dataset.batch(2)


@kinds
def test_a_dropped_element_is_a_hole_to_later_stages(kind):
    def job(dataset):
        return list(dataset.random_map(lambda n, rng: (n, rng.random()), seed=1))

    filtered = faulty(kind, 9, ()).filter(lambda n: n != 3)
    assert job(faulty(kind, 9, {3}).skip_errors()) == job(filtered)


def test_a_dropped_element_takes_its_tuple_along():
    dataset = faulty("map", 3, {1}).skip_errors()
    zipped = experimental.ZipMapDataset([dataset, headrace.MapDataset.range(3)])
    assert list(zipped) == [(0, 0), (2, 2)]


@kinds
def test_it_adds_no_depth_to_seeds(kind):
    plain = faulty(kind, 5, ()).seed(1)
    ours, expected = (
        ds.random_map(lambda _, rng: rng.random()) for ds in (plain.skip_errors(), plain)
    )
    assert list(ours) == list(expected)


def test_failures_of_native_operators():
    dataset = headrace.MapDataset.source([b"ab", b"c", b"de"]).map(ops.DecodeRaw(None, "int16"))
    for skipping in (
        dataset.skip_errors().to_iter_dataset(),
        dataset.to_iter_dataset().skip_errors(),
    ):
        assert [batch.tobytes() for batch in skipping.batch(2)] == [b"abde"]


@pytest.mark.parametrize(
    "between",
    [
        lambda ds: ds,
        experimental.CacheIterDataset,
        lambda ds: experimental.InterleaveIterDataset(
            headrace.MapDataset.source([ds]), cycle_length=1
        ),
        lambda ds: experimental.WindowShuffleIterDataset(ds, window_size=3, seed=0),
        lambda ds: experimental.ThreadPrefetchIterDataset(ds, prefetch_buffer_size=2),
        lambda ds: ds.flat_map(lambda n: [n]),
    ],
)
def test_a_mixture_goes_on_after_a_dropped_error(between):
    mixture = headrace.IterDataset.mix([faulty("iter", 4, {1}), faulty("iter", 4, ())])
    # As with a filter in the first component, which then ends the mixture sooner.
    assert sorted(between(mixture).skip_errors()) == [0, 0, 1, 2, 2, 3]


@kinds
@pytest.mark.parametrize("fraction", [-0.1, 1.5, float("nan")])
def test_a_bad_fraction(kind, fraction):
    with pytest.raises(ValueError, match="max_fraction"):
        faulty(kind, 1, ()).skip_errors(max_fraction=fraction)
