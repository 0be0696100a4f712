"""`split` and `batch_sharded`."""

import collections
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import MapDataset, ops
from headrace.sharding import ShardOptions
from support import assert_same, block_size

seeds = st.integers(0, 2**32 - 1)
fractions = st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any)
fractions = fractions.map(lambda weights: [weight / sum(weights) for weight in weights])


class Rotating(MapDataset):
    def __len__(self):
        return len(self._parent)

    def __getitem__(self, index):
        return self._parent[index + index // len(self)]


# Each with whether its parent can be shown later epochs.
STAGES = {
    "shuffle": (lambda ds: ds.shuffle(3), True),
    "window": (
        lambda ds: headrace.experimental.WindowShuffleMapDataset(ds, window_size=4, seed=1),
        True,
    ),
    "slice": (lambda ds: ds.slice(slice(None, None, 2)), True),
    "repeat": (lambda ds: ds.repeat(2), True),
    "map": (lambda ds: ds.map(tuple), True),
    "reindex": (lambda ds: ds.slice(list(range(len(ds)))[::-1]), True),
    "concatenate": (lambda ds: MapDataset.concatenate([ds, ds.shuffle(8)]), True),
    "mix": (lambda ds: MapDataset.mix([ds, ds.shuffle(5), ds.shuffle(6)], [1, 2.5, 0.7]), True),
    "split": (lambda ds: ds.split([0.9, 0.1], seed=2)[0], True),
    "beyond": (lambda ds: ds.slice([0, len(ds) + 1, 2 * len(ds)]), False),
    "endless": (lambda ds: ds.repeat().slice(slice(2 * len(ds)), wrap_around=True), False),
    "subclass": (Rotating, False),
}


@given(st.integers(0, 200), fractions, seeds)
def test_parts_are_disjoint_and_cover(length, shares, seed):
    parts = MapDataset.range(length).split(shares, seed=seed)
    assert sorted(itertools.chain(*parts)) == list(range(length))
    assert all(abs(len(p) - s * length) <= 1 for p, s in zip(parts, shares, strict=True))


@given(
    st.integers(3, 20),
    st.lists(st.sampled_from(list(STAGES)), max_size=3),
    st.sampled_from([0, 1, 3, 64]),
)
def test_members_stay_while_random_draws_change(length, names, slots):
    ds = MapDataset.range(length).random_map(lambda x, rng: (x, rng.random()), seed=1)
    for name in names:
        ds = STAGES[name][0](ds)
    parts = ds.split([0.6, 0.4], seed=4)
    assert sorted(itertools.chain(*parts)) == sorted(ds)
    for part in filter(len, parts):
        with block_size(slots):
            epochs = np.array(list(part.repeat(3))).reshape(3, -1, 2)
        assert (epochs[:, :, 0] == epochs[0, :, 0]).all()
        assert part[2 * len(part)] == tuple(epochs[2, 0])
        if all(STAGES[name][1] for name in names):
            assert (epochs[1:, :, 1] != epochs[:-1, :, 1]).all()


def test_the_seed_alone_decides():
    def first_part(seed, **labels):
        return list(MapDataset.range(12).split([0.5, 0.5], seed=seed, **labels)[0])

    assert first_part(0) == [1, 2, 10, 6, 3, 9]
    assert first_part(0, stratify=lambda x: x // 4) == [1, 2, 10, 6, 9, 7]
    assert first_part(0, groups=lambda x: x // 2) == [2, 10, 6, 3, 11, 7]
    assert len({tuple(first_part(seed)) for seed in range(8)}) == 8


def test_a_huge_split_needs_no_table_and_is_spread_evenly():
    rest, held_out = MapDataset.range(10**15).shuffle(1).split([0.9, 0.1], seed=7)
    assert (len(rest), len(held_out)) == (9 * 10**14, 10**14)
    assert len(pickle.dumps(held_out)) < 2000
    assert held_out[5] == held_out[5 + len(held_out)]
    _, sample = MapDataset.range(2**30).split([1 - 2**-18, 2**-18], seed=7)
    bits = np.array(list(sample))[:, None] >> np.arange(30) & 1
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.04


@given(st.lists(st.integers(0, 6), max_size=120), fractions, seeds)
def test_stratify_keeps_proportions(labels, shares, seed):
    ds = MapDataset.range(len(labels)).shuffle(2)
    parts = ds.split(shares, seed=seed, stratify=[labels[i] for i in ds])
    assert sorted(itertools.chain(*parts)) == list(range(len(labels)))
    for part, share in zip(parts, shares, strict=True):
        assert abs(len(part) - share * len(labels)) < 2
        counts = collections.Counter(labels[i] for i in part.repeat(2)[len(part) :])
        assert all(abs(counts[label] - share * labels.count(label)) < 1 for label in labels)


@given(st.lists(st.integers(0, 25), max_size=120), fractions, seeds)
def test_groups_stay_together(groups, shares, seed):
    parts = MapDataset.range(len(groups)).split(shares, seed=seed, groups=np.array(groups))
    assert sorted(itertools.chain(*parts)) == list(range(len(groups)))
    assert sum(len({groups[i] for i in part}) for part in parts) == len(set(groups))
    largest = max(map(groups.count, groups), default=0)
    for part, share in zip(parts, shares, strict=True):
        assert abs(len(part) - share * len(groups)) <= (2 * largest if share else 0)


def test_groups_and_strata_together():
    ds = MapDataset.range(1000).map(lambda i: {"patient": i // 5, "ill": i // 5 % 10 == 0})
    train, test = map(list, ds.split([0.8, 0.2], seed=1, stratify="ill", groups="patient"))
    assert not {x["patient"] for x in train} & {x["patient"] for x in test}
    assert abs(len(test) - 200) <= 5
    assert abs(sum(x["ill"] for x in test) - 20) <= 5


@pytest.mark.parametrize("argument", ["stratify", "groups"])
def test_every_spelling_of_labels_agrees(argument):
    labels = [i * i % 7 for i in range(40)]
    ds = MapDataset.range(40).map(lambda i: {"i": i, "label": np.array([labels[i]])})
    floats = np.where(labels, labels, np.nan)
    results = [
        [[x["i"] for x in part] for part in ds.split([0.7, 0.3], seed=3, **{argument: selector})]
        for selector in (labels, floats, "label", lambda x: str(x["label"]))
    ]
    assert results[1:] == results[:-1]


def test_labels_after_a_filter():
    ds = MapDataset.range(30).filter(lambda x: x % 3)
    parts = ds.split([0.5, 0.5], seed=0, stratify=lambda x: x % 3)
    assert [sorted(x % 3 for x in part) for part in parts] == [[1] * 5 + [2] * 5] * 2


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"fractions": [0.5, 0.4]}, ValueError, "add up to 1"),
        ({"fractions": [1.5, -0.5]}, ValueError, "between 0 and 1"),
        ({"fractions": []}, ValueError, "add up to 1"),
        ({"seed": -1}, ValueError, "seed"),
        ({"stratify": [1, 2]}, ValueError, "2 labels for 5 elements"),
        ({"groups": 3}, TypeError, "sequence of labels"),
    ],
)
def test_bad_splits(arguments, error, words):
    with pytest.raises(error, match=words):
        MapDataset.range(5).split(**{"fractions": [0.5, 0.5], "seed": 0, **arguments})


def test_an_endless_dataset_cannot_be_split():
    with pytest.raises(ValueError, match="endless"):
        MapDataset.range(5).repeat()[::4].split([0.5, 0.5], seed=0)
    with pytest.raises(ValueError, match="endless"):
        MapDataset.range(5).repeat().split([1], seed=0)


@given(st.integers(0, 40), st.integers(1, 5), st.integers(1, 6), st.sampled_from([0, 1, 3, 64]))
def test_masks_mark_each_record_once_in_every_epoch(length, size, hosts, slots):
    ds = MapDataset.range(length).shuffle(1)
    steps = -(-length // (size * hosts))
    with block_size(slots):
        shares = [
            list(ds.batch_sharded(size, ShardOptions(i, hosts)).repeat(2)) for i in range(hosts)
        ]
    assert {len(share) for share in shares} == {2 * steps}
    pairs = [pair for step in zip(*shares, strict=True) for pair in step]
    assert all(b.shape == mask.shape == (size,) and mask.dtype == bool for b, mask in pairs)
    assert [x for batch, mask in pairs for x in batch[mask]] == list(ds.repeat(2))


def test_sharded_batches_of_python_elements():
    ds = MapDataset.source("abc").map(lambda x: {"x": x}).batch_sharded(2, ShardOptions(1, 2))
    assert_same(list(ds), [({"x": np.array(["c", "a"])}, np.array([True, False]))])


def test_sharded_batches_of_an_endless_dataset():
    batch, mask = MapDataset.range(5).repeat().batch_sharded(2, ShardOptions(1, 2))[1]
    assert (batch.tolist(), mask.tolist()) == ([1, 2], [True, True])


def test_native_stages_stay_native():
    ds = MapDataset.range(9).shuffle(1).map(ops.Cast(None, "int8")).split([1], seed=0)[0]
    outlines = [iter(ds.batch_sharded(2, ShardOptions(0, 2)))._engine.outline]
    for outline in outlines:
        assert not outline.runs_python
        outlines.extend(outline.parents)
    assert headrace._lowering.Lowering(ds).plan(ds).is_native


@pytest.mark.parametrize("sequential", [False, True])
def test_lanes_share_the_parts_out(sequential):
    part = MapDataset.range(40).shuffle(1).split([0.7, 0.3], seed=0)[0]
    for ds in (part, part.batch_sharded(3, ShardOptions(1, 2))):
        lanes = headrace.experimental.multithread_prefetch(ds.to_iter_dataset(), 3, 2, sequential)
        assert sorted(map(repr, lanes)) == sorted(map(repr, ds))


def test_sharded_batches_refuse_a_filter():
    with pytest.raises(ValueError, match="filter"):
        MapDataset.range(5).filter(bool).batch_sharded(2, ShardOptions(0, 2))
