"""Mixtures: changing their weights, tiny weights, their end, and their shares in `stats()`."""

import grain
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental
from mixture_support import (
    APART,
    HOLDERS,
    NAMES,
    as_document,
    by_source,
    mixture,
    source,
    take,
    tokens_of,
)
from pipelines import through_json
from support import assert_same, block_size


def resumed(dataset, iterator):
    other = iter(dataset)
    other.set_state(through_json(iterator.get_state()))
    return other


named_weights = st.dictionaries(st.sampled_from(NAMES), st.floats(0.1, 3), min_size=1)


@given(named_weights, named_weights, st.integers(0, 20), st.sampled_from([0, 1, 3, 64]))
def test_sources_keep_their_places_when_weights_change_and_others_come_and_go(old, new, at, slots):
    with block_size(slots):
        iterator = iter(mixture(old).batch(3))
        before = take(iterator, at)
        after = take(resumed(mixture(new).batch(3), iterator), 100)
    for numbers in by_source(np.concatenate(before + after)).values():
        assert numbers == list(range(1, len(numbers) + 1))
    drawn = by_source(np.concatenate(after))
    assert drawn.keys() == new.keys()
    for name, weight in new.items():
        assert len(drawn[name]) == pytest.approx(300 * weight / sum(new.values()), abs=5)


def test_a_checkpoint_restores_with_a_source_added(tmp_path):
    handler = headrace.checkpoint.CheckpointHandler()
    iterator, other = iter(mixture({"a": 1})), iter(mixture({"a": 1, "b": 1}))
    take(iterator, 5)
    handler.save(tmp_path, iterator)
    with pytest.warns(UserWarning, match="lengths changed"):
        handler.restore(tmp_path, other)
    assert by_source(take(other, 4)) == {"a": [6, 7], "b": [1, 2]}


OLD, NEW = {"a": 3, "b": 1, "c": 1}, {"a": 1, "b": 2, "d": 1}


@pytest.mark.parametrize("holder", ["first fit", "best fit", "concat", "window"])
def test_new_weights_before_a_packer_disturb_only_what_it_held(holder):
    old, new = (HOLDERS[holder](mixture(each).map(as_document)) for each in (OLD, NEW))
    iterator, rows = iter(old), []
    for _ in range(30):
        rows += take(iterator, 1)
        tokens = tokens_of(rows + take(resumed(new, iterator), 30))
        disturbed = 0
        for name, numbers in by_source(tokens).items():
            for number in source(name, max(numbers) - 8 if max(numbers) > 8 else 0):
                disturbed += tokens[number] != len(as_document(number)["x"])
        assert disturbed <= 10
        assert len(by_source(tokens)["d"]) > 2


