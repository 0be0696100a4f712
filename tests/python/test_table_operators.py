"""The table operators against NumPy, on Python's own values."""

import math

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import headrace
from headrace import ops
from operator_support import assert_gives_everywhere
from support import assert_same, block_size

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]


def extremes(dtype):
    limits = np.iinfo(dtype)
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 200, dtype, endpoint=True)
    edges = np.array([limits.min, limits.max, 0, 1], dtype)
    return np.concatenate([edges, drawn, drawn >> (limits.bits // 2)])


def under_x(values):
    return [{"x": value} for value in values]


@pytest.mark.parametrize("dtype", FLOATS)
def test_fill_missing_takes_nan_of_either_sign_but_not_infinity(dtype):
    values = np.array([[1, np.nan, -np.inf], [-np.nan, np.inf, -0.0]], dtype)
    expected = np.array([[1, 7, -np.inf], [7, np.inf, -0.0]], dtype)
    filled = ops.FillMissing(None, 7)(values)
    assert filled.dtype == dtype
    assert filled.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("value", "given", "expected"),
    [
        (5, [1, None, -(2**63), None], [np.int64(n) for n in (1, 5, -(2**63), 5)]),
        (0.5, [1, None, 2.5, math.nan], [np.float64(n) for n in (1, 0.5, 2.5, 0.5)]),
        (0, [np.float32(2), None, None], [np.float32(2), np.int64(0), np.int64(0)]),
        (np.float32(0), [None, np.float32(2)], [np.float32(0), np.float32(2)]),
        (True, [False, None], [np.False_, np.True_]),
        ("?", ["", None, "a", b"b"], ["", "?", "a", b"b"]),
        (b"\0", [None, None, b"a"], [b"\0", b"\0", b"a"]),
        (9, [np.arange(2), None, np.arange(3)], [np.arange(2), np.int64(9), np.arange(3)]),
    ],
)
def test_none_becomes_the_value_whatever_its_neighbours(value, given, expected):
    assert_gives_everywhere([ops.FillMissing("x", value)], under_x(given), under_x(expected))


@pytest.mark.parametrize(
    ("operators", "given", "expected"),
    [
        ([ops.HexToInt("x")], "ff", np.int64(255)),
        ([ops.Modulus("x", 4)], -1, np.int64(3)),
        ([ops.Clip("x", max=2)], 3, np.int64(2)),
        ([ops.Log1p("x")], 0, np.float32(0)),
        ([ops.Cast("x", "int8")], 3, np.int8(3)),
        ([ops.Scale("x", 2)], 3, np.float32(6)),
        ([ops.Cast("x", "float32"), ops.Scale("x", 2)], 3.0, np.float32(6)),
    ],
)
def test_missing_stays_missing(operators, given, expected):
    assert_gives_everywhere(
        operators, under_x([None, given, None, None]), under_x([None, expected, None, None])
    )


def test_a_cast_gives_none_a_type():
    rows = headrace.MapDataset.source(under_x([None, 1, 2.5, None]))
    rows = rows.map(ops.Cast("x", "float16")).map(ops.FillMissing("x", 3))
    for slots in (1, 3):
        with block_size(slots):
            assert_same(list(rows), under_x(np.array([3, 1, 2.5, 3], "float16")))


@hypothesis.given(
    st.text("0189afAF", min_size=8, max_size=8)
    | st.text("09afAF/:@G`g\x10\x19 -+_x°", min_size=7, max_size=8)
    | st.text("0123456789abcdefX", max_size=18)
)
def test_hex_is_read_as_python_reads_it_or_refused(text):
    digits = text[2:] if text[:2] in ("0x", "0X") else text
    parse = ops.HexToInt(None, dtype="uint64")
    if digits and set(digits) <= set("0123456789abcdefABCDEF") and int(digits, 16) < 2**64:
        assert parse(text) == parse(text.encode()) == int(text, 16)
    else:
        with pytest.raises(ValueError, match="hexadecimal"):
            parse(text)


def test_every_byte_is_a_digit_or_not_in_each_of_eight_places():
    parse = ops.HexToInt(None)
    for place, byte in np.ndindex(8, 256):
        text = b"f" * place + bytes([byte]) + b"9" * (7 - place)
        if byte in b"0123456789abcdefABCDEF":
            assert parse(text) == int(text, 16)
        else:
            with pytest.raises(ValueError, match="not a hexadecimal"):
                parse(text)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_hex_must_fit_its_type(dtype):
    parse, greatest = ops.HexToInt(None, dtype=dtype), np.iinfo(dtype).max
    assert_same(parse([[f"{greatest:08x}", "0x0"]]), np.array([[greatest, 0]], dtype))
    with pytest.raises(ValueError, match=f"does not fit in {dtype}"):
        parse(f"{greatest + 1:08x}")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_modulus_and_clip_of_integers(dtype):
    values = extremes(dtype)
    for m in (1, 2, 7, 127, 1_000_003, 2**32 - 1, 2**32, 2**63 - 1):
        if m <= np.iinfo(dtype).max:
            assert_same(ops.Modulus(None, m)(values), values % m)
    assert_same(ops.Clip(None, 3, 100)(values), values.clip(3, 100))
    assert_same(ops.Clip(None, -(2**63), 5)(values), np.minimum(values, 5))
    assert_same(ops.Clip(None, min=0.5)(values), np.maximum(values.astype(float), 0.5))


@pytest.mark.parametrize("dtype", FLOATS)
def test_clip_of_floats_keeps_nan(dtype):
    clipped = ops.Clip(None, -1, 2.5)(np.array([np.nan, -np.inf, np.inf, 0.25], dtype))
    assert clipped.dtype == dtype
    np.testing.assert_array_equal(clipped.astype(float), [np.nan, -1, 2.5, 0.25])


@pytest.mark.parametrize("m", [1, 3, 1_000_000, 2**31 + 1, 2**32 - 1, 2**32])
def test_modulus_of_numbers_within_32_bits_and_one_beyond(m):
    short = np.random.default_rng(0).integers(0, 2**32, 201)
    short[:4] = 0, m - 1, m % 2**32, 2**32 - 1
    for place, other in [(0, 0), (0, -1), (9, 2**32), (9, -1), (200, 2**32)]:
        numbers = short.copy()
        numbers[place] = other
        assert_same(ops.Modulus(None, m)(numbers), numbers % m)


def test_log1p_is_within_a_unit_in_the_last_place():
    rng = np.random.default_rng(0)
    wide = np.exp(rng.uniform(-745, 709, 20_001))
    values = np.concatenate([wide, -wide[wide < 1], rng.uniform(-1, 3, 50_000)])
    exact = np.log1p(values.astype(np.longdouble))
    error = np.abs(ops.Log1p(None)(values) - exact)
    assert (error <= np.spacing(np.abs(exact.astype(float)))).all()
    counts = np.arange(100_000)
    assert_same(ops.Log1p(None)(counts), np.log1p(counts).astype("float32"))


@pytest.mark.parametrize("dtype", FLOATS)
def test_log1p_at_the_edges(dtype):
    result = ops.Log1p(None)(np.array([-0.0, 0, -1, -2, -np.inf, np.inf, np.nan], dtype))
    assert result.dtype == dtype
    expected = [0, 0, -np.inf, np.nan, np.nan, np.inf, np.nan]
    np.testing.assert_array_equal(result.astype(float), expected)
    assert np.signbit(result.astype(float))[:2].tolist() == [True, False]


def test_log1p_gives_a_lone_value_the_bytes_of_one_in_a_vector():
    values, log1p = np.random.default_rng(1).uniform(-1, 50, 300), ops.Log1p(None)
    assert np.array([log1p(value) for value in values]).tobytes() == log1p(values).tobytes()


def test_stack_replaces_its_fields():
    rows = [
        {"a": 1, "k": "kept", "b": 2},
        {"a": 1.5, "k": None, "b": np.int8(2)},
        {"a": np.ones((2, 3), "uint8"), "k": 0, "b": np.zeros((2, 3), "int8")},
        {"a": [1, 2, 3], "k": 0, "b": [4, 5, 6]},
        {"a": [7], "k": 0, "b": [8]},
    ]
    for dtype in (None, "float64"):
        expected = [
            {"k": row["k"], "a": np.stack([row["b"], row["a"]], axis=-1, dtype=dtype)}
            for row in rows
        ]
        assert_gives_everywhere([ops.Stack(["b", "a"], to="a", dtype=dtype)], rows, expected)
    assert ops.Stack(["a", "b"], to="s")({"a": "x", "b": "yz"})["s"].tolist() == ["x", "yz"]


def test_results_under_other_keys_share_no_memory():
    given = {"x": np.arange(2000)}
    result = ops.FillMissing("x", 0, to="y")(ops.Cast("x", "int32")(given))
    assert not np.shares_memory(result["x"], result["y"])


@pytest.mark.parametrize(
    ("operator", "element", "error", "message"),
    [
        (ops.FillMissing("x", 0), {"x": "a"}, TypeError, "field 'x': cannot fill str"),
        (ops.FillMissing("x", 300), {"x": np.uint8(1)}, ValueError, "does not fit in uint8"),
        (ops.FillMissing("x", b"\xff"), {"x": "a"}, ValueError, "not UTF-8"),
        (ops.FillMissing("x", 0), {"y": 1}, KeyError, "no field 'x'"),
        (ops.HexToInt("x"), {"x": 10}, TypeError, "dtypes"),
        (ops.Modulus("x", 3), {"x": 1.0}, TypeError, "expected integers"),
        (ops.Modulus("x", 200), {"x": np.int8(1)}, ValueError, "do not fit in int8"),
        (ops.Clip("x", min=300), {"x": np.uint8(1)}, ValueError, "does not fit in uint8"),
        (ops.Log1p("x"), {"x": "1"}, TypeError, "expected numbers"),
        (ops.Stack(["x", "y"], to="z"), {"x": 1, "y": None}, TypeError, "'y'.*FillMissing"),
        (ops.Stack(["x", "y"], to="z"), {"x": 1, "y": [1]}, ValueError, "cannot stack"),
        (ops.Stack(["x", "y"], to="z"), {"x": 1, "y": "a"}, TypeError, "cannot stack"),
        (ops.OneHot("x", 2), {"x": None}, TypeError, "'x'.*FillMissing or Impute"),
    ],
)
def test_bad_values(operator, element, error, message):
    with pytest.raises(error, match=message):
        operator(element)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: ops.FillMissing("x", None), TypeError),
        (lambda: ops.FillMissing("x", 2**64), ValueError),
        (lambda: ops.HexToInt("x", dtype="float32"), TypeError),
        (lambda: ops.Modulus("x", 0), ValueError),
        (lambda: ops.Modulus("x", 1e6), TypeError),
        (lambda: ops.Clip("x"), ValueError),
        (lambda: ops.Clip("x", 2, 1), ValueError),
        (lambda: ops.Clip("x", math.nan), ValueError),
        (lambda: ops.Stack(None, to="x"), ValueError),
        (lambda: ops.Stack(["x"], to=["y"]), TypeError),
        (lambda: ops.Stack(["x"], to="y", dtype=str), TypeError),
        (lambda: ops.Feature("int64", default=0, optional=True), ValueError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make()
