"""Every operator, and tables, in a pipeline file."""

import inspect
import json

import numpy as np
import pytest
import yaml

import headrace
from headrace import ops, records
from headrace.sources import CsvDataSource
from support import assert_same

MapDataset = headrace.MapDataset

FITTED = [name for name in ops.__all__ if hasattr(getattr(ops, name), "fit")]
INVERT, FEATURE = {"Invert": "x"}, {"dtype": "int64", "shape": [2]}
# For each parameter without a default, by its name or by its operator's too.
NEEDED = {
    **dict.fromkeys(["brightness_factor", "contrast_factor", "hue_factor"], 0.25),
    **dict.fromkeys(["saturation_factor", "sharpness_factor", "factor", "mean", "std"], 0.5),
    **dict.fromkeys(["size", "length", "kernel_size", "m", "depth", "bits", "value"], 3),
    **dict.fromkeys(["degrees", "angle", "threshold", "Clip.max"], 30),
    "field": "no",
    "to": "2024",
    "dtype": "uint8",
    "shape": [2, -1],
    "source": "RGB",
    "target": "HSV",
    "mapping": {"a": "b"},
    "keys": ["a", "b"],
    "transforms": [INVERT],
    "context": {"a": FEATURE},
    "sequences": {"b": FEATURE},
    "ParseExample.features": {"a": FEATURE},
}


def load(folder, source, *stages):
    path = folder / "pipeline.yaml"
    path.write_text(yaml.safe_dump({"source": source, "stages": list(stages)}))
    return headrace.load_pipeline(path)


def in_python(argument):
    if argument == [INVERT]:
        return [ops.Invert("x")]
    if isinstance(argument, dict) and FEATURE in argument.values():
        return {key: ops.Feature(**each) for key, each in argument.items()}
    return argument


@pytest.mark.parametrize(
    "name", sorted({*ops.__all__} - {*FITTED, "load", "Feature", "ParseTfds", "Tokenize"})
)
def test_an_operator_takes_all_its_arguments(tmp_path, name):
    kind, arguments = getattr(ops, name), {}
    for key, parameter in inspect.signature(kind).parameters.items():
        default = NEEDED[key] if parameter.default is parameter.empty else parameter.default
        arguments[key] = json.loads(json.dumps(NEEDED.get(f"{name}.{key}", default)))
    given = {key: in_python(each) for key, each in arguments.items()}
    operator = kind(*given.pop("keys", ()), **given)
    loaded = load(tmp_path, {"range": 3}, {"seed": 1}, {name: arguments})
    assert loaded.fingerprint() == MapDataset.range(3).seed(1).apply(operator).fingerprint()


@pytest.mark.parametrize("name", FITTED)
def test_a_fitted_operator_is_loaded_from_beside_the_file(tmp_path, name):
    fitted = getattr(ops, name)(None).fit(MapDataset.range(9))
    fitted.save(tmp_path / "saved")
    loaded, built = (
        load(tmp_path, {"range": 12}, {"load": "saved"}),
        MapDataset.range(12).map(fitted),
    )
    assert loaded.fingerprint() == built.fingerprint()
    assert_same(list(loaded), list(built))
    with pytest.raises(ValueError, match=rf"line \d: {name} has to be fitted"):
        load(tmp_path, {"range": 12}, {"RandomApply": [{name: "x"}]})


def test_what_is_no_fitted_operator_names_its_line(tmp_path):
    with pytest.raises(headrace.DataError, match="cannot load a fitted operator") as caught:
        load(tmp_path, {"range": 3}, {"load": "pipeline.yaml"})
    assert "line 4" in caught.value.__notes__[0]


def test_a_tokenizer_is_found_beside_the_file(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    model = tokenizers.models.WordLevel({"?": 0, "word": 1}, "?")
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "a.txt").write_text("word")
    stage = {"field": None, "tokenizer": "tokenizer.json", "add_eos": "yes", "eos_id": 7}
    ds = load(tmp_path, {"TextLineDataSource": "a.txt"}, {"Tokenize": stage})
    assert ds[0].tolist() == [1, 7]


def test_a_csv_source_takes_all_its_keywords(tmp_path):
    (tmp_path / "t.csv").write_bytes("title\nx;y;z\n1,5;'é;';1\n-999;NULL;2\n3\n".encode("cp1252"))
    (tmp_path / "p.yaml").write_text("""
source:
  CsvDataSource:
    paths: [t.csv]
    names: [2024, no, null]
    dtypes: {2024: float32}
    delimiter: ;
    columns: [2024, no]
    header: yes
    skip_lines: 1
    missing: [-999, NULL, ""]
    decimal: ","
    quote: "'"
    pad_rows: on
    encoding: cp1252
stages:
  - FillMissing: {field: no, value: none}
  - FillMissing: {field: 2024, value: 0}
""")
    written = yaml.safe_load((tmp_path / "p.yaml").read_text())["source"]["CsvDataSource"]
    assert {*written, "storage_options"} == {*inspect.signature(CsvDataSource).parameters}
    rows = list(headrace.load_pipeline(tmp_path / "p.yaml"))
    assert rows == [{"2024": x, "no": y} for x, y in [(1.5, "é;"), (0, "none"), (3, "none")]]
    assert rows[0]["2024"].dtype == np.float32


def test_text_fills_a_feature_of_bytes(tmp_path):
    records.write([{"a": b"x"}, {"b": 1}], tmp_path / "data")
    features = {"a": {"dtype": "bytes", "optional": True}}
    stages = [
        {"ParseExample": {"features": features}},
        {"FillMissing": {"field": "a", "value": "?"}},
    ]
    ds = load(tmp_path, {"ArrayRecordDataSource": "data"}, *stages)
    assert [row["a"] for row in ds] == [b"x", b"?"]


def test_a_snapshot_is_a_source(tmp_path):
    MapDataset.range(3).snapshot(tmp_path / "stored")
    assert list(load(tmp_path, {"load_snapshot": "stored"})) == [0, 1, 2]