def test_an_example_that_takes_the_place_of_a_cut_one_stays_whole(caplog):
    def rows(weights):
        lengths = {"a": 6, "b": 3}
        documents = mixture(weights).map(lambda n: {"x": np.full(lengths[NAMES[n // APART]], n)})
        return experimental.ConcatThenSplitIterDataset(documents, length_struct={"x": 4})

    iterator = iter(rows({"a": 1}))
    take(iterator, 5)  # The last of these rows begins within the third example.
    (row,) = take(resumed(rows({"a": 1e-3, "b": 1}), iterator), 1)
    assert by_source(row["x"]) == {"b": [1, 1, 1, 2]}
    assert "are repeated" in caplog.text


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_planned_change_disturbs_nothing(holder):
    old = HOLDERS[holder](mixture(OLD).map(as_document))
    new = HOLDERS[holder](mixture(OLD, {70: NEW}, NAMES).map(as_document))
    expected = take(iter(new), 100)
    iterator = iter(old)
    for taken in range(12):
        assert_same(take(resumed(new, iterator), 100 - taken), expected[taken:])
        next(iterator)
    assert by_source(tokens_of(expected)).keys() == set(NAMES)


@given(named_weights, named_weights, st.integers(1, 30))
def test_a_planned_change_is_one_at_a_checkpoint_and_a_resting_source_keeps_its_place(old, new, at):
    iterator = iter(mixture(old))
    expected = take(iterator, at) + take(resumed(mixture(new), iterator), 20)
    found = take(iter(mixture(old, {at + 20: old, at: new}, NAMES)), at + 60)
    assert found[: at + 20] == expected
    for numbers in by_source(found).values():
        assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize(
    ("weights", "changes", "message"),
    [
        ({"a": 1}, None, "do not name"),
        ({"a": 1, "b": 0}, None, "positive"),
        ({"a": 1}, {0: {"b": 1}}, "position in `changes`"),
        ({"a": 1}, {5: {"z": 1}}, "do not name"),
        ({"a": 1}, {5: {}}, "positive"),
        ({"a": 1}, {5: [1, -1]}, "positive"),
        ({"a": 1}, {5: [1, 0, 1]}, "3 weights"),
    ],
)
def test_bad_weights_are_refused(weights, changes, message):
    with pytest.raises(ValueError, match=message):
        mixture(weights, changes, "ab")


@pytest.mark.parametrize("tiny", [1e-6, 1e-12])
@pytest.mark.parametrize("place", range(3))
def test_a_tiny_weight_gets_its_share(tiny, place):
    weights = [0.7, 0.3 - tiny]
    weights.insert(place, tiny)
    count = round(200 / tiny)
    iterator = iter(mixture(dict(zip("abc", weights, strict=True))))
    iterator.skip(count)
    places = [state["next_index"] for state in iterator.get_state()["parents"].values()]
    assert places == pytest.approx([count * weight for weight in weights], rel=0.011)


@pytest.mark.parametrize("place", range(3))
def test_both_kinds_really_draw_from_a_tiny_source_where_grain_does(place):
    weights = [0.7, 0.3]
    weights.insert(place, 1e-6)
    ours, theirs = (
        lib.MapDataset.mix([source(name, lib=lib) for name in "abc"], weights)
        for lib in (headrace, grain)
    )
    count = 2_100_000
    drawn = next(iter(ours.batch(count)))
    (turns,) = np.nonzero(drawn // APART == place)
    assert 2 <= len(turns) <= 3
    assert [theirs[turn] for turn in turns.tolist()] == drawn[turns].tolist()
    streams = mixture(dict(zip("abc", weights, strict=True)))
    assert_same(next(iter(streams.batch(count))), drawn)


def test_a_mixture_ends_when_a_source_has_run_out_and_can_go_on_without_it():
    sources = {"a": source("a", 3).to_iter_dataset(), "b": source("b").to_iter_dataset()}
    iterator = iter(headrace.IterDataset.mix(sources))
    assert by_source(take(iterator, 6)) == {"a": [1, 2, 3], "b": [1, 2, 3]}
    assert by_source(take(resumed(mixture({"b": 1}), iterator), 2)) == {"b": [4, 5]}
    assert list(iterator) == list(resumed(mixture({"b": 1}), iterator)) == []
    assert len(headrace.MapDataset.mix([source("a", 3), source("b")])) == 6


def stage_of(iterator, name="mix"):
    (stage,) = (stage for stage in iterator.stats().stages if stage.name == name)
    return stage


@pytest.mark.parametrize("where", ["here", "distribute", "mp_prefetch"])
@pytest.mark.parametrize("is_named", [False, True])
def test_stats_show_each_sources_share(is_named, where):
    parts = [source("a", 300).map(lambda number: 2 * number), source("b", 100)]
    if is_named:
        streams = {"web": parts[0].to_iter_dataset(), "code": parts[1].to_iter_dataset()}
        dataset = headrace.IterDataset.mix(streams, {"web": 3, "code": 1})
    else:
        dataset = headrace.MapDataset.mix(parts, [3, 1])
    if where == "distribute":
        dataset = dataset.distribute(processes=2)
    elif where == "mp_prefetch":
        dataset = dataset.mp_prefetch(headrace.MultiprocessingOptions(2))
    iterator = iter(dataset)
    assert len(list(iterator)) == 400
    large, small = ("web", "code") if is_named else ("0", "1")
    assert stage_of(iterator).counts == {"drawn": {large: 300, small: 100}}
    assert stage_of(iterator).shares == {large: 0.75, small: 0.25}
    assert f"mix [{small}]: 100 drawn (25%)" in str(iterator.stats())


def test_stats_show_the_shares_of_a_mixture_that_is_split():
    (whole,) = headrace.MapDataset.mix([source("a", 30), source("b", 10)], [3, 1]).split(
        [1], seed=0
    )
    iterator = iter(whole)
    assert len(list(iterator)) == stage_of(iterator).elements == 40
    assert stage_of(iterator).shares == {"0": 0.75, "1": 0.25}


def test_a_share_counts_what_a_filter_leaves_and_lists_a_source_that_gave_nothing():
    nothing = source("b", 10).filter(lambda number: False)
    iterator = iter(headrace.MapDataset.mix([source("a", 10), nothing]))
    assert stage_of(iterator).shares == {"0": 0, "1": 0}
    assert len(list(iterator)) == 10
    assert stage_of(iterator).shares == {"0": 1, "1": 0}


def test_stats_show_what_pad_or_trim_adds_and_cuts():
    documents = [{"x": np.ones(n), "y": np.ones((2 * n, 3))} for n in (1, 4, 7)]
    dataset = headrace.MapDataset.source([*documents, {"x": np.ones(9), "y": np.float64(1)}])
    iterator = iter(
        dataset.map(headrace.ops.PadOrTrim(["x", "y"], 4, axis=0)).skip_errors(max_fraction=1)
    )
    assert len(list(iterator)) == 3
    assert stage_of(iterator, "PadOrTrim(x, y)").counts == {
        "tokens": {"x": 9, "y": 10},
        "padding": {"x": 3, "y": 2},
        "truncated": {"x": 3, "y": 14},
    }


def test_a_packers_padding_is_summed_over_worker_processes():
    documents = source("a", 40).map(lambda number: {"x": [number] * 3}).to_iter_dataset()
    rows = HOLDERS["first fit"](documents).mp_prefetch(headrace.MultiprocessingOptions(2))
    iterator = iter(rows)
    assert len(list(iterator)) == 20
    stage = stage_of(iterator, "first_fit")
    assert (stage.counts["tokens"], stage.padding) == ({"x": 120}, {"x": 0.25})
