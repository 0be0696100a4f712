"""RandomApply, RandomChoice and Choose, and random operators in whole pipelines."""

import copy
import dataclasses
import io
import json
import pickle

import grain
import numpy as np
import pytest
from PIL import Image

import headrace
from augment_support import assert_share, chained, noise, run, samples
from headrace import ops, records
from support import assert_same, block_size, write_array_record


def add(amount):
    return ops.Scale("x", 1, amount)


def elements(count=11):
    return [
        {
            "image": noise(9 + i % 4, 14 - i % 3, 3, seed=i),
            "mask": noise(9 + i % 4, 14 - i % 3, seed=i).astype(np.int32),
            "action": i % 3,
            "note": {"anything": [i]},
        }
        for i in range(count)
    ]


RECIPE = [
    ops.RandomApply([ops.ColorJitter("image", 0.4, 0.4, 0.4, 0.1), ops.Invert("image")], 0.6),
    ops.Equalize("image"),
    ops.Choose(
        "action",
        [
            None,
            ops.RandomRotation("image", 40, expand=True, masks="mask"),
            ops.RandomChoice([ops.GaussianBlur("image", 3), ops.Grayscale("image", to="gray")]),
        ],
    ),
    ops.RandAugment("image", masks="mask", interpolation="bicubic"),
    ops.RandomErasing("image", value="random"),
]


def in_grain(operators, items, stream):
    """Grain calls each operator as a plain function, and only knows its own classes."""
    dataset = grain.MapDataset.source(items).seed(3)
    dataset = dataset.to_iter_dataset() if stream else dataset
    for operator in operators:
        is_random = isinstance(operator, headrace.transforms.RandomMap)
        dataset = (dataset.random_map if is_random else dataset.map)(operator.__call__)
    return list(dataset)


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("stream", [False, True])
def test_the_engine_gives_what_plain_calls_give_and_resumes_anywhere(slots, stream):
    items = elements()
    untouched, expected = copy.deepcopy(items), in_grain(RECIPE, items, stream)
    source = headrace.MapDataset.source(items).seed(3)
    dataset = chained(source.to_iter_dataset() if stream else source, RECIPE)

    with block_size(slots):
        iterator = iter(dataset)
        for position, element in enumerate(expected):
            resumed = iter(dataset)
            resumed.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(resumed), expected[position:])
            assert_same(next(iterator), element)
    assert_same(items, untouched)


def test_operators_pickle_compare_and_hash():
    table = {"a": [ops.MixUp("x")], 3: ops.RandomAffine("x", 5, [0.1, 0.1], [1, 2], 4)}
    for operator in [*RECIPE, ops.Choose("k", table), ops.Affine("x", 1, [1, 2], fill=[1, 2, 3])]:
        for twin in (pickle.loads(pickle.dumps(operator)), dataclasses.replace(operator)):
            assert twin == operator
            assert hash(twin) == hash(operator)
    twins = pickle.loads(pickle.dumps(RECIPE))
    assert_same(in_grain(twins, elements(), False), in_grain(RECIPE, elements(), False))


def test_a_native_pipeline_keeps_the_fields_that_branches_read(tmp_path):
    rows = [
        {"raw": noise(64, 64, 3, seed=i).tobytes(), "action": i % 2, "label": i % 5, "unused": 1}
        for i in range(96)
    ]
    path = tmp_path / "images.array_record"
    write_array_record(path, map(records.encode_example, rows))
    features = {key: ops.Feature(bytes if key == "raw" else "int64") for key in rows[0]}
    decode = ops.DecodeRaw("raw", "uint8", (64, 64, 3), to="image")
    steps = [
        ops.ParseExample(features),
        ops.Choose("action", [decode, [decode, ops.RandAugment("image")]]),
        ops.Select("image", "label"),
    ]
    mix = ops.RandomChoice([ops.MixUp("image", num_classes=5), ops.CutMix("image", num_classes=5)])
    source = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path)).seed(1)
    dataset = chained(source, steps).batch(32).random_map(mix)
    by_calls = source.map(steps[0].__call__).random_map(steps[1].__call__).map(steps[2].__call__)
    expected = list(by_calls.batch(32).random_map(mix.__call__))

    assert "python" not in dataset.explain().lower()
    assert "RandAugment(image)" in dataset.explain()
    for threads in (1, 4):
        assert_same(list(dataset.with_resources(threads=threads)), expected)


