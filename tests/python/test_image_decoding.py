import pickle
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import headrace
from headrace import ops, records
from image_support import (
    encode,
    from_pillow,
    open_in_pillow,
    picture,
    png_chunk,
    raw_png,
    to_pillow,
)
from support import assert_same, run_script

RGB, RGBA, GREY = (picture(45, 61, channels) for channels in (3, 4, 1))
DEEP = picture(45, 61, 4).astype(np.uint16) * 251


def cmyk_jpeg(**options):
    return encode(Image.frombytes("CMYK", (61, 45), RGBA.tobytes()), "JPEG", **options)


def ycck_jpeg():
    file = bytearray(cmyk_jpeg())
    file[file.index(b"Adobe") + 11] = 2  # The transform that the samples are said to have had.
    return bytes(file)


def opencv_jpeg(pixels, sampling, *flags):
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    flags = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor, *flags]
    return cv2.imencode(".jpg", pixels, flags)[1].tobytes()


def animation(kind, **options):
    frames = [to_pillow(picture(45, 61, seed=seed)) for seed in range(3)]
    return encode(frames[0], kind, save_all=True, append_images=frames[1:], **options)


PALETTE = to_pillow(RGB).quantize(200)
FILES = {
    "jpeg 4:4:4": encode(RGB, "JPEG", subsampling=0),
    "jpeg 4:2:0": encode(RGB, "JPEG", subsampling=2, optimize=True),
    "jpeg 4:1:1": opencv_jpeg(RGB, 411),
    "jpeg of rgb": encode(RGB, "JPEG", keep_rgb=True),
    "jpeg progressive": encode(RGB, "JPEG", progressive=True),
    "jpeg grey": encode(GREY, "JPEG"),
    "jpeg cmyk": cmyk_jpeg(),
    "jpeg ycck": ycck_jpeg(),
    "jpeg with a trailer": encode(RGB, "JPEG") + b"a camera's notes",
    "jpeg of one pixel": encode(RGB[:1, :1], "JPEG"),
    "png": encode(RGB, "PNG"),
    "png with alpha": encode(RGBA, "PNG"),
    "png grey": encode(GREY, "PNG"),
    "png grey with alpha": encode(RGBA[..., :2], "PNG"),
    "png with a clear colour": encode(RGB, "PNG", transparency=tuple(RGB[3, 4].tolist())),
    "png with a clear grey": encode(GREY, "PNG", transparency=int(GREY[3, 4, 0])),
    "png palette": encode(PALETTE, "PNG"),
    "png palette with alpha": encode(PALETTE, "PNG", transparency=bytes(range(150))),
    "png palette of 2 bits": encode(to_pillow(RGB).quantize(4), "PNG", bits=2),
    "png of 1 bit": raw_png(GREY >> 7, 0, 1),
    "png of 4 bits": raw_png(GREY >> 4, 0, 4),
    "png interlaced": raw_png(RGB, 2, 8, interlaced=True),
    "png with gamma": raw_png(RGB, 2, 8, png_chunk(b"gAMA", struct.pack(">I", 20000))),
    "png 16-bit grey": raw_png(GREY.astype(np.uint16) * 2, 0, 16),
    "png 16-bit grey with alpha": raw_png(DEEP[..., :2], 4, 16),
    "png 16-bit": raw_png(DEEP[..., :3], 2, 16),
    "png 16-bit with alpha": raw_png(DEEP, 6, 16, interlaced=True),
    "png animated": animation("PNG"),
    "webp": encode(RGB, "WEBP"),
    "webp with alpha": encode(RGBA, "WEBP"),
    "webp lossless": encode(RGBA, "WEBP", lossless=True),
    "webp animated": animation("WEBP"),
    "bmp": encode(RGB, "BMP"),
    "gif": animation("GIF"),
    "tiff": encode(RGBA, "TIFF", compression="tiff_lzw"),
}


def crop_of(file, seed, **options):
    """A window that the fused path decodes, and the same window of the whole image."""
    decode = ops.DecodeImage(None, **options)
    whole = decode(file)
    rng = np.random.default_rng(seed)
    crop = ops.RandomCrop(None, [rng.integers(1, side + 1) for side in whole.shape[:2]])
    fused = headrace.MapDataset.source([file]).map(decode).random_map(crop, seed=seed)
    return fused[0], headrace.MapDataset.source([whole]).random_map(crop, seed=seed)[0]


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_every_kind_of_file_is_as_pillow_converts_it(mode):
    decoded = headrace.MapDataset.source(list(FILES.values())).map(ops.DecodeImage(None, mode=mode))
    for (name, file), pixels in zip(FILES.items(), decoded, strict=True):
        expected = from_pillow(open_in_pillow(file).convert(mode))
        np.testing.assert_array_equal(pixels, expected, name, strict=True)
        assert_same(*crop_of(file, 1, mode=mode))


