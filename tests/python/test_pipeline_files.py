import json
import pathlib
import subprocess
import sys
import textwrap

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import yaml

import headrace
from headrace import experimental, ops, records
from headrace._pipeline_file import nodes

MapDataset = headrace.MapDataset

CLEAN = """\
version: 1
variables:
  data: rows.jsonl
  seed: 3
source:
  JsonlDataSource: $data
stages:
  - shuffle: {seed: $seed}
  # Each café has its own.
  - Scale:
      field: x
      factor: 1e-1
  - batch: {batch_size: 4, drop_remainder: no}
"""


@pytest.fixture
def folder(tmp_path):
    rows = ({"x": i, "2024": i % 2, "no": [i] * (1 + i % 3)} for i in range(10))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path


def load(folder, text, **options):
    path = folder / "pipeline.yaml"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return headrace.load_pipeline(path, **options)


def with_stages(folder, *stages, **options):
    listed = "".join(f"  - {stage}\n" for stage in stages)
    return load(folder, f"source:\n  JsonlDataSource: rows.jsonl\nstages:\n{listed}", **options)


def rows(folder):
    return MapDataset.source(headrace.sources.JsonlDataSource(folder / "rows.jsonl"))


def assert_same(loaded, built):
    assert loaded.fingerprint() == built.fingerprint()
    np.testing.assert_equal(list(loaded), list(built))


PACKING = {"length_struct": {"no": 4}, "num_packing_bins": 2}


@pytest.mark.parametrize(
    ("stages", "build"),
    [
        (["seed: 5", "shuffle", "repeat: 2"], lambda ds: ds.seed(5).shuffle().repeat(2)),
        (["Select: [2024, no]"], lambda ds: ds.map(ops.Select("2024", "no"))),
        (["Rename: {mapping: {x: 01}}"], lambda ds: ds.map(ops.Rename({"x": "01"}))),
        (["slice: 010"], lambda ds: ds[:10]),
        (
            ["folds: {k: 3, fold: 1, part: test, seed: 1, stratify: 2024}"],
            lambda ds: ds.folds(3, seed=1, stratify="2024")[1][1],
        ),
        (
            ["folds: {k: 2, fold: 0, part: train, seed: 1, groups: x}"],
            lambda ds: ds.folds(2, seed=1, groups="x")[0][0],
        ),
        (
            ["slice: 5", "balance: {labels: 2024, seed: 1, size: smallest}"],
            lambda ds: ds[:5].balance("2024", seed=1, size="smallest"),
        ),
        (["slice: {start: 1, step: 3}"], lambda ds: ds[1::3]),
        (
            ["Scale: {field: x, factor: 1/4, to: y}"],
            lambda ds: ds.map(ops.Scale("x", 0.25, to="y")),
        ),
        (
            ["split: {fractions: [0.5, 0.5], seed: 1, stratify: 2024, part: 1}"],
            lambda ds: ds.split([0.5, 0.5], seed=1, stratify="2024")[1],
        ),
        (
            ["Select: no", "Chunk: {field: no, length: 1}", "batch: 3"],
            lambda ds: (
                ds.map(ops.Select("no")).flat_map(ops.Chunk("no", 1)).to_iter_dataset().batch(3)
            ),
        ),
        (
            ["Select: no", f"first_fit_pack: {PACKING}", "limit: 2"],
            lambda ds: experimental.LimitIterDataset(
                experimental.FirstFitPackIterDataset(
                    ds.map(ops.Select("no")).to_iter_dataset(), **PACKING
                ),
                2,
            ),
        ),
        (
            ["seed: 1", "RandomApply: {transforms: [Scale: {field: x, factor: 2}], p: 0.5}"],
            lambda ds: ds.seed(1).random_map(ops.RandomApply([ops.Scale("x", 2)])),
        ),
        (
            ["Cast: &cast {field: x, dtype: int8}", "Cast: {<<: *cast, to: y}"],
            lambda ds: ds.map(ops.Cast("x", np.int8)).map(ops.Cast("x", "int8", to="y")),
        ),
    ],
)
def test_a_file_gives_what_python_builds(folder, stages, build):
    assert_same(with_stages(folder, *stages), build(rows(folder)))


def test_a_cache_lies_beside_the_file_and_leaves_the_stream(folder):
    for cache in ("cache", "cache: 1MiB", "cache: {limit: 10_000_000, directory: kept}"):
        assert_same(with_stages(folder, cache, "shuffle: 1"), rows(folder).shuffle(1))
    assert any((folder / "kept").iterdir())
    with pytest.raises(ValueError, match="line 5: cache: Cannot cache after `shuffle`"):
        with_stages(folder, "shuffle: 1", "cache")


