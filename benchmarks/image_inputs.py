"""The image benchmarks' files, made once from a folder of photographs.

A record's label is its number, so that a check can tell which JPEG an image came from.
"""

import functools
import hashlib
import os
import pathlib
import random
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

import inputs

COUNTS = {"photos": 2048, "large-photos": 64}

_VARIABLE = "HEADRACE_BENCH_PHOTOS"
_BESIDE_CHECKOUT = pathlib.Path(__file__).parents[2] / "shared" / "data" / "photos"
_IMAGENET_SIZES = [(500, 375)] * 5 + [(500, 333), (500, 400), (375, 500), (333, 500)]
_TILE = (1344, 1008)  # Three by three of these are a phone's 12 megapixels.


@functools.cache
def _originals() -> list[pathlib.Path]:
    folder = pathlib.Path(os.environ.get(_VARIABLE, _BESIDE_CHECKOUT)).resolve()
    suffixes = (".jpg", ".jpeg", ".png", ".webp")
    found = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in suffixes)
    if not found:
        sys.exit(
            f"The image workloads are made from photographs, and {folder} has none. "
            f"Set {_VARIABLE} to a folder with a few dozen, each about 1,000 pixels wide or more."
        )
    return found


@functools.lru_cache(64)
def _photograph(path: pathlib.Path) -> Any:
    from PIL import Image

    image = Image.open(path).convert("RGB")
    image.thumbnail((2000, 2000))
    return image


def _view(path: pathlib.Path, size: tuple[int, int], least: float, rng: random.Random) -> Any:
    """A random part of a photograph, at least `least` as wide as the widest that has this shape."""
    from PIL import Image

    image = _photograph(path)
    zoom = min(image.width / size[0], image.height / size[1]) * rng.uniform(least, 1)
    width, height = size[0] * zoom, size[1] * zoom
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, left + width, top + height))


def _write_like_imagenet(target: pathlib.Path, number: int) -> None:
    rng = random.Random(number)
    original = _originals()[number * len(_originals()) // COUNTS["photos"]]
    image = _view(original, rng.choice(_IMAGENET_SIZES), 0.6, rng)
    if rng.random() < 0.02:
        image = image.convert("L")
    subsampling = "4:2:0" if rng.random() < 0.2 else "4:4:4"
    image.save(target, quality=rng.choice((96, 97)), subsampling=subsampling)


def _write_large(target: pathlib.Path, number: int) -> None:
    """A mosaic, since one enlarged photograph would be too smooth, and too cheap to decode."""
    from PIL import Image

    rng = random.Random(number)
    originals = rng.sample(_originals(), min(9, len(_originals())))
    mosaic = Image.new("RGB", (3 * _TILE[0], 3 * _TILE[1]))
    for tile in range(9):
        view = _view(originals[tile % len(originals)], _TILE, 0.9, rng)
        mosaic.paste(view, (tile % 3 * _TILE[0], tile // 3 * _TILE[1]))
    mosaic.save(target, quality=94, subsampling="4:2:0")


_WRITERS: dict[str, Callable[[pathlib.Path, int], None]] = {
    "photos": _write_like_imagenet,
    "large-photos": _write_large,
}


def _stem(kind: str) -> str:
    """Other originals give other names, so that no stale file is measured."""
    listing = b"\0".join(map(os.fsencode, _originals()))
    return f"{kind}-{hashlib.sha256(listing).hexdigest()[:8]}"


def jpeg_path(kind: str, number: int) -> pathlib.Path:
    """Each JPEG is a class of its own, so that its label in an image folder is its number too."""
    return inputs.FOLDER / _stem(kind) / f"{number:05d}" / "photo.jpg"


def _folder(kind: str) -> pathlib.Path:
    folder = inputs.FOLDER / _stem(kind)
    done = folder.with_suffix(".done")
    if not done.exists():
        print(f"Writing {folder.name}", flush=True)
        for number in range(COUNTS[kind]):
            target = jpeg_path(kind, number)
            target.parent.mkdir(parents=True, exist_ok=True)
            _WRITERS[kind](target, number)
        done.touch()
    return folder


def _examples(kind: str) -> Iterator[bytes]:
    from headrace import records

    for number in range(COUNTS[kind]):
        jpeg = jpeg_path(kind, number).read_bytes()
        yield records.encode_example({"image": jpeg, "label": number})


def prepare(data: str) -> list[str]:
    """`data` is a key of `COUNTS`, a dot, and `array_record`, `tfrecord` or `folder`."""
    kind, container = data.split(".")
    folder = _folder(kind)
    if container == "folder":
        return [str(folder)]
    return inputs.prepare(f"{folder.name}.{container}", lambda: _examples(kind))


def dali_index(tfrecord: str) -> str:
    """Writes the list of offsets and sizes without which DALI reads no TFRecord file."""
    lines, offset = [], 0
    with open(tfrecord, "rb") as file:
        while header := file.read(8):
            size = struct.unpack("<Q", header)[0] + 16  # The length and two checksums.
            lines.append(f"{offset} {size}\n")
            offset = file.seek(offset + size)
    index = pathlib.Path(f"{tfrecord}.idx")
    index.write_text("".join(lines))
    return str(index)
