"""The fitting pass, and saved operators."""

import hashlib
import itertools
import json
import os
import pathlib
import pickle
import pty
import signal
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental, ops, records
from headrace.ops import _fitted_file
from support import assert_same, script_command, write_array_record

source = headrace.MapDataset.source
NUMBERS = headrace.MapDataset.range(10)
ROWS = [{"x": np.array([i, i * i]), "word": "ab"[i % 3 > 0], "n": i} for i in range(6)]
KINDS = [
    ops.Standardize(["x", "n"], to=["y", "z"]),
    ops.MinMax("x", (-1, 1), clip=True, axis=()),
    ops.Impute(["word", "n"], "most_frequent"),
    ops.Bucketize("x", 3, axis=-1),
]
FIXTURE = pathlib.Path(__file__).parent / "data" / "bucketize-v1.fitted"


def test_a_pass_takes_what_iteration_gives():
    odd = NUMBERS.filter(lambda x: x % 2)
    for ds in (odd, odd.to_iter_dataset(), odd.distribute(processes=1), odd.repeat(2)):
        assert ops.Standardize(None).fit(ds).mean == 5
    limited = experimental.LimitIterDataset(NUMBERS.repeat().to_iter_dataset(), 4)
    assert ops.MinMax(None).fit(limited).max == 3


@pytest.mark.parametrize(
    "ds",
    [
        NUMBERS.repeat(),
        NUMBERS.repeat()[::2].batch(8),
        NUMBERS.repeat().to_iter_dataset().map(abs),
        experimental.RepeatIterDataset(NUMBERS.to_iter_dataset()),
        experimental.InterleaveIterDataset([NUMBERS, NUMBERS.repeat()], cycle_length=2),
    ],
)
def test_an_endless_dataset_is_refused(ds):
    with pytest.raises(ValueError, match="endless"):
        ops.MinMax(None).fit(ds)


def test_other_inputs_are_refused():
    with pytest.raises(TypeError, match=r"MapDataset\.source"):
        ops.MinMax(None).fit([1, 2])
    with pytest.raises(ValueError, match="without elements"):
        ops.MinMax(None).fit(NUMBERS.filter(lambda x: False))
    with pytest.raises(KeyError, match="nothing"):
        ops.MinMax("nothing").fit(source(ROWS))


def test_masked_floats_are_missing():
    table = np.ma.masked_equal(np.array([[1, -999], [3, 10], [-999, 20]], np.float32), -999)
    rows = source(table)
    assert ops.Standardize(None).fit(rows).mean.tolist() == [2, 15]
    impute, filled = ops.Impute(None).fit(rows), [[1, 15], [3, 10], [2, 20]]
    assert rows.map(impute).batch(3)[0].tolist() == filled
    assert rows.batch(3).map(impute)[0].tolist() == filled
    assert ops.MinMax(None).fit(source(table[:, 0])).min == 1
    assert table.data.min() == -999


@pytest.mark.parametrize(
    "masked",
    [np.ma.array([1, 2], mask=[0, 1]), [np.ma.array([1.0], mask=True)], [1.0, np.ma.masked]],
)
def test_other_masked_items_are_refused(masked):
    with pytest.raises(TypeError, match=r"field .x.: .*masked items"):
        ops.Cast("x", "float32")({"x": masked})
    assert ops.Cast(None, "int8")(np.ma.array([1, 2], mask=False)).tolist() == [1, 2]


def test_what_pandas_has_for_none_is_missing():
    pandas = pytest.importorskip("pandas")
    rows = source([{"x": x} for x in (1, pandas.NA, 3, pandas.NaT, np.ma.array(9, mask=True))])
    assert [row["x"] for row in rows.map(ops.Impute("x").fit(rows))] == [1, 2, 3, 2, 2]
    assert [row["x"] for row in rows.map(ops.FillMissing("x", 0))] == [1, 0, 3, 0, 0]
    assert rows.count_by("x").stages[0].after == {None: 3, 1: 1, 3: 1}


def test_an_unfitted_operator_says_so(tmp_path):
    operator = ops.MinMax(None)
    assert operator.fit(NUMBERS).is_fitted and not operator.is_fitted
    for use in (
        lambda: operator(1),
        lambda: NUMBERS.map(operator)[0],
        lambda: iter(NUMBERS.to_iter_dataset().map(operator)),
        lambda: ops.RandomApply(operator),
        lambda: operator.max,
        lambda: operator.save(tmp_path / "never"),
        lambda: pickle.loads(pickle.dumps(operator))(1),
    ):
        with pytest.raises(ValueError, match="MinMax is not fitted"):
            use()


def test_other_features_go_unparsed_and_an_error_names_its_record(tmp_path):
    examples = [records.encode_example({"x": x, "y": b"text"}) for x in (1.0, 3.0, np.inf)]
    path = write_array_record(tmp_path / "a.array_record", examples)
    parse = ops.ParseExample({"x": ops.Feature("float32"), "y": ops.Feature("int64")})
    ds = source(headrace.sources.ArrayRecordDataSource(path))
    assert ops.Standardize("x").fit(ds[:2].map(parse)).mean == 2
    with pytest.raises(ValueError, match="infinite") as caught:
        ops.Standardize("x").fit(ds.map(parse))
    assert "record 2" in caught.value.__notes__[0] and path in caught.value.__notes__[0]


