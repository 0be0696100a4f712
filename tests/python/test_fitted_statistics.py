"""Standardize, MinMax, Impute and Bucketize, against scikit-learn and exact arithmetic."""

import dataclasses
import fractions
import math
import statistics
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import impute, preprocessing

import headrace
from headrace import ops
from operator_support import assert_gives_everywhere
from support import assert_same, block_size

source = headrace.MapDataset.source
LIMIT = 2**18


def binner(bins):
    return preprocessing.KBinsDiscretizer(bins, encode="ordinal", subsample=None)


PAIRS = [
    (ops.Standardize(None), preprocessing.StandardScaler()),
    (ops.MinMax(None), preprocessing.MinMaxScaler()),
    (ops.MinMax(None, (-2, 3), clip=True), preprocessing.MinMaxScaler((-2, 3), clip=True)),
    (ops.Impute(None), impute.SimpleImputer()),
    (ops.Impute(None, "median"), impute.SimpleImputer(strategy="median")),
    (ops.Impute(None, "most_frequent"), impute.SimpleImputer(strategy="most_frequent")),
    (ops.Bucketize(None), binner(5)),
    (ops.Bucketize(None, 14), binner(14)),
]
OPERATORS = [operator for operator, _ in PAIRS]


def table(seed, rows, with_nans=True):
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=rows),
        rng.lognormal(0, 3, rows),
        rng.integers(0, 3, rows),
        np.full(rows, 0.1),
        rng.choice([0.3, 0.1 + 0.2], rows),
        1e6 + rng.normal(size=rows),
        rng.choice([0.0, -0.0, 5.0], rows, p=[0.45, 0.45, 0.1]),
    ]
    values = np.stack(columns, 1)
    if with_nans:
        values[1:][rng.random(values[1:].shape) < 0.2] = np.nan
    return values


@pytest.mark.parametrize(("operator", "estimator"), PAIRS, ids=repr)
@pytest.mark.parametrize("rows", [1, 2, 7, 70, 3000])
def test_results_are_scikit_learns(operator, estimator, rows):
    with_nans = not isinstance(operator, ops.Bucketize)
    train = table(rows, rows, with_nans)
    both = np.concatenate([train, table(0, 50, with_nans)])
    with warnings.catch_warnings(action="ignore"):
        expected = estimator.fit(train).transform(both)
    np.testing.assert_allclose(operator.fit(source(train))(both), expected, rtol=1e-8, atol=1e-8)


@given(st.lists(st.integers(-5, 5) | st.floats(-1e3, 1e3), min_size=1), st.integers(2, 30))
def test_boundaries_and_medians_are_exact(values, bins):
    column = np.array(values, np.float64)[:, None]
    with warnings.catch_warnings(action="ignore"):
        edges = binner(bins).fit(column).bin_edges_[0]
    fitted = ops.Bucketize(None, bins).fit(source(values))
    np.testing.assert_allclose(fitted.boundaries, edges[1:-1], rtol=1e-15)
    median = ops.Impute(None, "median").fit(source(values)).value
    assert median == pytest.approx(np.median(column), abs=1e-12)


@pytest.mark.parametrize("axis", [None, ()])
def test_a_huge_offset_costs_no_accuracy(axis):
    values = 1e12 + np.random.default_rng(0).normal(0, 3, 1000)
    fitted = ops.Standardize(None, axis=axis).fit(
        source(values if axis is None else values.reshape(-1, 10))
    )
    exact = list(map(fractions.Fraction, values))
    assert fitted.mean == float(statistics.mean(exact))
    assert fitted.std == pytest.approx(statistics.pstdev(exact), rel=1e-13)


