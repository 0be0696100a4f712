"""Each library's way from JPEGs to normalised float32 batches, as its own guide says is fastest.

Headrace and DALI always antialias. tf.data and OpenCV are faster without, and do so only where
they shrink a large photograph, which would otherwise come out as noise. tf.data's random crops are
about a sixth smaller than the others', which is to its advantage too.
"""

import dataclasses
import importlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import contestants
import image_inputs
from workload import Start

SIDE = 224
SHORTER_SIDE = 256
MEAN = np.array((0.485, 0.456, 0.406), np.float32)
STD = np.array((0.229, 0.224, 0.225), np.float32)
AREAS = (0.08, 1.0)
RATIOS = (3 / 4, 4 / 3)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Training takes a random resized crop and flips it; evaluation takes the centre."""

    training: bool = False
    large: bool = False
    scaled: bool = False  # Whether large photographs are decoded at an eighth of their size.

    @property
    def batch(self) -> int:
        return 4 if self.large else 64

    @property
    def shuffle_buffer(self) -> int:
        return 16 if self.large else 1024

    @property
    def needs_antialiasing(self) -> bool:
        return self.large and not self.scaled


def headrace(paths: list[str], recipe: Recipe) -> Start:
    import headrace as grain
    from headrace import ops

    def encoded() -> Any:
        if "array_record" not in paths[0]:
            return contestants._shuffled(grain, grain.sources.ImageFolderDataSource(paths[0]))
        ds = contestants._shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        return ds.map(
            ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")})
        )

    def start() -> Iterator[Any]:
        min_size = SHORTER_SIDE if recipe.scaled else None
        ds = encoded().seed(42).map(ops.DecodeImage("image", min_size=min_size))
        if recipe.training:
            ds = ds.random_map(ops.RandomResizedCrop("image", SIDE))
            ds = ds.random_map(ops.RandomFlip("image"))
        else:
            ds = ds.map(ops.Resize("image", SHORTER_SIDE)).map(ops.CenterCrop("image", SIDE))
        ds = ds.map(ops.Normalize("image", mean=MEAN.tolist(), std=STD.tolist()))
        return iter(ds.batch(recipe.batch))

    return start


def tf_data(paths: list[str], recipe: Recipe) -> Start:
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def random_window(shape: Any) -> Any:
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            shape,
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=RATIOS,
            area_range=AREAS,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        return tf.concat([corner[:2], size[:2]], 0)

    def centre_window(shape: Any) -> Any:
        side = tf.reduce_min(shape[:2]) * SIDE // SHORTER_SIDE
        return tf.concat([(shape[:2] - side) // 2, [side, side]], 0)

    def convert(record: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        ratio = 8 if recipe.scaled else 1
        shape = tf.io.extract_jpeg_shape(example["image"])
        window = random_window(shape) if recipe.training else centre_window(shape // ratio)
        image = tf.io.decode_and_crop_jpeg(example["image"], window, channels=3, ratio=ratio)
        if recipe.training:
            image = tf.image.random_flip_left_right(image)
        image = tf.image.resize(image, (SIDE, SIDE), antialias=recipe.needs_antialiasing)
        # Broadcasting over whole rows is several times as fast as over three channels.
        rows = tf.reshape(image, (SIDE, SIDE * 3))
        rows = (rows - np.tile(MEAN * 255, SIDE)) * np.tile(1 / (STD * 255), SIDE)
        return {"image": tf.reshape(rows, (SIDE, SIDE, 3)), "label": example["label"]}

    def start() -> Iterator[Any]:
        ds = tf.data.TFRecordDataset(paths, num_parallel_reads=tf.data.AUTOTUNE)
        ds = ds.shuffle(recipe.shuffle_buffer).repeat()
        ds = ds.map(convert, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
        return iter(ds.batch(recipe.batch, drop_remainder=True).prefetch(tf.data.AUTOTUNE))

    return start


def dali(paths: list[str], recipe: Recipe) -> Start:
    library: Any = importlib.import_module("nvidia.dali")  # Its type stubs refuse its guide's code.
    fn, tfrecord = library.fn, library.tfrecord
    indexes = list(map(image_inputs.dali_index, paths))

    def graph() -> Any:
        example = fn.readers.tfrecord(
            path=paths,
            index_path=indexes,
            features={
                "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "label": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
            },
            random_shuffle=True,
            initial_fill=recipe.shuffle_buffer,
        )
        if recipe.training:
            image = fn.decoders.image_random_crop(
                example["image"], random_area=AREAS, random_aspect_ratio=RATIOS
            )
        else:
            size = fn.peek_image_shape(example["image"], dtype=library.types.INT32)[:2]
            side = library.math.min(size[0], size[1]) * SIDE // SHORTER_SIDE
            image = fn.decoders.image_slice(
                example["image"],
                start=(size - side) // 2,
                shape=fn.stack(side, side),
                axis_names="HW",
            )
        image = fn.crop_mirror_normalize(
            fn.resize(image, size=(SIDE, SIDE)),
            mirror=fn.random.coin_flip() if recipe.training else 0,
            mean=(MEAN * 255).tolist(),
            std=(STD * 255).tolist(),
            output_layout="HWC",
        )
        return image, example["label"]

    def start() -> Iterator[Any]:
        pipeline = library.pipeline_def(graph)(
            batch_size=recipe.batch, num_threads=contestants.CORES, device_id=None, seed=42
        )
        while True:
            images, labels = pipeline.run()
            yield {"image": images.as_tensor(), "label": labels.as_array()}

    return start


def _random_window(height: int, width: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    for _ in range(10):
        area = height * width * rng.uniform(*AREAS)
        ratio = math.exp(rng.uniform(math.log(RATIOS[0]), math.log(RATIOS[1])))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if rows <= height and columns <= width:
            top, left = rng.integers((height - rows + 1, width - columns + 1))
            return top, left, rows, columns
    return _centre_window(height, width, min(height, width))


def _centre_window(height: int, width: int, side: int) -> tuple[int, int, int, int]:
    return (height - side) // 2, (width - side) // 2, side, side


def _with_opencv(record: bytes, rng: np.random.Generator, recipe: Recipe) -> dict[str, Any]:
    import cv2

    from example_message import Example

    cv2.setNumThreads(0)  # Each core has a worker already.
    features = Example.FromString(record).features.feature
    jpeg = np.frombuffer(features["image"].bytes_list.value[0], np.uint8)
    image: Any = cv2.imdecode(
        jpeg, cv2.IMREAD_REDUCED_COLOR_8 if recipe.scaled else cv2.IMREAD_COLOR
    )
    height, width = image.shape[:2]
    top, left, rows, columns = (
        _random_window(height, width, rng)
        if recipe.training
        else _centre_window(height, width, min(height, width) * SIDE // SHORTER_SIDE)
    )
    image = cv2.resize(
        image[top : top + rows, left : left + columns],
        (SIDE, SIDE),
        interpolation=cv2.INTER_AREA if recipe.needs_antialiasing else cv2.INTER_LINEAR,
    )
    if recipe.training and rng.random() < 0.5:
        image = cv2.flip(image, 1)
    image = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), _NORMALISED_LEVELS)
    return {"image": image, "label": features["label"].int64_list.value[0]}


_NORMALISED_LEVELS = (np.arange(256, dtype=np.float32).reshape(1, 256, 1) / 255 - MEAN) / STD


def grain_with_opencv(paths: list[str], recipe: Recipe) -> Start:
    import grain

    def start() -> Iterator[Any]:
        ds = contestants._shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        ds = ds.random_map(lambda record, rng: _with_opencv(record, rng, recipe), seed=42)
        return iter(contestants._tuned(grain, ds.batch(recipe.batch)))

    return start
