"""The packers' rows and states, against the real Grain."""

import collections
import functools
import itertools

import grain
import jax  # noqa: F401 (what Grain does depends on whether it is there)
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from headrace import ops, records
from headrace._options import MultiprocessingOptions
from pipelines import through_json
from support import assert_same, block_size, write_array_record

block_sizes = st.sampled_from([0, 1, 3, 64])
more_examples = settings(max_examples=2 * settings().max_examples)
packers = st.sampled_from(["FirstFitPackIterDataset", "BestFitPackIterDataset"])

# Each makes the value of example i from its tokens.
VALUES = {
    "int32": lambda i, tokens: tokens.astype(np.int32),
    "pairs": lambda i, tokens: np.stack([tokens, -tokens]).T.astype(np.float32),
    "varying": lambda i, tokens: tokens.astype([np.int16, np.float64, np.uint8][i % 3]),
    "flags": lambda i, tokens: tokens % 2 == 0,
    "complex": lambda i, tokens: tokens * 1j,
    "words": lambda i, tokens: np.array([f"{token:03}" for token in tokens], "U3"),
    "objects": lambda i, tokens: tokens.astype(object),
    "int": lambda i, tokens: i % 3,
    "bool": lambda i, tokens: i % 2 == 0,
    "float16": lambda i, tokens: np.float16(i),
}
SCALARS = ["int", "bool", "float16"]
PARENTS = {
    "plain": lambda ds: ds,
    "filtered": lambda ds: ds.filter(lambda x: np.size(x["z"]) != 2).to_iter_dataset(),
    "stepped": lambda ds: ds.to_iter_dataset().map_with_index(lambda i, x: x),
}


@st.composite
def examples(draw, kinds, longest):
    sizes = st.tuples(*(st.integers(0, longest[key]) for key in kinds))
    return [
        {
            key: VALUES[kind](i, 10 * i + 1 + np.arange(size))
            for (key, kind), size in zip(kinds.items(), row, strict=True)
        }
        for i, row in enumerate(draw(st.lists(sizes, max_size=22)))
    ]


def for_each(keys, values):
    return st.fixed_dictionaries(dict.fromkeys(keys, values))


@st.composite
def bin_cases(draw):
    keys = draw(st.sampled_from(["z", "za", "zma"]))
    kinds = draw(for_each(keys, st.sampled_from(list(VALUES))))
    lengths = draw(for_each(keys, st.integers(1, 9)))
    meta = draw(st.lists(st.sampled_from([*keys, "name"]), unique=True))
    items = draw(examples(kinds, lengths))
    numeric = [key for key in keys if kinds[key] not in ("complex", "words", "objects")]
    numeric += [f"{key}_segment_ids" for key in keys if key not in meta]
    return [{"name": f"n{i}", **item, "unused": None} for i, item in enumerate(items)], {
        "length_struct": lengths,
        "num_packing_bins": draw(st.integers(1, 5)),
        "seed": draw(st.integers(0, 9) | st.sampled_from([2**32 - 2, 2**64 - 1, 3**111])),
        "shuffle_bins": draw(st.booleans()),
        "shuffle_bins_group_by_feature": draw(st.sampled_from([None, None, *numeric])),
        "meta_features": meta,
        "pack_alignment_struct": draw(st.none() | for_each(keys, st.integers(1, 4))),
        "padding_struct": draw(st.none() | for_each(keys, st.sampled_from([None, 7, 1.5]))),
        "max_sequences_per_bin": draw(st.none() | st.integers(1, 3)),
    }


@st.composite
def split_cases(draw):
    keys = draw(st.sampled_from(["z", "za", "zma"]))
    kinds = draw(for_each(keys, st.sampled_from(list(VALUES))))
    lengths = draw(for_each(keys, st.integers(1, 9)))
    meta = draw(st.lists(st.sampled_from(keys), unique=True))
    cut = [key for key in keys if key not in meta]
    # Grain errs if a scalar finds no room, and if one of several features is cut twice.
    lengths |= {key: 25 for key in cut if kinds[key] in SCALARS}
    longest = lengths | ({cut[0]: 20} if len(cut) == 1 else {})
    items = draw(examples(kinds, longest))
    # It also writes BOS for a piece that is empty.
    has_bos = len(cut) == 1 and all(np.size(item[cut[0]]) for item in items) and draw(st.booleans())
    return items, {
        "length_struct": lengths,
        "meta_features": meta,
        "split_full_length_features": draw(st.booleans()),
        **({"bos_features": cut, "bos_token_id": 99} if has_bos else {}),
    }