def test_a_mixture_holds_pipelines(folder):
    text = """
        source:
          mix:
            weights: [2, 1]
            datasets:
              - source: {range: 6}
                stages: [shuffle: 1]
              - source: {range: {start: 10, stop: 13}}
    """
    parts = [MapDataset.range(6).shuffle(1), MapDataset.range(10, 13)]
    assert_same(load(folder, text), MapDataset.mix(parts, [2, 1]))


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "  \n\n").rstrip().encode(),
        lambda text: f"---\n{text}...\n---\n".encode(),
        lambda text: text.replace("seed: 3", 'seed: "3"').encode(),
        lambda text: text.removeprefix("version: 1\n").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(folder, save):
    built = rows(folder).shuffle(3).map(ops.Scale("x", 0.1)).batch(4)
    assert load(folder, save(CLEAN)).fingerprint() == built.fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shuffle", "shufle", r"line 8: .* Did you mean 'shuffle'\?"),
        ("Scale", "scale", r"line 10: .* Did you mean 'Scale'\?"),
        ("factor", "facter", r"line 12: Scale has no 'facter'. Did you mean 'factor'\?"),
        ("JsonlDataSource", "jsonl", r"line 6: .* Did you mean 'JsonlDataSource'\?"),
        ("stages", "stage", r"line 7: .* Did you mean 'stages'\?"),
        ("$seed", "$sead", r"line 8: no variable 'sead' .* Did you mean 'seed'\?"),
        ("$seed", "${seed}", r"line 8: .* write \$name"),
        ("      factor: 1e-1\n", "", "line 10: Scale needs 'factor'"),
        ("1e-1", "0,1", "line 12: expected a number, not the text '0,1'"),
        ("no}", "nope}", "line 13: expected true or false"),
        ("batch_size: 4", "batch_size: 0", "line 13: batch: batch_size must be positive"),
        ("      field", "\tfield", "line 11: .* spaces, not tabs"),
        ("version: 1", "version:\xa01", "line 2: .* Line 1 has a no-break space"),
        ("      f", "    f", "line 11: 'field' stands beside 'Scale'"),
        ("factor: 1e-1", "field: y", "line 12: 'field' is given twice, first on line 11"),
        ("seed: 3", "seed:", "line 4: the variable 'seed' has no default"),
        ("version: 1", "version: 2", "line 1: this release reads version 1, not 2"),
        ("1e-1", "!!python/name:os.getcwd ''", "line 12: a pipeline file takes no tags"),
        ("rows.jsonl", "*.jsonl", "line 3: "),
        ("café", "caf\0", "line 9: YAML forbids"),
        ("Scale", "Standardize", r"line 10: Standardize has to be fitted.*`load: standardize"),
        ("shuffle: {", "folds: {k: 2, fold: 2, part: test, ", "line 8: folds: fold counts from 0"),
        ("shuffle: {", "folds: {k: 2, fold: 0, part: tests, ", r"line 8: .* mean 'test'\?"),
        ("shuffle: {seed: $seed}", "ParseTfds", "line 8: ParseTfds: this takes its features"),
        ("  - shuffle", "  - limit: 3\n  - shuffle", "line 9: shuffle: this needs random access"),
        ("$data", "{paths: $data, storage_options: {a: b}}", "line 6: `storage_options` must"),
    ],
)
def test_a_mistake_names_its_line(folder, old, new, message):
    with pytest.raises(ValueError, match=rf"pipeline\.yaml, {message}"):
        load(folder, CLEAN.replace(old, new))


def test_another_encoding_and_a_missing_file_name_their_lines(folder):
    with pytest.raises(ValueError, match="line 9: this is not UTF-8"):
        load(folder, CLEAN.encode("cp1252"))
    with pytest.raises(FileNotFoundError) as caught:
        load(folder, CLEAN.replace("rows.jsonl", "gone.jsonl"))
    assert "line 6" in caught.value.__notes__[0]


def test_names_are_checked_before_the_data_is_opened(folder):
    with pytest.raises(ValueError, match="no stage 'bach'"):
        load(folder, CLEAN.replace("rows.jsonl", "gone.jsonl").replace("batch:", "bach:"))


def test_a_callers_relative_path_starts_from_the_current_folder(folder, monkeypatch):
    (folder / "other").mkdir()
    (folder / "other" / "rows.jsonl").write_text('{"x": 70}')
    monkeypatch.chdir(folder / "other")
    assert len(load(folder, CLEAN)) == 3
    assert load(folder, CLEAN, variables={"data": "rows.jsonl"})[0]["x"].tolist() == [7]
    with pytest.raises(ValueError, match=r"no variable 'date'\. Did you mean 'data'"):
        load(folder, CLEAN, variables={"date": ""})


