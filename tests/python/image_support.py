"""Pictures and image files that the tests make for themselves."""

import functools
import io
import struct
import zlib

import numpy as np
from PIL import Image


@functools.cache
def picture(height, width, channels=3, seed=0):
    """Waves, hard edges and noise, so that a wrong pixel or filter shows."""
    rng = np.random.default_rng([seed, height, width])
    y, x = np.mgrid[:height, :width][..., None]
    waves = 90 * np.sin(x * rng.uniform(0, 0.5, channels) + y * rng.uniform(0, 0.5, channels))
    edges = 120 * ((x // 7 + y // 5 + np.arange(channels)) % 3 == 0)
    noisy = 90 + waves + edges + rng.normal(0, 12, (height, width, channels))
    pixels = noisy.clip(0, 255).astype(np.uint8)
    pixels.flags.writeable = False
    return pixels


def to_pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def from_pillow(image):
    return np.asarray(image).reshape(image.height, image.width, -1)


def encode(image, kind, **options):
    file = io.BytesIO()
    (to_pillow(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def open_in_pillow(file):
    return Image.open(io.BytesIO(file))


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def raw_png(samples, colour_type, depth, chunks=b"", interlaced=False):
    """The kinds of PNG that Pillow reads but does not write."""

    def scanline(row):
        if depth == 16:
            return b"\0" + row.astype(">u2").tobytes()
        bits = np.unpackbits(row.astype(np.uint8).reshape(-1, 1), axis=1)[:, 8 - depth :]
        return b"\0" + np.packbits(bits).tobytes()

    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    grids = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, dy, dx in grids for row in samples[y::dy, x::dx] if row.size]
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], depth, colour_type, 0, 0, interlaced)
    return (
        b"\x89PNG\r\n\x1a\n"
        + png_chunk(b"IHDR", header)
        + chunks
        + png_chunk(b"IDAT", zlib.compress(b"".join(map(scanline, rows))))
        + png_chunk(b"IEND", b"")
    )