def packed(lib, name, parent, arguments):
    if "bos_token_id" in arguments:
        handling = lib.experimental.BOSHandling.REPLACE_FIRST_TOKEN_WITH_BOS
        arguments = {**arguments, "bos_handling": handling}
    return getattr(lib.experimental, name)(parent, **arguments)


def both(name, items, arguments, parent="plain"):
    return [
        packed(lib, name, PARENTS[parent](lib.MapDataset.source(items)), arguments)
        for lib in (headrace, grain)
    ]


def trace(iterator):
    """The states before, between and after the rows, and the rows."""
    states, rows = [iterator.get_state()], []
    for row in iterator:
        rows.append(row)
        states.append(iterator.get_state())
    return [*states, iterator.get_state()], rows


def assert_like_grain(ours, theirs, slots=0):
    states, rows = expected = trace(iter(theirs))
    with block_size(slots):
        iterator = iter(ours)
    assert_same(trace(iterator), expected)
    for taken, state in reversed(list(enumerate(states))):
        iterator.set_state(through_json(state))
        assert iterator.get_state() == state
        assert_same(list(itertools.islice(iterator, 3)), rows[taken : taken + 3])


@pytest.mark.filterwarnings("ignore:invalid value")
@more_examples
@given(packers, bin_cases(), st.sampled_from(list(PARENTS)), block_sizes)
def test_first_and_best_fit(name, case, parent, slots):
    assert_like_grain(*both(name, *case, parent), slots)


@more_examples
@given(split_cases(), st.sampled_from(list(PARENTS)), block_sizes)
def test_concat_then_split(case, parent, slots):
    assert_like_grain(*both("ConcatThenSplitIterDataset", *case, parent), slots)


ARGUMENTS = {
    "FirstFitPackIterDataset": {"num_packing_bins": 4},
    "BestFitPackIterDataset": {"num_packing_bins": 4, "seed": 5},
    "ConcatThenSplitIterDataset": {"bos_features": ["tokens"], "bos_token_id": 1},
}


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    sizes = np.random.default_rng(0).integers(1, 33, 90)
    items = [{"id": b"%03d" % i, "tokens": np.arange(size) + 2} for i, size in enumerate(sizes)]
    path = tmp_path_factory.mktemp("packing") / "documents.array_record"
    return write_array_record(path, map(records.encode_example, items))


def parsed(lib, path, *keys):
    features = {"id": ops.Feature(bytes), "tokens": ops.Feature("int32", (None,))}
    source = headrace.sources.ArrayRecordDataSource(path)
    ds = lib.MapDataset.source(source).shuffle(1)
    parse = ops.ParseExample({key: features[key] for key in keys})
    return ds.map(parse if lib is headrace else lambda record: parse(record)).to_iter_dataset()


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_after_native_stages(documents, name, slots):
    lengths = {"length_struct": {"tokens": 32, "id": 9}, "meta_features": ["id"]}
    ours, theirs = (
        packed(lib, name, parsed(lib, documents, "id", "tokens"), ARGUMENTS[name] | lengths)
        for lib in (headrace, grain)
    )
    lowering = headrace._lowering.Lowering(ours)
    assert lowering.stream(ours.batch(2), headrace._lowering.Demand()).is_native
    assert_like_grain(ours, theirs, slots)
    assert_like_grain(ours.batch(3), theirs.batch(3), slots)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_grain_resumes_from_our_states(documents, name):
    arguments = ARGUMENTS[name] | {"length_struct": {"tokens": 64}}
    ours, theirs = (
        packed(lib, name, parsed(lib, documents, "tokens"), arguments) for lib in (headrace, grain)
    )
    states, rows = trace(iter(ours))
    iterator = iter(theirs)
    for taken, state in enumerate(states):
        # Grain itself loses an example if this state has been through JSON.
        is_fragile = state.get("remainder_slices") == {"tokens": (-1, -1)}
        iterator.set_state(state if is_fragile else through_json(state))
        assert_same(list(itertools.islice(iterator, 2)), rows[taken : taken + 2])