@pytest.mark.parametrize("operator", OPERATORS[:1] + OPERATORS[3:7], ids=repr)
@pytest.mark.parametrize("axis", [0, 1, -1, ()])
def test_an_axis_is_a_table_of_its_places(operator, axis):
    rng = np.random.default_rng(1)
    shapes = rng.integers(1, 5, (20, 3))
    shapes[:, axis] = 3
    arrays = [rng.integers(0, 40, shape) / 4 for shape in shapes]
    arrays[0].flat[0] = np.nan

    def as_table(array):
        return array.reshape(-1) if axis == () else np.moveaxis(array, axis, -1).reshape(-1, 3)

    along = dataclasses.replace(operator, axis=axis).fit(source(arrays))
    plain = operator.fit(source(np.concatenate(list(map(as_table, arrays)))))
    for array, result in zip(arrays, source(arrays).map(along), strict=True):
        np.testing.assert_allclose(as_table(result), plain(as_table(array)), atol=1e-12)


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_threads_and_blocks_change_no_bit(operator):
    values = [None if math.isnan(x) else x for x in table(2, 2500)[:, 1].tolist()]
    values[5:50:5] = range(9)
    ds, expected = source([{"x": value} for value in values]), set()
    operator = dataclasses.replace(operator, field="x")
    for slots in (0, 1, 3, 64):
        for variant in (ds, ds.with_resources(threads=1), ds.to_iter_dataset().map(dict)):
            with block_size(slots):
                expected.add(operator.fit(variant))
    assert len(expected) == 1


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_quantiles_keep_their_bound_beyond_the_limit(order):
    count = 8 * LIMIT
    ds = headrace.MapDataset.range(count)
    ds = ds.shuffle(0) if order == "shuffled" else ds
    fitted = ops.Bucketize(None, 100).fit(ds)
    errors = np.abs(fitted.boundaries - (np.arange(1, 100) * count / 100 - 0.5))
    assert 1 < errors.max() <= count * (1 + math.log2(count / LIMIT)) / 32768
    with block_size(1000):
        assert ops.Bucketize(None, 100).fit(ds.with_resources(threads=1)) == fitted


def test_the_limit_itself_is_exact():
    ds = headrace.MapDataset.range(LIMIT).shuffle(0).repeat(3)
    assert ops.Impute(None, "median").fit(ds).value == (LIMIT - 1) / 2
    once_more = headrace.MapDataset.concatenate([ds, headrace.MapDataset.range(77, 78)])
    assert ops.Impute(None, "most_frequent").fit(once_more).value == 77


def test_the_most_frequent_value_survives_beyond_the_limit():
    values = np.arange(3 * LIMIT)
    values[: LIMIT : LIMIT // 8] = 123_456_789
    fitted = ops.Impute(None, "most_frequent", axis=()).fit(source(values.reshape(-1, 1024)))
    assert fitted.value == 123_456_789


@pytest.mark.parametrize(
    ("values", "strategy", "filled"),
    [
        ([1, None, 2], "mean", np.float64([1, 1.5, 2])),
        ([np.float32(1), None, np.float32("nan")], "median", np.float32([1, 1, 1])),
        ([2**62 + 1, None, 2**62, 2**62 + 1], "most_frequent", 2**62 + np.int64([1, 1, 0, 1])),
        ([np.uint64(2**64 - 1), None], "most_frequent", np.uint64([2**64 - 1] * 2)),
        ([True, None, False, True], "most_frequent", np.bool_([1, 1, 0, 1])),
        (["é", None, "b", "é", "b"], "most_frequent", ["é", "b", "b", "é", "b"]),
        ([b"", None, b"", b"\xff"], "most_frequent", [b"", b"", b"", b"\xff"]),
        ([np.ones(2), None, np.zeros(2)], "mean", [np.ones(2), np.full(2, 0.5), np.zeros(2)]),
        ([np.int8([1, 2]), None], "most_frequent", [np.int8([1, 2])] * 2),
    ],
)
def test_impute_gives_each_row_one_type(values, strategy, filled):
    rows = [{"x": value, "other": 1} for value in values]
    operator = ops.Impute("x", strategy).fit(source(rows))
    assert_gives_everywhere([operator], rows, [{"x": value, "other": 1} for value in filled])


def test_a_none_does_not_take_its_neighbours_type():
    operator = ops.Impute("x", "most_frequent").fit(source([{"x": 3}]))
    expected = [{"x": np.float64(0.5)}, {"x": np.int64(3)}]
    assert_gives_everywhere([operator], [{"x": 0.5}, {"x": None}], expected)


def test_missing_cells_of_a_csv_file(tmp_path):
    (tmp_path / "t.csv").write_text("n,word\n0,a\n,\n4,b\n8,b\n")
    ds = source(headrace.sources.CsvDataSource(tmp_path / "t.csv"))

    def column(operator):
        return [row[operator.field] for row in ds.map(operator.fit(ds))]

    assert_same(column(ops.MinMax("n")), [np.float32(0), None, np.float32(0.5), np.float32(1)])
    assert column(ops.Bucketize("n", 2)) == [0, 2, 1, 1]
    assert column(ops.Impute("n")) == [0, 4, 4, 8]
    assert column(ops.Impute("n", "most_frequent")) == [0, 0, 4, 8]
    assert column(ops.Impute("word", "most_frequent")) == ["a", "b", "b", "b"]


def test_each_field_has_its_own_values():
    rows = [{"a": 1, "b": np.float16([0, 10])}, {"a": 3, "b": np.float16([2, 30])}]
    operator = ops.Standardize(["a", "b"], to=["c", "b"]).fit(source(rows))
    assert_same(operator.mean, {"a": np.float64(2), "b": np.array([1.0, 20])})
    expected = [{"a": 2 + z, "b": np.float16([z, z]), "c": np.float32(z)} for z in (-1, 1)]
    assert_gives_everywhere([operator], rows, expected)
    assert_same(source(rows).batch(2).map(operator)[0]["b"], np.float16([[-1, -1], [1, 1]]))
    with pytest.raises(ValueError, match="read-only"):
        operator.mean["b"][0] = 0


@pytest.mark.parametrize("operator", OPERATORS[:1] + OPERATORS[3:7], ids=repr)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([None, math.nan], "every value is missing"),
        ([None], "every value is missing"),
        ([[1, math.nan]], "every value of component 1 is missing"),
        ([[1, 2], [1, 2, 3]], r"expected the shape \(2,\), not \(3,\)"),
        ([1, -math.inf], "infinite"),
    ],
)
def test_what_cannot_be_fitted_names_its_field(operator, values, message):
    operator = dataclasses.replace(operator, field="x")
    with pytest.raises(ValueError, match=f"field 'x': .*{message}"):
        operator.fit(source([{"x": value} for value in values]))


