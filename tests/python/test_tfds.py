"""TfdsDataSource and ParseTfds, against folders that TensorFlow Datasets writes and reads."""

import dataclasses
import io
import json
import os
import pathlib
import pickle
import shutil
import subprocess
import sys
import zlib

import hypothesis
import hypothesis.strategies as st
import numpy as np
import PIL.Image
import pytest

import headrace as grain
from headrace import ops, records
from headrace.sources import TfdsDataSource
from headrace.sources._tfds_features import TfdsFeature, parse_features
from headrace.sources._tfds_folder import read_folder
from headrace.sources._tfds_splits import record_ranges
from support import assert_same, block_size, run_script


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    script = pathlib.Path(__file__).with_name("tfds_oracle.py")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def expected(root):
    return pickle.loads((root / "expected.pickle").read_bytes())


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root / "flat" / "1.10.0", tmp_path / "flat" / "1.10.0")


def parsed(source, **options):
    return grain.MapDataset.source(source).map(ops.ParseTfds(source.features, **options))


def assert_as_tfds(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_as_tfds(ours[key], theirs[key])
    elif isinstance(theirs, int | float):
        assert_same(ours.item(), theirs)
    elif isinstance(theirs, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_as_tfds(one, other)
    else:
        assert_same(ours, theirs)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value if isinstance(value, bytes) else value.tolist()


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_features_are_those_of_tfds(root, expected, slots):
    for key, split in [("flat", "all"), ("sliced", "test[-3:]+train[30%:70%]")]:
        with block_size(slots):
            elements = list(parsed(TfdsDataSource(root / "flat", split)).to_iter_dataset())
        for ours, theirs in zip(elements, expected[key], strict=True):
            assert_as_tfds(ours, theirs)


def test_nested_sequences_are_those_of_tfds(root, expected):
    ds = parsed(TfdsDataSource(root / "ragged", "train"))
    assert list(map(plain, ds.to_iter_dataset())) == expected["ragged"]
    assert list(map(plain, pickle.loads(pickle.dumps(ds)))) == expected["ragged"]


def test_items_of_any_size_make_a_list(root, expected):
    source = TfdsDataSource(root / "uneven", "train")
    for ours, theirs in zip(parsed(source), expected["uneven"], strict=True):
        assert isinstance(ours["images"], list)
        assert_as_tfds(ours, theirs)


def test_splits_are_those_of_tfds(root, expected):
    folder = read_folder(root / "flat")

    def records_of(split):
        try:
            parts = folder.instructions(split)
        except ValueError:
            return None
        return [(os.path.basename(p.filename), p.skip + i) for p in parts for i in range(p.take)]

    for split, theirs in expected["splits"].items():
        # TFDS takes the -1 records of a reversed range for all the rest of a shard.
        if theirs is None or all(
            r.start != r.stop + 1 for _, r in record_ranges(split, folder.splits)
        ):
            assert records_of(split) == theirs, split
    assert sum(map(bool, expected["splits"].values())) > 200


def test_describes_the_features(root):
    source = TfdsDataSource(root / "flat", "train[:0]")
    features = source.features
    assert (len(source), list(parsed(source))) == (0, [])
    assert features["label"].names == features["nested"]["label"].names == ("ant", "bee", "çat")
    assert features["pair"].names == ("ant", "bee", "çat")
    assert features["nested"]["unnamed"].num_classes == 4
    assert (features["video"].lengths, features["video"].shape) == ((None,), (4, 4, 3))
    del features["nested"]["inner"]
    assert "inner" in source.features["nested"]


@pytest.mark.parametrize("slots", [0, 3])
def test_a_crop_takes_over_the_decoding(root, slots):
    source = TfdsDataSource(root / "flat", "train")

    def cropped(ds):
        ds = ds.random_map(ops.RandomResizedCrop("image", 16), seed=1)
        ds = ds.random_map(ops.RandomFlip("image"), seed=2)
        return ds.map(ops.Select("image", "label")).batch(4)

    stream = grain.MapDataset.source(source).to_iter_dataset()
    for start in (parsed(source), stream.map(ops.ParseTfds(source.features))):
        fused, apart = cropped(start), cropped(start.map(lambda element: element))
        assert "ParseTfds+DecodeImage+RandomResizedCrop+RandomFlip" in str(fused.explain())
        assert "never parses the unused audio" in str(fused.explain())
        with block_size(slots):
            batches = list(apart)
            assert_same(list(fused), batches)
            iterator, resumed = iter(fused), iter(apart)
            for batch in batches:
                resumed.set_state(json.loads(json.dumps(iterator.get_state())))
                assert_same([next(iterator), next(resumed)], [batch, batch])


def test_images_can_stay_encoded(root, expected):
    element = parsed(TfdsDataSource(root / "flat", "all"), decode_images=False)[0]
    assert_same(ops.DecodeImage("image")(element)["image"], expected["flat"][0]["image"])
    assert {frame[:4] for frame in element["frames"]} == {b"\x89PNG"}


def test_needs_no_tensorflow(root):
    code = """
        import sys
        import headrace as grain
        source = grain.sources.TfdsDataSource(sys.argv[1], "test")
        ds = grain.MapDataset.source(source).map(grain.ops.ParseTfds(source.features))
        assert len(list(ds.map(lambda element: element["label"]).distribute(processes=1))) == 7
        assert not [name for name in sys.modules if name.startswith("tensorflow")]
    """
    run_script(code, root / "flat")


def test_takes_the_latest_version_of_one_dataset(root, copy):
    shutil.copytree(copy, copy.with_name("1.9.0"))
    copy.with_name("2.0.0").mkdir()
    assert read_folder(copy.parent).directory == read_folder(copy.parents[1]).directory == str(copy)
    with pytest.raises(ValueError, match=r"several TFDS datasets.*flat/1.10.0.*ragged/1.10.0"):
        TfdsDataSource(root, "train")
    with pytest.raises(FileNotFoundError, match=r"no dataset_info\.json"):
        TfdsDataSource(copy.with_name("2.0.0"), "train")


def test_shards_must_match_the_metadata(copy):
    first, second, _ = sorted(copy.glob("flat-test.*"))
    shutil.copy(next(copy.glob("flat-train.*")), first)
    with pytest.raises(grain.DataError, match=f"{first.name}: the file holds . records"):
        TfdsDataSource(copy, "test")
    second.unlink()
    with pytest.raises(FileNotFoundError, match=second.name):
        TfdsDataSource(copy, "test[1shard:]")


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"splits": []}',
        '{"name": "x", "splits": [{"name": "a", "shardLengths": ["-1"]}]}',
        '{"name": "x", "splits": [{"name": "a", "numShards": "2"}]}',
        '{"name": "x", "splits": [{"name": "a", "filepathTemplate": "{WHAT}"}]}',
        '{"name": "../x", "splits": [{"name": "a", "shardLengths": ["1"]}]}',
    ],
)
def test_bad_metadata_is_named(tmp_path, text):
    (tmp_path / "dataset_info.json").write_text(text)
    with pytest.raises(grain.DataError, match=r"dataset_info\.json: not as TFDS writes it"):
        TfdsDataSource(tmp_path, "a")


