import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageDraw

import headrace as grain
from headrace import ops
from support import run_script

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGES = np.random.default_rng(0).integers(40, 200, (6, 128, 130, 3), np.uint8)
GREYS = IMAGES[..., 0]


@pytest.fixture
def texts(monkeypatch):
    """All that is written on the sheet."""
    written, write = [], ImageDraw.ImageDraw.text

    def record(pen, corner, text, *rest):
        written.append(text)
        write(pen, corner, text, *rest)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    return written


def place_of(image, sheet):
    """Where the sheet shows exactly this image, or None."""
    image = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
    pixels = np.asarray(sheet)
    reds = pixels[..., 0]
    starts = (reds[:, :-1] == image[0, 0, 0]) & (reds[:, 1:] == image[0, 1, 0])
    for top, left in np.argwhere(starts).tolist():
        if np.array_equal(pixels[top : top + image.shape[0], left : left + image.shape[1]], image):
            return top, left
    return None


def assert_shows(sheet, images):
    places = [place_of(image, sheet) for image in images]
    assert None not in places
    assert places == sorted(places)


def dataset(images=IMAGES):
    return grain.MapDataset.source([{"image": x, "label": n} for n, x in enumerate(images)])


@pytest.mark.parametrize("batches", [(), (1,), (3,), (4,), (3, 2)])
@pytest.mark.parametrize("images", [IMAGES, GREYS, GREYS[..., None]], ids=["RGB", "HW", "HW1"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x["image"],
        lambda x: (x["label"], x["image"]),
        lambda x: {"inputs": {"x": np.atleast_3d(x["image"]).transpose(2, 0, 1)}},
    ],
    ids=["dict", "bare", "tuple", "nested CHW"],
)
def test_every_arrangement_shows_the_same_pixels(arrange, images, batches):
    ds = dataset(images).map(arrange)
    for size in batches:
        ds = ds.batch(size)
    assert_shows(grain.preview(ds), images)


def test_plain_containers_are_shown_too():
    assert_shows(grain.preview(IMAGES), IMAGES)
    assert_shows(grain.preview({"image": GREYS[:3], "label": np.arange(3)}), GREYS[:3])
    assert_shows(grain.preview(map(Image.fromarray, IMAGES)), IMAGES)
    assert_shows(grain.preview(dataset().batch(4, batch_fn=list)), IMAGES)


def test_three_channels_beside_three_weights_are_no_batch():
    element = {"image": IMAGES[0].transpose(2, 0, 1), "label": np.float32([0, 1, 0])}
    assert_shows(grain.preview(grain.MapDataset.source([element])), IMAGES[:1])


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_normalize_is_undone_exactly(layout, dtype):
    ds = dataset().map(ops.Normalize("image", MEAN, STD, dtype=dtype, layout=layout))
    assert_shows(grain.preview(ds.to_iter_dataset().batch(4)), IMAGES)
    assert_shows(grain.preview(ds.map(lambda x: (x["image"], x["label"]))), IMAGES)


def test_normalize_is_found_wherever_it_is():
    in_levels = ops.Normalize("image", (120, 110, 100), (50, 60, 70), scale=1)
    loader = grain.DataLoader(
        data_source=list(dataset()),
        sampler=grain.samplers.IndexSampler(6, num_epochs=1),
        operations=[in_levels, grain.transforms.Batch(2)],
    )
    assert_shows(grain.preview(loader), IMAGES)
    assert_shows(grain.preview(iter(dataset().map(in_levels))), IMAGES)
    bare = grain.MapDataset.source(list(IMAGES)).map(ops.Normalize(None, MEAN, STD))
    assert_shows(grain.preview(bare), IMAGES)
    both = dataset().map(ops.Normalize("image", MEAN, STD, to="input")).map(ops.Select("input"))
    assert_shows(grain.preview(both), IMAGES)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x / 255,
        lambda x: np.float32(x / 127.5 - 1),
        lambda x: x.astype(ml_dtypes.bfloat16),
        lambda x: x.astype(np.int64),
    ],
)
def test_the_usual_ranges_are_recognised(convert):
    assert_shows(grain.preview(dataset(convert(IMAGES))), IMAGES)