def test_other_shapes_and_types_are_refused():
    with pytest.raises(ValueError, match=r"expected the shape \(2,\), not \(3,\)"):
        ops.MinMax(None).fit(source([[1, 2]]))([1, 2, 3])
    with pytest.raises(ValueError, match="size of 2 along axis 0, not 1"):
        ops.MinMax(None, axis=0).fit(source([[[1], [2]]]))([[1, 2]])
    with pytest.raises(ValueError, match="has no axis 1"):
        ops.MinMax(None, axis=1).fit(source([[1, 2]]))
    with pytest.raises(TypeError, match="expected numbers"):
        ops.Impute(None).fit(source(["a"]))
    with pytest.raises(TypeError, match="cannot mix"):
        ops.Impute(None, "most_frequent").fit(source(["a", 1]))
    with pytest.raises(ValueError, match="too large"):
        ops.Standardize(None).fit(source([1e200, -1e200]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ops.Standardize("x", axis=(0, 1)),
        lambda: ops.Standardize(["x", "y"], to="z"),
        lambda: ops.MinMax("x", (1, 1)),
        lambda: ops.Impute("x", "mode"),
        lambda: ops.Bucketize("x", 1),
    ],
)
def test_arguments_are_checked_before_any_pass(make):
    with pytest.raises((TypeError, ValueError), match="must"):
        make()


def test_a_json_null_is_missing(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"x": 1}\n{"x": null}\n{"x": 2.5}\n')
    ds = source(headrace.sources.JsonlDataSource(tmp_path / "t.jsonl"))
    assert [row["x"] for row in ds.map(ops.Impute("x").fit(ds))] == [1, 1.75, 2.5]


@pytest.mark.parametrize("slots", [0, 1, 3])
def test_nan_among_strings_is_a_gap(slots):
    rows = source([{"x": x} for x in (np.nan, "b", None, "a", np.nan, "b", np.float32("nan"))])
    with block_size(slots):
        impute = ops.Impute("x", "most_frequent").fit(rows)
        assert "".join(row["x"] for row in rows.map(impute)) == "bbbabbb"
        with pytest.raises(TypeError, match="cannot mix"):
            ops.Impute("x", "most_frequent").fit(source([*rows, {"x": 1.5}]))
    with pytest.raises(TypeError, match="cannot mix"):
        impute({"x": 1.5})