@hypothesis.settings(max_examples=25)
@hypothesis.given(st.text(min_size=1).filter(lambda text: "\0" not in text))
@hypothesis.example("$to: [1, ${to}]")
@hypothesis.example("null")
def test_a_variables_text_stays_text(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    (folder / "one.jsonl").write_text('{"x": 1}')
    pipeline = """
        variables: {to: y}
        source: {JsonlDataSource: one.jsonl}
        stages:
          - Rename: {mapping: {x: $to}}
          - Cast: {field: $to, dtype: int8, to: "$$${to}!"}
    """
    assert list(load(folder, pipeline, variables={"to": text})[0]) == [text, f"${text}!"]


def test_nothing_is_imported_unless_it_is_allowed(folder, monkeypatch):
    (folder / "own_stages.py").write_text(
        "def is_even(row): return row['x'] % 2 == 0\n"
        "class Add:\n"
        "    def __init__(self, amount=1): self.amount = amount\n"
        "    def __call__(self, row): return {'x': row['x'] + self.amount}\n"
    )
    monkeypatch.syspath_prepend(folder)
    stages = ["filter: own_stages:is_even", "map: own_stages:Add", "map: {own_stages:Add: 10}"]
    for allow in ([], ["own_stages"], ["own_stages:is_even_too"]):
        with pytest.raises(ValueError, match="line 4: this would import and run"):
            with_stages(folder, *stages, allow=allow)
    assert "own_stages" not in sys.modules
    ds = with_stages(folder, *stages, allow=["own_stages:is_even", "own_stages:Add"])
    assert [row["x"] for row in ds] == [11, 13, 15, 17, 19]


def test_the_users_own_parameters_are_not_read_as_ours(folder, monkeypatch):
    (folder / "own_named.py").write_text(
        "def make(split, root, path): return [[split, root, path]]"
    )
    monkeypatch.syspath_prepend(folder)
    text = "source: {import: {'own_named:make': {split: 0.8, root: 2, path: a}}}"
    assert load(folder, text, allow="own_named:make")[0] == [0.8, 2, str(folder / "a")]
    with pytest.raises(ValueError, match="line 1: math:pi"):
        load(folder, "source: {import: {'math:pi': 1}}", allow="math:pi")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("source: " + "[" * 100_000, "nest 64 deep"),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), "nest 64"),
        (
            "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "200,000 values",
        ),
        (
            "variables:\n  v0: a\n" + "".join(f"  v{i + 1}: $v{i}$v{i}\n" for i in range(60)),
            "16 MiB of text",
        ),
        ("#" * (nodes.MOST_BYTES + 1), "4 MiB"),
    ],
    ids=["brackets", "chain", "aliases", "variables", "bytes"],
)
def test_past_a_limit_it_is_refused(folder, text, limit):
    with pytest.raises(ValueError, match=limit):
        load(folder, text)


WORDS = st.sampled_from(
    [
        *("source", "stages", "range", "mix", "datasets", "variables", "batch", "Scale", "field"),
        *("RandomApply", "transforms", "ParseExample", "features", "map", "slice", "Select", "$a"),
    ]
)
TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=8,
)


@hypothesis.given(source=st.just({"range": 5}) | TREES, stages=st.lists(TREES, max_size=2))
def test_any_document_loads_or_names_a_line(tmp_path_factory, source, stages):
    text = yaml.safe_dump({"source": source, "stages": stages})
    try:
        outcome = load(tmp_path_factory.getbasetemp(), text)
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, MapDataset) or "pipeline.yaml, line " in outcome


def command(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "headrace", *arguments], cwd=folder, capture_output=True, text=True
    )


def test_head_and_convert_take_a_pipeline_file(folder):
    text = "variables: {n: 10}\nsource: {JsonlDataSource: rows.jsonl}\nstages: [slice: $n]"
    load(folder, text)
    shown = json.loads(command(folder, "head", "pipeline.yaml", "--set", "n=2", "--json").stdout)
    assert [record["value"]["x"] for record in shown["records"]] == [0, 1]

    done = command(folder, "convert", "pipeline.yaml", "-o", "out", "--shards", "2", "--json")
    assert json.loads(done.stdout)["records"] == 10
    source = headrace.sources.ArrayRecordDataSource(folder / "out" / "pipeline.array_record@2")
    assert list(source) == list(map(records.encode_example, rows(folder)))
    again = command(folder, "convert", "pipeline.yaml", "-o", "out", "--shards", "2")
    assert "exists; --overwrite" in again.stderr
    done = command(folder, "convert", "pipeline.yaml", "-o", "out", "--format", "tfrecord")
    assert "10 records" in done.stdout

    refused = command(folder, "head", "pipeline.yaml", "--set", "n=two")
    assert refused.returncode == 2
    assert "line 3: expected a number" in refused.stderr


def test_the_doctor_takes_a_pipeline_file(folder):
    (folder / "own_slow.py").write_text("import time\ndef nap(row): time.sleep(0.01); return row")
    (folder / "p.yaml").write_text(
        "variables: {data: }\nsource: {JsonlDataSource: $data}\nstages: [map: 'own_slow:nap']"
    )
    arguments = ["doctor", "p.yaml", "--seconds", "1", "--json", "--set", "data=rows.jsonl"]
    report = json.loads(command(folder, *arguments, "--allow", "own_slow:nap").stdout)
    assert "map(nap)" in [stage["name"] for stage in report["stages"]]
    refused = command(folder, *arguments)
    assert refused.returncode == 2
    assert "line 3: this would import and run" in refused.stderr


def test_the_first_version_opens():
    ds = headrace.load_pipeline(pathlib.Path(__file__).parent / "data" / "pipeline_v1.yaml")
    assert [batch.tolist() for batch in ds] == [[0, 20, 2], [22, 4, 24]]