@pytest.mark.parametrize("name", ARGUMENTS)
def test_rows_large_enough_to_be_written_in_parallel_and_lent(name):
    rng = np.random.default_rng(1)
    items = [{"tokens": rng.integers(9, size=n)} for n in rng.integers(1, 8000, 300)]
    arguments = ARGUMENTS[name] | {"length_struct": {"tokens": 8192}}
    if "num_packing_bins" in arguments:
        arguments["num_packing_bins"] = 32
    assert_same(*(trace(iter(ds.batch(8))) for ds in both(name, items, arguments)))


def test_lists_of_native_values(documents):
    arguments = {"length_struct": {"tokens": 40}, "num_packing_bins": 3, "meta_features": ["id"]}
    assert_like_grain(
        *(
            packed(
                lib, "FirstFitPackIterDataset", parsed(lib, documents, "id", "tokens"), arguments
            )
            for lib in (headrace, grain)
        )
    )


def test_worker_processes():
    def build(lib):
        ds = lib.MapDataset.source([{"x": np.arange(i % 5 + 1)} for i in range(30)]).map(dict)
        return lib.experimental.FirstFitPackIterDataset(
            ds.to_iter_dataset(), length_struct={"x": 6}, num_packing_bins=2
        )

    lanes = grain.experimental.multithread_prefetch(build(grain), 2, 1)
    workers = build(headrace).mp_prefetch(MultiprocessingOptions(2))
    assert_same(list(workers), list(lanes))


def _example(i):
    return {
        "x": np.full((i % 3 + 1, 2), i),
        "more": {"b": (np.arange(i % 2 + 1), 0.5), "a": i, "unused": 1},
        "x_positions": np.full(2, i),
        "source": i % 3,
    }


@pytest.mark.parametrize("wrap", [dict, collections.UserDict])
@pytest.mark.parametrize(
    "arguments",
    [
        {
            "length_struct": {"x": 5, "more": {"b": (4, 3), "a": 3}},
            "meta_features": ["more", "source"],
            "padding_struct": {"x": 1, "more": {"b": (2, None), "a": 3}},
            "pack_alignment_struct": {"x": 1, "more": {"b": (2, 1), "a": 1}},
        },
        {"length_struct": collections.OrderedDict(x=5, source=3), "meta_features": ["x_positions"]},
        {"length_struct": {"x": 5}, "padding_struct": {"x": np.array([-1, -2])}},
        {"length_struct": {"x": 5, "x_positions": 6}, "meta_features": ["x_positions"]},
        {
            "length_struct": {"x": np.int64(5)},
            "meta_features": ["source"],
            "shuffle_bins_group_by_feature": "source",
        },
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_rare_structures(arguments, wrap):
    items = [wrap(_example(i)) for i in range(14)]
    assert_like_grain(*both("FirstFitPackIterDataset", items, {"num_packing_bins": 3, **arguments}))


def test_a_buffer_that_is_used_again():
    def build(lib):
        buffer = np.zeros(2, np.int32)
        parent = lib.MapDataset.range(9).to_iter_dataset().map(lambda i: buffer.fill(i) or buffer)
        return lib.experimental.FirstFitPackIterDataset(
            parent.map(lambda x: {"x": x}), length_struct={"x": 4}, num_packing_bins=2
        )

    assert_same(list(build(headrace)), list(build(grain)))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_python_is_called_no_sooner_than_by_grain(name):
    def calls_after_each_row(lib):
        calls = []
        parent = lib.MapDataset.range(40).to_iter_dataset()
        parent = parent.map(lambda i: calls.append(i) or {"tokens": np.arange(i % 5 + 1)})
        arguments = ARGUMENTS[name] | {"length_struct": {"tokens": 6}}
        return [len(calls) for _ in packed(lib, name, parent, arguments)]

    assert calls_after_each_row(headrace) == calls_after_each_row(grain)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=4),
    st.sampled_from([0, 7, 2.5]),
    st.sampled_from(list(VALUES)),
)
def test_batch_and_pad(numbers, pad_value, kind):
    values = [{"z": VALUES[kind](i, np.arange(3) + i), "a": (i, "é" * i, [i / 2])} for i in numbers]
    ours, theirs = (
        functools.partial(lib.experimental.batch_and_pad, batch_size=4, pad_value=pad_value)
        for lib in (headrace, grain)
    )
    assert_same(ours(values), theirs(values))


@pytest.mark.parametrize("count", [0, 3])
def test_batch_and_pad_refuses_a_wrong_count(count):
    with pytest.raises(ValueError, match=f"Cannot batch {count} values"):
        headrace.experimental.batch_and_pad([1] * count, batch_size=2)
