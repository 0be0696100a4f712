"""Folds, balanced classes, and counts at every stage."""

import collections
import datetime
import itertools
import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental, ops
from support import block_size

source = headrace.MapDataset.source
numbers = headrace.MapDataset.range
LABELS = [0] * 20 + [1] * 7 + [2] * 3


def epochs(ds, count):
    elements = list(ds.repeat(count))
    return [elements[i * len(ds) : (i + 1) * len(ds)] for i in range(count)]


@given(st.integers(30, 90), st.integers(2, 5), st.booleans(), st.booleans(), st.integers(0, 99))
def test_each_fold_tests_a_part_and_trains_on_the_rest(length, k, stratified, grouped, seed):
    ds = numbers(length).shuffle(1)
    options = {
        "seed": seed,
        "stratify": (lambda x: x % 3 == 0) if stratified else None,
        "groups": (lambda x: x // 3) if grouped else None,
    }
    folds = ds.folds(k, **options)
    assert sorted(x for _, test in folds for x in test) == list(range(length))
    for (train, test), part in zip(folds, ds.split([1 / k] * k, **options), strict=True):
        assert list(test) == list(part)
        assert sorted([*train, *test]) == list(range(length))
        assert epochs(train, 2) == [list(train)] * 2
        if grouped:
            assert not {x // 3 for x in train} & {x // 3 for x in test}
        if stratified:
            assert abs(sum(x % 3 == 0 for x in test) - len(range(0, length, 3)) / k) <= 1


def test_folds_that_cannot_be_filled_are_refused():
    for k, groups in [(1, None), (7, None), (3, "aaabbb")]:
        with pytest.raises(ValueError, match=r"k must|too few groups"):
            numbers(6).folds(k, seed=0, groups=groups and list(groups))


@pytest.mark.parametrize(("size", "quota"), [("largest", 20), ("smallest", 3), (7, 7), (45, 45)])
def test_balance_spreads_the_quota_evenly_over_each_class(size, quota):
    drawn = epochs(numbers(30).balance(LABELS, seed=0, size=size), 3)
    for epoch in drawn:
        assert collections.Counter(LABELS[x] for x in epoch) == dict.fromkeys(range(3), quota)
        for x, label in enumerate(LABELS):
            assert abs(epoch.count(x) - quota / LABELS.count(label)) < 1
    assert len({tuple(sorted(epoch)) for epoch in drawn}) > 1
    assert drawn != epochs(numbers(30).balance(LABELS, seed=1, size=size), 3)


def test_balance_draws_members_and_places_uniformly():
    ds = numbers(30).balance(LABELS, seed=5, size=2)
    drawn = np.array(epochs(ds, 6000))
    expected = 6000 * 2 / np.bincount(LABELS)[LABELS]
    assert (np.abs(np.bincount(drawn.ravel()) - expected) < 4 * np.sqrt(expected)).all()
    for place in np.array(LABELS)[drawn].T:
        assert np.abs(np.bincount(place) - 2000).max() < 160


def test_balance_keeps_its_labels_after_a_shuffle_and_leaves_out_holes():
    ds = numbers(40).shuffle(3).filter(lambda x: x < 30).balance(LABELS.__getitem__, seed=0)
    for epoch in epochs(ds, 3):
        assert collections.Counter(LABELS[x] for x in epoch) == {0: 20, 1: 20, 2: 20}


def test_balance_is_native_and_resumes_anywhere():
    ds = numbers(30).balance(LABELS, seed=0, size=4).repeat(2)
    expected = [ds[i] for i in range(len(ds))]
    assert list(pickle.loads(pickle.dumps(ds))) == expected
    assert ds.fingerprint() != numbers(30).balance(LABELS, seed=1, size=4).repeat(2).fingerprint()
    for slots, place in itertools.product((0, 1, 3, 64), range(len(ds))):
        with block_size(slots):
            first, second = iter(ds), iter(ds)
        head = list(itertools.islice(first, place))
        second.set_state(json.loads(json.dumps(first.get_state())))
        assert head + list(second) == expected


def test_slices_of_a_fold_and_of_a_draw_cover_them():
    for make in (
        lambda: numbers(30).folds(3, seed=0)[1][0],
        lambda: numbers(30).balance(LABELS, seed=0),
    ):
        parts = [make() for _ in range(3)]
        for index, part in enumerate(parts):
            part.set_slice(slice(index, None, 3), True)
        assert [x for part in parts for x in part] == list(make())


@pytest.mark.parametrize(
    ("ds", "labels", "size"),
    [
        (numbers(3), [0, 1], "largest"),
        (numbers(2), [0, 1], "most"),
        (numbers(2), [0, 1], 0),
        (numbers(2), [0, 1], 2**62),
        (numbers(0), [], "largest"),
        (numbers(2).repeat(), abs, "largest"),
    ],
)
def test_balance_refuses(ds, labels, size):
    with pytest.raises(ValueError, match=r"labels|size|elements|endless"):
        ds.balance(labels, seed=0, size=size)


def test_counts_follow_a_field_from_where_it_appears():
    def parse(i):
        return {"i": i, "group": [None, "a", "b"][i % 3]}

    def biased(row):
        return row["group"] == "a" or row["i"] == 2

    ds = numbers(12).map(parse).filter(biased).seed(0).shuffle().to_iter_dataset().batch(2)
    counts = experimental.RepeatIterDataset(ds).count_by("group")
    everything, kept = {None: 4, "a": 4, "b": 4}, {"a": 4, "b": 1}
    assert [(stage.name, stage.before, stage.after) for stage in counts.stages] == [
        ("source", None, None),
        ("map(parse)", None, everything),
        ("filter(biased)", everything, kept),
        ("shuffle", kept, kept),
        ("batch", kept, kept),
        ("repeat", kept, None),
    ]
    lines = [line.split() for line in str(counts).splitlines()]
    assert lines[6:10] == [
        ["filter(biased)", "(missing)", "4", "0", "0.0%"],
        ["'b'", "4", "1", "25.0%"],
        ["'a'", "4", "4", "100.0%"],
        ["(all)", "12", "5", "41.7%"],
    ]


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([None, 0.5, 1.0, "a", b"a"])))
def test_counts_are_those_of_a_counter(values):
    [stage] = source([{"x": value} for value in values]).count_by("x").stages
    assert stage.after == collections.Counter(values)