def test_other_columns_go_unparsed_through_folds_and_balance(tmp_path):
    (tmp_path / "t.csv").write_text("x,label,bad\n" + "1,a,oops\n3,b,oops\n" * 4)
    ds = source(headrace.sources.CsvDataSource(tmp_path / "t.csv", dtypes={"bad": "int64"}))
    with pytest.raises(ValueError, match="bad"):
        ds[0]
    train, _ = ds.shuffle(0).folds(2, seed=0, stratify="label")[0]
    assert ops.Standardize("x").fit(train.balance("label", seed=0)).mean == 2


def test_a_terminal_shows_a_bar_and_ctrl_c_ends_the_pass():
    code = """
        import headrace
        try:
            headrace.ops.MinMax(None).fit(headrace.MapDataset.range(2**39))
        except KeyboardInterrupt:
            print(headrace.ops.MinMax(None).fit(headrace.MapDataset.range(3)).max)
    """
    ours, theirs = pty.openpty()
    with subprocess.Popen(script_command(code), stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"elements" not in shown:
                shown += os.read(ours, 1000)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == b"2.0\n"
        finally:
            process.kill()
            os.close(ours)
    assert b"Fitting MinMax [" in shown


def test_fitted_values_decide_equality_and_fingerprints():
    one, again, other = (ops.MinMax(None).fit(ds) for ds in (NUMBERS, NUMBERS[::-1], NUMBERS[1:]))
    assert len({one, again, other, ops.MinMax(None)}) == 3
    assert len({NUMBERS.map(each).fingerprint() for each in (one, again, other)}) == 2
    assert repr(one) == "<MinMax(None), fitted>"
    assert repr(ops.Impute(list("abcdef"), "median")) == (
        "<Impute(['a', 'b', 'c', 'd', and 2 more], strategy='median'), not fitted>"
    )


@pytest.mark.parametrize("operator", KINDS, ids=repr)
def test_a_saved_operator_comes_back(operator, tmp_path):
    fitted = operator.fit(source(ROWS))
    fitted.save(tmp_path / "saved")
    assert os.listdir(tmp_path) == ["saved"]
    for copy in (ops.load(tmp_path / "saved"), pickle.loads(pickle.dumps(fitted))):
        assert copy == fitted
        assert_same(list(map(copy, ROWS)), list(map(fitted, ROWS)))


def test_a_file_of_version_1_loads_in_a_pipeline_file(tmp_path):
    assert ops.load(FIXTURE)({"x": [1.4, 21]})["x"].tolist() == [0, 2]
    (tmp_path / "rows.jsonl").write_text('{"x": [2, 0]}')
    (tmp_path / "p.yaml").write_text(
        f"source:\n  JsonlDataSource: rows.jsonl\nstages:\n  - load: {FIXTURE}\n"
    )
    assert headrace.load_pipeline(tmp_path / "p.yaml")[0]["x"].tolist() == [1, 0]


def test_any_damage_is_found(tmp_path):
    stored, path = FIXTURE.read_bytes(), tmp_path / "damaged"
    places = range(0, len(stored), 7)
    flipped = (stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] for at in places)
    for damaged in itertools.chain(flipped, (stored[:at] for at in places), [pickle.dumps(1)]):
        path.write_bytes(damaged)
        with pytest.raises(headrace.DataError, match="damaged: cannot load"):
            ops.load(path)
    path.write_bytes(stored[:16] + b"\2" + stored[17:])
    with pytest.raises(headrace.DataError, match="version 2"):
        ops.load(path)


def places_in(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places_in(tree[key])


ODD_VALUES = [None, -1, 0, 2**70, 1e400, "", "Tokenize", "uint8", "object", [], [2**62, 0], {}]


@given(st.sampled_from(KINDS), st.data())
def test_a_wrong_file_with_a_right_checksum_is_refused_or_harmless(tmp_path_factory, kind, data):
    path = tmp_path_factory.getbasetemp() / "forged"
    kind.fit(source(ROWS)).save(path)
    stored, start = path.read_bytes(), _fitted_file._START
    end = start.size + start.unpack_from(stored)[2]
    header, payload = json.loads(stored[start.size : end]), bytearray(stored[end:-32])
    if data.draw(st.booleans()):
        tree, key = data.draw(st.sampled_from(list(places_in(header))))
        tree[key] = data.draw(st.sampled_from(ODD_VALUES))
    else:
        payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    text = json.dumps(header).encode()
    body = start.pack(_fitted_file.MAGIC, 1, len(text)) + text + payload
    path.write_bytes(body + hashlib.sha256(body).digest())
    try:
        loaded = ops.load(path)
    except headrace.DataError as error:
        assert error.path == str(path)
    else:
        assert type(loaded) is type(kind) and pickle.loads(pickle.dumps(loaded)) == loaded