def test_the_image_operators_run_inside_a_choice():
    def encoded(image, kind):
        file = io.BytesIO()
        Image.fromarray(image).save(file, kind)
        return file.getvalue()

    pictures = [noise(12, 12, 3, seed=i) for i in range(6)]
    items = [
        {"image": encoded(picture, "BMP" if i % 3 else "PNG"), "flip": i % 2}
        for i, picture in enumerate(pictures)
    ]
    flip = ops.Choose("flip", [ops.CenterCrop("image", 8), ops.RandomFlip("image", 1)])
    operator = ops.RandomApply([ops.DecodeImage("image"), flip], 1)
    results = headrace.MapDataset.source(items).random_map(operator, seed=0)

    assert_same(
        [result["image"] for result in results],
        [picture[:, ::-1] if i % 2 else picture[2:10, 2:10] for i, picture in enumerate(pictures)],
    )


def test_choices_have_their_probabilities_and_nest():
    inner = ops.RandomChoice([add(1), [add(1), add(1)], None, add(9)], [1, 2, 5, 0])
    operator = ops.RandomApply([add(10), inner], 0.8)
    values = np.array([result["x"] for result in samples(operator, {"x": 0.0}, 4000)])

    for value, probability in {0: 0.2, 10: 0.5, 11: 0.1, 12: 0.2, 19: 0}.items():
        assert_share(values == value, probability)


def test_inner_operators_draw_independently():
    operator = ops.RandomApply([ops.RandomApply(add(1)), ops.RandomApply(add(2))])
    values = np.array([result["x"] for result in samples(operator, {"x": 0.0}, 4000)])

    for value in (1, 2, 3):
        assert_share(values == value, 1 / 8)


@pytest.mark.parametrize(
    ("action", "expected"),
    [("one", 1), (b"one", 1), (-7, 2), (np.int8(-7), 2), (np.array([-7]), 2), (True, 0)],
)
def test_choose_looks_up_integers_and_strings(action, expected):
    choose = ops.Choose("action", {"one": add(1), np.int64(-7): [add(1), add(1)], 1: None})

    assert_same(run(choose, {"x": 0.0, "action": action})["action"], action)
    assert run(choose, {"x": 0.0, "action": action})["x"] == expected


@pytest.mark.parametrize("slots", [1, 64])
def test_a_bad_element_fails_alone(slots):
    actions = [0, 2, -1, 1, "up", 0.0, [0, 0], np.uint64(2**64 - 1), 0]
    source = headrace.MapDataset.source([{"x": 0.0, "action": action} for action in actions])
    choose = ops.Choose("action", [add(1), ops.Invert("x")])

    with block_size(slots):
        iterator = iter(source.random_map(choose, seed=0))
        assert next(iterator)["x"] == 1
        for error, message in [
            (ValueError, "field 'action': no operator is given for 2"),
            (ValueError, "for -1"),
            (TypeError, "field 'x'.*uint8"),
            (ValueError, "for 'up'"),
            (TypeError, "one integer or string"),
            (TypeError, "one integer or string"),
            (ValueError, "for 18446744073709551615"),
        ]:
            with pytest.raises(error, match=message):
                next(iterator)
        assert next(iterator)["x"] == 1


def nested(depth, copies=1):
    operator = add(1)
    for _ in range(depth):
        operator = ops.RandomApply([operator] * copies, 1)
    return operator


class Overridden(ops.Invert):
    def map(self, element):
        return element


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ops.RandomApply(lambda x: x), TypeError, "native operators"),
        (lambda: ops.RandomApply(Overridden("x")), TypeError, "native operators"),
        (lambda: ops.RandomApply([]), ValueError, "no operators"),
        (lambda: ops.RandomApply(add(1), 2), ValueError, "`p`"),
        (lambda: ops.RandomChoice(add(1)), TypeError, "list"),
        (lambda: ops.RandomChoice([add(1)], [1, 1]), ValueError, "`p`"),
        (lambda: ops.RandomChoice([add(1)], [0]), ValueError, "positive"),
        (lambda: ops.Choose("k", {}), ValueError, "no operators"),
        (lambda: ops.Choose("k", {0.5: add(1)}), TypeError, "integers or strings"),
        (lambda: ops.Choose(["a", "b"], [add(1)]), TypeError, "one key"),
        (lambda: nested(33), ValueError, "32 deep"),
        (lambda: nested(3, copies=30), ValueError, "10,000"),
    ],
)
def test_bad_choices_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_the_deepest_nesting_runs():
    assert run(nested(32), {"x": 0.0})["x"] == 1
