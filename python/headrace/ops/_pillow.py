"""Decodes the formats that the engine leaves to Pillow. The engine calls this from its threads."""

import io

_ORIENTATION_TAG = 0x112


def decode(
    file: bytes, mode: str, applies_exif: bool, wants_pixels: bool
) -> tuple[int, int, bytes] | str:
    """The height, the width and the pixels; or else the cause of the failure."""
    unknown = f"the image, which begins with {file[:12]!r}, is no JPEG, PNG or WebP"
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return f"{unknown}; other formats need Pillow: pip install pillow"
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # That one runs Ghostscript.
    try:
        with Image.open(io.BytesIO(file), formats=formats) as image:
            # Whether the size allows for the orientation yet depends on the format.
            is_turned = applies_exif and image.getexif().get(_ORIENTATION_TAG, 1) != 1
            if not wants_pixels and not is_turned:
                return image.height, image.width, b""
            image.load()
            if is_turned:
                ImageOps.exif_transpose(image, in_place=True)
            if mode == "P" and image.mode not in ("P", "L", "1"):
                return f"mode 'P' needs a palette image or a grey one, not mode {image.mode!r}"
            target = "L" if mode == "P" and image.mode != "P" else mode
            return image.height, image.width, image.convert(target).tobytes()
    except Image.UnidentifiedImageError:
        return f"{unknown}, nor of a format that Pillow knows"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise errors of many types on damaged files.
        return f"Pillow cannot decode the image: {error}"
