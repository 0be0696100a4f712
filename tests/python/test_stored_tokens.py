"""Long lists of integers, which `ParseExample` reads many bytes at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import ops, records
from support import assert_same


@given(st.integers(0, 400), st.sets(st.integers(0, 64), min_size=1, max_size=4), st.integers(0, 99))
def test_numbers_of_any_mixture_of_widths_come_back(count, widths, seed):
    rng = np.random.default_rng(seed)
    masks = np.array([2**width - 1 for width in widths], np.uint64)
    values = rng.bit_generator.random_raw(count) & rng.choice(masks, count)
    parse = ops.ParseExample({"x": ops.Feature("int64", (None,))})
    record = records.encode_example({"x": values.view(np.int64)})
    assert_same(parse(record)["x"], values.view(np.int64))


@pytest.mark.parametrize("bits", [7, 14, 15, 21, 22, 28, 29])
def test_ids_of_every_size_of_vocabulary_come_back(bits):
    rng = np.random.default_rng(bits)
    ids = (rng.integers(0, 2**bits, 3000) >> rng.integers(0, bits, 3000)).astype(np.int32)
    parse = ops.ParseExample({"x": ops.Feature("int32", (None,))})
    assert_same(parse(records.encode_example({"x": ids}))["x"], ids)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_one_id_beyond_the_type_is_named(dtype):
    limits, parse = np.iinfo(dtype), ops.ParseExample({"x": ops.Feature(dtype, (None,))})
    ids = [1] * 200 + [limits.min, limits.max]
    assert parse(records.encode_example({"x": ids}))["x"].tolist() == ids
    for beyond in (limits.min - 1, limits.max + 1):
        with pytest.raises(headrace.DataError, match=f"holds {beyond}, which does not fit"):
            parse(records.encode_example({"x": [*ids, beyond, 1]}))