def test_mode_p_gives_a_masks_own_values():
    decode = ops.DecodeImage(None, mode="P")
    for name in (
        "png palette",
        "png palette with alpha",
        "png palette of 2 bits",
        "png grey",
        "gif",
    ):
        assert_same(decode(FILES[name]), from_pillow(open_in_pillow(FILES[name])))
    assert_same(decode(raw_png(GREY, 0, 16)), GREY)
    for name in ("png", "jpeg 4:4:4", "webp", "bmp", "png 16-bit grey"):
        with pytest.raises(headrace.DataError, match="mode 'P'"):
            decode(FILES[name])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_on_request(kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x10F], exif[0x112] = "A maker", orientation
    file = encode(RGB, kind, exif=exif)
    upright = ImageOps.exif_transpose(open_in_pillow(file))
    assert_same(ops.DecodeImage(None, apply_exif=True)(file), from_pillow(upright))
    assert_same(ops.DecodeImage(None)(file), from_pillow(open_in_pillow(file).convert("RGB")))
    for seed in range(3):
        assert_same(*crop_of(file, seed, apply_exif=True))


@given(
    height=st.integers(1, 90),
    width=st.integers(1, 90),
    sampling=st.sampled_from([444, 422, 420, 440, 411]),
    quality=st.sampled_from([5, 75, 100]),
    progressive=st.booleans(),
    optimized=st.booleans(),
    restarts=st.sampled_from([0, 0, 1, 5]),
    min_size=st.none() | st.integers(1, 30),
    seed=st.integers(0, 2**31),
)
def test_a_window_of_a_jpeg_has_the_pixels_of_the_whole(
    height, width, sampling, quality, progressive, optimized, restarts, min_size, seed
):
    flags = [
        *(cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_PROGRESSIVE, progressive),
        *(cv2.IMWRITE_JPEG_OPTIMIZE, optimized, cv2.IMWRITE_JPEG_RST_INTERVAL, restarts),
    ]
    file = opencv_jpeg(picture(height, width), sampling, *map(int, flags))
    expected = open_in_pillow(file)
    if min_size:
        expected.draft("RGB", (min_size, min_size))
    assert_same(ops.DecodeImage(None, min_size=min_size)(file), from_pillow(expected))
    for i in range(12):
        assert_same(*crop_of(file, seed + i, min_size=min_size))


def test_windows_of_a_progressive_jpeg_that_leaves_scans_out():
    file = encode(picture(90, 120), "JPEG", progressive=True)
    scans = [at for at in range(len(file)) if file.startswith(b"\xff\xda", at)]
    for seed, end in enumerate(scans[1:] * 5):
        assert_same(*crop_of(file[:end] + b"\xff\xd9", seed))


def test_photographs_are_as_pillow_decodes_them(shared_data):
    for seed, path in enumerate(sorted((shared_data / "photos").glob("*/*.jpg"))[::3]):
        file = path.read_bytes()
        assert_same(ops.DecodeImage(None)(file), from_pillow(open_in_pillow(file).convert("RGB")))
        assert_same(*crop_of(file, seed))


