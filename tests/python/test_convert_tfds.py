"""Converted TFDS folders, opened by TensorFlow Datasets itself."""

import json
import os

import pytest

from headrace import DataError, records, sources


@pytest.fixture
def dataset(tmp_path):
    """Has the splits `train`, whose labels are 0 to 4, and `test`, with 5."""
    import tensorflow_datasets as tfds

    folder = tmp_path / "data" / "toy" / "1.0.0"
    folder.mkdir(parents=True)
    features = tfds.features.FeaturesDict({"label": tfds.features.ClassLabel(names=list("abcdef"))})
    shards = {"train": [[0, 1, 2], [3, 4]], "test": [[5]]}
    for split, parts in shards.items():
        for at, labels in enumerate(parts):
            name = f"toy-{split}.tfrecord-0000{at}-of-0000{len(parts)}"
            records.write([features.serialize_example({"label": n}) for n in labels], folder / name)
    features.save_config(str(folder))
    splits = [
        {"name": split, "shardLengths": [str(len(part)) for part in parts]}
        for split, parts in shards.items()
    ]
    info = {"name": "toy", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


@pytest.mark.parametrize("shards", [None, 3])
def test_tfds_opens_the_result_and_the_way_back(shards, dataset, tmp_path):
    import tensorflow_datasets as tfds

    paths = records.convert(tmp_path / "data", tmp_path / "out", shards=shards, verify=True)
    assert records.convert(tmp_path / "data", tmp_path / "out", shards=shards) == paths
    assert len(paths) == (6 if shards else 3)
    found = tfds.data_source("toy", data_dir=tmp_path / "out", download=False)
    assert {split: [each["label"] for each in source] for split, source in found.items()} == {
        "train": [0, 1, 2, 3, 4],
        "test": [5],
    }
    records.convert(tmp_path / "out" / "toy" / "1.0.0", tmp_path / "back", format="tfrecord")
    builder = tfds.builder_from_directory(tmp_path / "back")
    assert builder.info.features["label"].names == list("abcdef")
    assert sorted(int(each["label"]) for each in builder.as_dataset(split="train")) == [*range(5)]


def test_a_shard_that_lost_records_is_refused(dataset, tmp_path):
    records.write([], dataset / "toy-train.tfrecord-00001-of-00002", overwrite=True)
    for shards in (None, 2):
        with pytest.raises(DataError, match="00001-of-00002 holds 0 records, but should hold 2"):
            records.convert(dataset, tmp_path / "out", shards=shards)
    assert not (tmp_path / "out" / "dataset_info.json").exists()


def test_another_dataset_is_not_overwritten(dataset, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "dataset_info.json").write_text("{}")
    with pytest.raises(FileExistsError, match="dataset_info"):
        records.convert(dataset, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["dataset_info.json"]
    with pytest.raises(ValueError, match="is the input"):
        records.convert(dataset, dataset, overwrite=True)


def test_a_real_folder_with_a_split_missing(shared_data, tmp_path):
    import tensorflow_datasets as tfds

    folder = shared_data / "tfds" / "bridge_dataset" / "1.0.0"
    with pytest.warns(RuntimeWarning, match="'val' is left out"):
        records.convert(folder, tmp_path)
    builder = tfds.builder_from_directory(tmp_path)
    assert list(builder.info.splits) == ["train"]
    raw = tfds.decode.DeserializeMethod.RAW_BYTES
    found = builder.as_data_source("train", deserialize_method=raw)
    assert list(found) == list(sources.TfdsDataSource(folder, "train"))