def test_counts_of_a_function_through_errors_and_branches():
    risky = numbers(6).map(lambda i: i + 0 // (i - 3)).skip_errors(max_fraction=1)
    counts = headrace.MapDataset.concatenate([risky, numbers(2)]).count_by(lambda i: i % 2)
    assert [stage.after for stage in counts.stages[:3]] == [{0: 3, 1: 3}, *[{0: 3, 1: 2}] * 2]
    assert counts.stages[-1].before == counts.stages[-1].after == {0: 4, 1: 3}


def test_many_values_are_summed_up_and_an_unknown_field_is_refused():
    ds = numbers(100).map(ops.Cast(None, "int32", to="i")).filter(lambda row: row["i"] != 77)
    lines = str(ds.count_by("i")).splitlines()
    assert lines[-22].split()[-4:] == ["77", "1", "0", "0.0%"] and "(80 more)" in lines[-2]
    with pytest.raises(ValueError, match="'j'"):
        ds.count_by("j")


def test_python_stages_are_counted_in_one_pass():
    seen, calls = set(), []

    def parse(i):
        calls.append(i)
        return {"i": i % 10, "odd": i % 2 == 1}

    def is_new(row):
        return row["i"] not in seen and not seen.add(row["i"])

    stream = (
        numbers(30).map(parse).shuffle(0).to_iter_dataset().batch(1).map(ops.Select("i", "odd"))
    )
    ds = stream.map(lambda row: {key: each[0] for key, each in row.items()}).filter(is_new).batch(4)
    after = [stage.after for stage in ds.count_by("odd").stages]
    assert after == [None, *[{0: 15, 1: 15}] * 5, *[{0: 5, 1: 5}] * 2]
    assert sorted(calls) == list(range(30))


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_counts_of_random_stages_are_those_of_iteration(slots):
    rows = numbers(200).seed(1).random_map(lambda i, rng: {"g": int(rng.integers(3))})
    kept = rows.shuffle().filter(lambda row: row["g"] > 0)
    last = kept[:150].to_iter_dataset().random_map(lambda row, rng: {"g": rng.integers(4, size=2)})
    with block_size(slots):
        stages = last.count_by("g").stages
    for place, ds in [(1, rows), (3, kept), (4, kept[:150]), (5, last)]:
        items = np.concatenate([np.ravel(row["g"]) for row in ds])
        assert stages[place].after == collections.Counter(items.tolist())


def test_rows_that_lack_the_field_count_as_missing_and_dates_count_too():
    day = datetime.date(2020, 2, 2)
    rows = source([{"g": "a"}, {}, {"g": day}, {"g": math.nan}, {"g": np.ma.masked}])
    stages = rows.filter(lambda row: "g" in row).count_by("g").stages
    assert [stage.after for stage in stages] == [{"a": 1, day: 1, None: n} for n in (3, 2)]


SCALARS = [None, math.nan, 0, -0.0, 1, 1.0, True, 2**53, 2**53 + 1, "1", b"1", "", "a\0"]


@given(
    st.lists(st.sampled_from(SCALARS) | st.integers(0, 40), min_size=2),
    st.sampled_from([[], [[1, 2]], [datetime.date.min], [2**70]]),
    st.sampled_from([0, 1, 3]),
)
def test_labels_by_name_are_those_of_a_function_and_of_a_list(scalars, others, slots):
    labels = scalars + others
    ds = source([{"i": i, "y": label} for i, label in enumerate(labels)])
    drawn = []
    for each in ("y", lambda row: row["y"], labels):
        with block_size(slots):
            parts = [ds.balance(each, seed=0), *ds.split([0.5, 0.5], seed=0, groups=each)]
        drawn.append([[row["i"] for row in part] for part in parts])
    assert drawn[0] == drawn[1] == drawn[2]


def test_labels_of_a_table_may_be_missing_and_serve_twice(tmp_path):
    labels = [None if i % 5 == 0 else f"site {i % 7}" for i in range(300)]
    lines = [f"{i},{label or ''}\n" for i, label in enumerate(labels)]
    (tmp_path / "t.csv").write_text("i,y\n" + "".join(lines))
    ds = source(headrace.sources.CsvDataSource(tmp_path / "t.csv"))
    by_name, by_list = (ds.folds(3, seed=0, stratify=y, groups=y)[0][1] for y in ("y", labels))
    assert list(by_name) == list(by_list)
    with pytest.raises(KeyError, match="nothing"):
        ds.balance("nothing", seed=0)


def test_a_hole_in_a_source_has_no_class():
    drawn = source([{"y": 0}, None, {"y": 1}]).balance("y", seed=0)
    assert sorted(row["y"] for row in drawn) == [0, 1]


def test_every_missing_label_is_one_class():
    pandas = pytest.importorskip("pandas")
    expected = list(numbers(6).balance([1, None, None, None, None, 1], seed=0))
    for labels in (
        [1, pandas.NA, pandas.NaT, math.nan, np.ma.masked, 1],
        pandas.Series([1, None, None, None, None, 1], dtype="Int64"),
        np.ma.array([1, 2, 3, 4, 5, 1], mask=[0, 1, 1, 1, 1, 0]),
    ):
        assert list(numbers(6).balance(labels, seed=0)) == expected


def test_labels_in_an_array_are_those_in_a_list():
    labels = [7, -1, 7, 3, 3, -1, 7, 0] * 3
    one, other = (list(numbers(24).balance(each, seed=0)) for each in (labels, np.array(labels)))
    assert one == other


def test_a_cache_goes_before_balance():
    balanced = numbers(30).balance(LABELS, seed=0, size=4)
    with pytest.raises(ValueError, match="epoch"):
        balanced.cache()
    assert epochs(numbers(30).cache().balance(LABELS, seed=0, size=4), 3) == epochs(balanced, 3)
    train, _ = numbers(30).folds(3, seed=0)[1]
    assert epochs(train.cache(), 2) == [list(train)] * 2