def test_reads_the_old_features_file():
    def node(kind, content):
        return {"type": f"tensorflow_datasets.core.features.old.{kind}", "content": content}

    tensor = node("Tensor", {"shape": [2], "dtype": "string"})
    members = {
        "features": node("Sequence", {"feature": tensor, "length": None}),
        "image": node("Image", {"shape": [None, None, 1], "dtype": "uint8"}),
        "label": node("ClassLabel", {"num_classes": 3}),
    }
    assert parse_features(node("FeaturesDict", members), lambda key: ()) == {
        "features": TfdsFeature("features", "Tensor", "bytes", (2,), (None,)),
        "image": TfdsFeature("image", "Image", "uint8", (None, None, 1), encoding="image"),
        "label": TfdsFeature("label", "ClassLabel", "int64", num_classes=3),
    }


def test_an_unknown_feature_is_refused_by_name(copy):
    tree = json.loads((copy / "features.json").read_text())
    strange = {"pythonClassName": "mine.Mesh", "jsonFeature": {"json": "{}"}}
    tree["featuresDict"]["features"]["nested"]["featuresDict"]["features"]["mesh"] = strange
    (copy / "features.json").write_text(json.dumps(tree))
    source = TfdsDataSource(copy, "test")
    features = source.features
    with pytest.raises(ValueError, match=r"'nested/mesh': its class, mine.Mesh, is not supported"):
        ops.ParseTfds(features)
    del features["nested"]["mesh"]
    assert ops.ParseTfds(features)(source[0]).keys() == features.keys()


def png(width, mode="RGB", color=0):
    file = io.BytesIO()
    PIL.Image.new(mode, (width, 1), color).save(file, "png")
    return file.getvalue()