@pytest.mark.parametrize(
    "name", ["jpeg 4:4:4", "jpeg 4:2:0", "jpeg progressive", "png", "webp", "webp lossless", "bmp"]
)
def test_a_file_that_is_cut_fails_whatever_the_crop(name):
    file = FILES[name]
    spare = 21 if name == "png" else 3  # Their pixels are whole without the last bytes.
    cuts = [*range(0, len(file) - spare, len(file) // 60), len(file) - spare]
    decoded = headrace.MapDataset.source([file[:cut] for cut in cuts]).map(ops.DecodeImage(None))
    for ds in (decoded, decoded.map(ops.CenterCrop(None, 2))):
        for index in range(len(cuts)):
            with pytest.raises(headrace.DataError) as raised:
                ds[index]
            assert raised.value.record == index


def test_a_jpeg_that_only_lacks_its_end_marker_is_whole():
    file = FILES["jpeg 4:2:0"]
    assert_same(ops.DecodeImage(None)(file[:-2]), ops.DecodeImage(None)(file))
    assert_same(*crop_of(file[:-2], 0))


@given(st.sampled_from(list(FILES)), st.integers(0, 2**31))
def test_a_damaged_file_gives_an_image_or_a_data_error(name, seed):
    rng = np.random.default_rng(seed)
    file = np.frombuffer(FILES[name], np.uint8).copy()
    file[rng.integers(len(file), size=3)] = rng.integers(256, size=3)
    try:
        fused, separate = crop_of(file.tobytes(), seed)
    except headrace.DataError:
        return
    assert_same(fused, separate)


def claiming_size(name, side):
    file = FILES[name]
    if name == "png":
        return (
            file[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + file[24:29]) + file[33:]
        )
    if name == "bmp":
        return file[:18] + struct.pack("<II", side, side) + file[26:]
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", side, side) + file[at + 4 :]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "begins with b'<html>"),
        (FILES["jpeg 4:4:4"][:-100], "JPEG is cut short"),
        (claiming_size("jpeg 4:4:4", 60_000), "60000 x 60000 .* HEADRACE_MAX_IMAGE_BYTES"),
        (claiming_size("png", 60_000), "60000 x 60000 .* HEADRACE_MAX_IMAGE_BYTES"),
        (claiming_size("bmp", 60_000), "exceeds limit"),
    ],
    ids=["empty", "html", "cut", "huge jpeg", "huge png", "huge bmp"],
)
def test_a_bad_image_names_its_record_and_can_be_skipped(tmp_path, file, cause):
    path = tmp_path / "images.array_record"
    with records.ArrayRecordWriter(path) as writer:
        for label, image in enumerate([FILES["png"], file, FILES["jpeg grey"]]):
            writer.write(records.encode_example({"image": image, "label": label}))
    ds = (
        headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
        .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
        .map(ops.DecodeImage("image"))
        .random_map(ops.RandomResizedCrop("image", 8), seed=0)
    )
    with pytest.raises(headrace.DataError, match=cause) as raised:
        list(ds)
    assert (raised.value.path, raised.value.record) == (str(path), 1)
    assert [element["label"] for element in ds.skip_errors()] == [0, 2]


def test_the_size_limit_is_adjustable(monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_IMAGE_BYTES", str(4 * 45 * 61))
    assert ops.DecodeImage(None)(FILES["webp"]).shape == (45, 61, 3)
    with pytest.raises(headrace.DataError, match="62 x 45"):
        ops.Resize(None, (45, 62))(RGB)
    with pytest.raises(headrace.DataError, match="62 x 45"):
        ops.DecodeImage(None)(encode(picture(45, 62), "TIFF"))


def test_a_jpeg_of_endless_scans_is_refused():
    file = FILES["jpeg progressive"]
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    with pytest.raises(headrace.DataError, match="limit of 500 scans"):
        ops.DecodeImage(None)(file[:-2] + last_scan * 500 + file[-2:])


def test_a_file_may_come_as_any_kind_of_bytes():
    file, decode = FILES["png"], ops.DecodeImage(None)
    for form in (bytearray(file), np.frombuffer(file, np.uint8), np.array([file], object)):
        assert_same(decode(form), RGB)
    with pytest.raises(TypeError, match="bytes of one image file"):
        decode("cat.png")


def test_only_other_formats_need_pillow(tmp_path):
    (tmp_path / "files").write_bytes(pickle.dumps([FILES["webp"], FILES["bmp"]]))
    result = run_script(
        f"""
        import pathlib, pickle, sys
        sys.modules["PIL"] = None
        from headrace import ops
        for file in pickle.loads(pathlib.Path({str(tmp_path / "files")!r}).read_bytes()):
            print(ops.DecodeImage(None)(file).shape)
        """,
        status=1,
    )
    assert result.stdout == "(45, 61, 3)\n"
    assert "pip install pillow" in result.stderr


def test_a_script_may_end_while_pillow_is_decoding(tmp_path):
    (tmp_path / "file").write_bytes(encode(picture(600, 600), "TIFF", compression="tiff_lzw"))
    result = run_script(
        f"""
        import pathlib, headrace
        file = pathlib.Path({str(tmp_path / "file")!r}).read_bytes()
        ds = headrace.MapDataset.source([file]).repeat().map(headrace.ops.DecodeImage(None))
        iterator = iter(ds.batch(4))
        print(next(iterator).shape)
        """
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "(4, 600, 600, 3)\n", "")
