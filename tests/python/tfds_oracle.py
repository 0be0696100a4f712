"""Has TensorFlow Datasets write folders, and records what it reads from them. Run as a script."""

import io
import os
import pathlib
import pickle
import random
import sys

os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import PIL.Image
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()
F = tfds.features
SPLITS = {"train": 25, "test": 7, "extra-1": 3}


def numbers(rng, shape, dtype):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return rng.random(shape) < 0.5 if dtype == np.bool_ else rng.normal(size=shape).astype(dtype)


def tensor(shape, dtype, encoding="none"):
    def make(rng):
        return numbers(rng, [size or rng.integers(1, 5) for size in shape], dtype)

    return F.Tensor(shape=shape, dtype=dtype, encoding=encoding), make


def image(shape, dtype=np.uint8, **options):
    def make(rng):
        return numbers(rng, [size or rng.integers(20, 40) for size in shape], dtype)

    return F.Image(shape=shape, dtype=dtype, **options), make


def group(**members):
    features = {key: feature for key, (feature, _) in members.items()}
    return F.FeaturesDict(features), lambda rng: {k: make(rng) for k, (_, make) in members.items()}


def sequence(member, length=None, fewest=0, kind=F.Sequence):
    feature, make = member
    count = lambda rng: length or rng.integers(fewest, 4)  # noqa: E731
    return kind(feature, length), lambda rng: [make(rng) for _ in range(count(rng))]


def grey_jpeg(rng):
    file = io.BytesIO()
    PIL.Image.fromarray(numbers(rng, (24, 31), np.uint8)).save(file, "jpeg")
    return file.getvalue()


TEXT = F.Text(), lambda rng: "é\x1b" * rng.integers(3) + "word"
LABEL = F.ClassLabel(names=["ant", "bee", "çat"]), lambda rng: int(rng.integers(-1, 3))
FLAT = group(
    image=image((None, None, 3), encoding_format="jpeg"),
    label=LABEL,
    text=TEXT,
    grey_as_rgb=(F.Image(), grey_jpeg),
    mask=image((None, None, 1)),
    rgba=image((5, 4, 4)),
    depth=image((6, 5, 1), np.uint16),
    deep_rgb=image((3, 5, 3), np.uint16),
    distance=image((4, 3, 1), np.float32),
    box=(F.BBoxFeature(), lambda rng: F.BBox(0.1, 0.2, 0.5, 0.5 + rng.random() / 2)),
    audio=(F.Audio(), lambda rng: numbers(rng, [rng.integers(1, 9)], np.int64)),
    languages=(F.Translation(["en", "de"]), lambda rng: {"en": "yes", "de": "ja"}),
    nested=group(
        label=LABEL,
        unnamed=(F.ClassLabel(num_classes=4), lambda rng: 2),
        inner=group(scalar=(F.Scalar(np.float32), lambda rng: rng.random())),
        **{
            np.dtype(dtype).name: tensor((2, 3), dtype)
            for dtype in (np.bool_, np.int8, np.uint8, np.int32, np.int64, np.float16, np.float64)
        },
    ),
    free=tensor((None, 2), np.int16),
    raw=tensor((3, 2), np.float64, "bytes"),
    raw_free=tensor((2, None), np.uint64, "bytes"),
    zlib=tensor((4, 2), np.float32, "zlib"),
    zlib_free=(
        F.Tensor(shape=(None,), dtype=np.int32, encoding="zlib"),
        lambda rng: np.arange(rng.choice([0, 3, 5000]), dtype=np.int32) // 1000,
    ),
    zlib_dynamic=tensor((None, None, 2), np.bool_, "zlib"),
    words=sequence(group(text=TEXT, length=tensor((), np.int32), pair=tensor((2,), np.float32))),
    pair=sequence(LABEL, 2),
    frames=sequence(image((4, 4, 3)), fewest=1),
    packed=sequence(tensor((3,), np.int8, "zlib"), fewest=1),
    video=(F.Video((None, 4, 4, 3)), lambda rng: list(numbers(rng, (2, 4, 4, 3), np.uint8))),
)
UNEVEN = group(
    images=sequence(image((None, None, 3))),
    tensors=sequence(tensor((None, 2), np.int16, "zlib")),
)
# TFDS reads these only through TensorFlow.
RAGGED = group(
    two=sequence(sequence(tensor((), np.int32))),
    three=sequence(sequence(sequence(TEXT))),
    rows=sequence(group(points=sequence(tensor((2,), np.float32)), name=TEXT)),
    packed=sequence(sequence(tensor((2,), np.int16, "zlib"))),
    images=sequence(sequence(image((2, 3, 3)))),
    steps=sequence(group(action=tensor((2,), np.float32)), fewest=1, kind=F.Dataset),
    huge=tensor((2,), np.uint64),
    maybe=(F.Scalar(np.int32, optional=True), lambda rng: rng.choice([None, 5])),
)


def prepare(folder, name, schema, file_format):
    features, make = schema

    class Made(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.10.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, manager):
            return {split: self._generate_examples(count) for split, count in SPLITS.items()}

        def _generate_examples(self, count):
            rng = np.random.default_rng(count)
            return ((index, make(rng)) for index in range(count))

    Made.name = name
    builder = Made(data_dir=folder, file_format=file_format)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
    builder.download_and_prepare(download_config=config)
    return tfds.builder_from_directory(builder.data_dir)


def plain(value):
    """TensorFlow's values as dicts, lists and numbers."""
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if hasattr(value, "element_spec"):
        steps = list(map(plain, value))
        return {key: [step[key] for step in steps] for key in steps[0]}
    return value.to_list() if hasattr(value, "to_list") else np.asarray(value.numpy()).tolist()


def split_strings():
    choose = random.Random(0).choice
    bounds = ["", "", "0", "1", "2", "3", "7", "10", "25", "26", "30", "50", "100", "101"]
    bounds += ["-1", "-2", "-3", "-10", "-25", "-26", "-100", "1_0", "12.5", "-0.5", "."]

    def term():
        unit = choose(["", "%", "%", "shard"])
        parts = [choose(bounds) for _ in range(choose([1, 2, 2, 2, 2, 2, 2, 3]))]
        selector = ":".join(part and part + choose([unit, unit, unit, ""]) for part in parts)
        return choose([*SPLITS, "train", "train", "train", "all", "val"]) + f"[{selector}]"

    yield from [*SPLITS, "all", "all+test", "test + train[:2]", "", "train+", "train[1:2"]
    yield from (f"train[{index}shard]" for index in range(-4, 5))
    yield from (term() for _ in range(1500))
    yield from (f"{term()}+{term()}" for _ in range(200))


def records_of(builder, split):
    try:
        parts = builder.info.splits[split].file_instructions
    except (ValueError, TypeError, NotImplementedError, AssertionError):
        return None
    return [
        (os.path.basename(part.filename), record)
        for part in parts
        for record in range(part.skip, part.skip + part.take)
    ]


def main(folder):
    flat = prepare(folder, "flat", FLAT, "array_record")
    ragged = prepare(folder, "ragged", RAGGED, "tfrecord")
    uneven = prepare(folder, "uneven", UNEVEN, "array_record")
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    expected = {
        "flat": list(flat.as_data_source("all")),
        "sliced": list(flat.as_data_source("test[-3:]+train[30%:70%]")),
        "uneven": list(uneven.as_data_source("train")),
        "ragged": list(map(plain, ragged.as_dataset("train", read_config=in_order))),
        "splits": {split: records_of(flat, split) for split in split_strings()},
    }
    (folder / "expected.pickle").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