def test_any_other_range_is_stretched_and_what_is_not_finite_stands_out(texts):
    image = IMAGES[0].copy()
    image[1, :3] = [[0] * 3, [255] * 3, [255, 0, 255]]
    values = image / 50 - 2
    values[1, 2, 0] = np.nan
    assert_shows(grain.preview([values]), [image])
    assert "black is -2, white is 3.1, magenta is not finite" in texts[0]


def test_small_images_show_each_pixel_and_large_ones_shrink():
    small = IMAGES[:2, :32, :32]
    assert_shows(grain.preview(small), small.repeat(4, 1).repeat(4, 2))
    assert max(grain.preview([np.zeros((3000, 20, 3), np.uint8), small[0]]).size) < 700


def test_a_mask_stands_beside_its_image():
    mask = np.zeros(IMAGES.shape[1:3], np.int32)
    mask[:, 60:], mask[64:, 60:] = 1, 2
    image = np.full_like(IMAGES[0], 100)
    sheet = grain.preview([{"boxes": np.ones((9, 4)), "segmentation": mask, "image": image}])
    top, left = place_of(image, sheet)
    colours = [sheet.getpixel((left + 133 + x, top + y)) for x, y in [(9, 9), (99, 9), (99, 99)]]
    assert colours[0] == (35, 35, 35)
    assert len(set(colours)) == 3


def test_field_picks_the_image_and_the_others_follow():
    element = {"a": IMAGES[0], "b": IMAGES[1]}
    assert_shows(grain.preview(element), IMAGES[:2])
    assert_shows(grain.preview(element, field="b"), IMAGES[1::-1])


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (np.int64(1), "dog"),
        (-1, "-1"),
        (np.float32([0, 0, 1]), "eel"),
        (np.float32([0.25, 0, 0.75]), "75% eel\n25% cat"),
        (np.float32([0.05, 0.9, 0.05]), "90% dog"),
        ([1, 1, 0], "cat, dog"),
        (0.125, "0.125"),
        (b"two\nlines\xff", "two lines\ufffd"),
    ],
)
def test_labels_are_named(label, text, texts):
    ds = grain.MapDataset.source([{"id": 7, "image": IMAGES[0], "label": label}])
    for each in (ds, ds.batch(1)) if not isinstance(label, list) else (ds,):
        texts.clear()
        grain.preview(each, classes=["cat", "dog", "eel"])
        assert texts[1:] == text.splitlines()


def test_a_folder_lends_its_classes(tmp_path, texts):
    for name, image in zip(["cat", "d\udce9g", "long" * 50], IMAGES, strict=False):
        (tmp_path / name).mkdir()
        Image.fromarray(image).save(tmp_path / name / "1.png")
    ds = grain.MapDataset.source(grain.sources.ImageFolderDataSource(tmp_path))
    with pytest.raises(ValueError, match=r"'image': bytes.*ops\.DecodeImage"):
        grain.preview(ds.batch(2))
    sheet = grain.preview(ds.map(ops.DecodeImage("image")).repeat(), tmp_path / "out", count=4)
    assert [text[:4] for text in texts[1:]] == ["cat", "d?g", "long", "cat"]
    assert texts[3].endswith("…")
    assert_shows(Image.open(tmp_path / "out"), IMAGES[:3])
    assert sheet._repr_png_().startswith(b"\x89PNG")


def test_what_cannot_be_shown_is_explained():
    with pytest.raises(ValueError, match=r"no image to preview in 'ids': int64 \(4, 50\)"):
        grain.preview(grain.MapDataset.source([{"ids": np.arange(50)}] * 4).batch(4))
    with pytest.raises(ValueError, match="empty"):
        grain.preview(dataset().filter(lambda x: False))
    with pytest.raises(KeyError, match="'image', 'label'"):
        grain.preview(dataset(), field="photo")
    with pytest.raises(ValueError, match="from 1 to 256"):
        grain.preview(dataset(), count=0)


def test_pillow_is_named_where_it_is_missing():
    code = "import sys; sys.modules['PIL'] = None; import headrace; headrace.preview([])"
    assert "`preview` needs Pillow" in run_script(code, status=1).stderr