def test_two_channels_are_grey_and_alpha():
    parse = ops.ParseTfds({"x": TfdsFeature("x", "Image", "uint8", (1, 2, 2), encoding="image")})
    assert parse(records.encode_example({"x": png(2, "LA", (7, 9))}))["x"].tolist() == [
        [[7, 9]] * 2
    ]


def test_a_text_can_be_declared_optional():
    text, record = TfdsFeature("x", "Text", "bytes"), records.encode_example({"y": 1})
    with pytest.raises(grain.DataError, match="'x' is missing"):
        ops.ParseTfds({"x": text})(record)
    assert ops.ParseTfds({"x": dataclasses.replace(text, optional=True)})(record) == {"x": b""}


PACKED = TfdsFeature("x", "Tensor", "int16", (2,), encoding="zlib")
FREE = dataclasses.replace(PACKED, shape=(None,))
DYNAMIC = dataclasses.replace(PACKED, shape=(None, None))
FOUR_BYTES = zlib.compress(b"abcd")


@pytest.mark.parametrize(
    ("feature", "stored", "cause"),
    [
        (PACKED, {}, "is missing"),
        (PACKED, {"x": zlib.compress(b"ab")}, "no int16 array"),
        (PACKED, {"x": zlib.compress(b"abcdef")}, "no int16 array"),
        (PACKED, {"x": FOUR_BYTES[:-1] + b"!"}, "zlib stream is damaged"),
        (PACKED, {"x": FOUR_BYTES[:-2]}, "zlib stream is damaged"),
        (FREE, {"x": b""}, "zlib stream is damaged"),
        (FREE, {"x": zlib.compress(b"abc")}, "no int16 array"),
        (FREE, {"x": zlib.compress(bytes(1 << 21))}, "HEADRACE_MAX_RECORD_BYTES"),
        (DYNAMIC, {"x/value": FOUR_BYTES, "x/shape": [-1, 2]}, "stored shape"),
        (DYNAMIC, {"x/value": FOUR_BYTES, "x/shape": [1 << 20, 1 << 20]}, "no int16 array"),
        (
            TfdsFeature("x", "Image", "uint8", (1, 1, 3), (None,), "image"),
            {"x": [png(1), png(2)]},
            "make no array",
        ),
        (
            TfdsFeature("x", "Tensor", "int8", lengths=(None, None)),
            {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [3, -1]},
            "row lengths",
        ),
    ],
)
def test_a_bad_record_names_its_feature(feature, stored, cause, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "1MB")
    with pytest.raises(grain.DataError, match=f"feature 'x.*{cause}"):
        ops.ParseTfds({"x": feature})(records.encode_example(stored))


@hypothesis.given(st.lists(st.tuples(st.binary(min_size=2, max_size=2), st.integers(0, 3000))))
def test_inflates_at_any_level(runs):
    content = b"".join(pair * count for pair, count in runs)
    values = np.frombuffer(content, np.int16)
    for feature in (FREE, dataclasses.replace(PACKED, shape=values.shape)):
        for level in (0, 1, 9):
            record = records.encode_example({"x": zlib.compress(content, level)})
            assert_same(ops.ParseTfds({"x": feature})(record), {"x": values})


def test_real_folders(shared_data):
    photos = parsed(TfdsDataSource(shared_data / "tfds" / "photos_demo", "all"))
    assert [photo["thumbnail"].shape for photo in photos] == [(8, 8, 3)] * 21
    for episode in parsed(TfdsDataSource(shared_data / "tfds" / "bridge_dataset", "train[:10%]")):
        steps = episode["steps"]
        assert len(steps["observation"]["image_0"]) == len(steps["action"]) == len(steps["is_last"])
        assert steps["is_last"].dtype == bool


def test_a_pipeline_file_parses_by_the_sources_features(root, tmp_path):
    for name in ("flat", "ragged"):
        (tmp_path / "p.yaml").write_text(
            f"source: {{TfdsDataSource: {{directory: {root / name}, split: train}}}}\n"
            "stages: [ParseTfds: {decode_images: no}]"
        )
        source = TfdsDataSource(root / name, "train")
        built, decoding = (parsed(source, decode_images=each) for each in (False, True))
        loaded = grain.load_pipeline(tmp_path / "p.yaml")
        assert loaded.fingerprint() == built.fingerprint() != decoding.fingerprint()
