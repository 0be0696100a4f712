"""Lays the examples out on a sheet."""

import functools
import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from headrace._preview._captions import Caption, caption_of
from headrace._preview._examples import Example, Picture
from headrace._preview._levels import colour_of, overlay, to_levels
from headrace._preview._pipeline import Facts

_PAPER, _WELL, _INK, _FAINT_INK = "#ffffff", "#eef0f3", "#1f2328", "#656d76"
_MARGIN, _GUTTER, _SEAM = 20, 14, 3
_LINE, _BAR = 19, 4
_SMALLEST_PANEL, _LARGEST_PANEL = 128, 256
_NARROWEST_SHEET = 520

Size = tuple[int, int]


@functools.cache
def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 13)  # It has more scripts than Pillow's own.
    except OSError:
        return ImageFont.load_default(14)


def _write(pen: ImageDraw.ImageDraw, corner: Size, text: str, width: int, ink: str) -> None:
    text = " ".join(text[:200].encode(errors="replace").decode().split())
    if _font().getlength(text) > width:
        while text and _font().getlength(text + "…") > width:
            text = text[:-1]
        text += "…"
    pen.text(corner, text, ink, _font())


def _render(examples: list[Example], facts: Facts) -> tuple[list[list[np.ndarray]], list[str]]:
    """The levels of each example's pictures, and a line about each field."""
    fields: dict[str, list[Picture]] = {}
    for example in examples:
        for picture in example.pictures:
            fields.setdefault(picture.key, []).append(picture)
    levels: dict[int, np.ndarray] = {}
    lines = []
    for key, pictures in fields.items():
        remark = "a colour for each label"
        if images := [picture for picture in pictures if not picture.is_mask]:
            shown, remark = to_levels(key, [each.pixels for each in images], facts.normalizations)
            levels.update(zip(map(id, images), shown, strict=True))
        varies = len({picture.pixels.shape for picture in pictures}) > 1
        notes = [key, pictures[0].summary + " and other sizes" * varies, remark]
        lines.append(" · ".join(filter(None, notes)))
    return [
        [
            overlay(each.pixels, levels[id(example.pictures[0])])
            if each.is_mask
            else levels[id(each)]
            for each in example.pictures
        ]
        for example in examples
    ], lines


def _fitted(levels: np.ndarray) -> Image.Image:
    """Small images grow by a whole factor, so that each pixel can be seen."""
    image = Image.fromarray(levels)
    if (zoom := math.ceil(_SMALLEST_PANEL / max(image.size))) > 1:
        return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((_LARGEST_PANEL, _LARGEST_PANEL), Image.Resampling.LANCZOS)
    return image


def _tile(images: list[Image.Image], caption: Caption, panel: Size, size: Size) -> Image.Image:
    tile = Image.new("RGB", size, _PAPER)
    for number, image in enumerate(images):
        left = number * (panel[0] + _SEAM)
        tile.paste(_WELL, (left, 0, left + panel[0], panel[1]))
        corner = left + (panel[0] - image.width) // 2, (panel[1] - image.height) // 2
        tile.paste(image, corner, image if image.mode == "RGBA" else None)
    start, top = 0.0, panel[1] + _SEAM
    for label, share in caption.shares.items():
        end = start + share * size[0]
        tile.paste(colour_of(label), (round(start), top, round(end), top + _BAR))
        start = end
    text_top = top + (_BAR if caption.shares else 0) + _SEAM
    for number, line in enumerate(caption.text.splitlines()):
        _write(ImageDraw.Draw(tile), (0, text_top + number * _LINE), line, size[0], _INK)
    return tile


def draw(examples: list[Example], facts: Facts, classes: list[Any]) -> Image.Image:
    levels, lines = _render(examples, facts)
    rows = [list(map(_fitted, row)) for row in levels]
    captions = [caption_of(example.label, classes) for example in examples]

    images = [image for row in rows for image in row]
    panel = max(image.width for image in images), max(image.height for image in images)
    panels = max(map(len, rows))
    depth = max(len(caption.text.splitlines()) for caption in captions)
    tile = (
        panels * (panel[0] + _SEAM) - _SEAM,
        panel[1] + (2 * _SEAM + _BAR + depth * _LINE if depth else 0),
    )
    step = tile[0] + _GUTTER, tile[1] + _GUTTER
    # Four panels wide, or eight small ones; wider only if the sheet would be far taller than wide.
    across = 8 if panel[0] <= 150 else 4
    columns = min(len(rows), max(across // panels, math.isqrt(len(rows) // panels), 1))
    width = max(columns * step[0] - _GUTTER, _NARROWEST_SHEET)
    top = _MARGIN + len(lines) * _LINE + _GUTTER // 2
    height = top + math.ceil(len(rows) / columns) * step[1] - _GUTTER + _MARGIN

    sheet = Image.new("RGB", (width + 2 * _MARGIN, height), _PAPER)
    pen = ImageDraw.Draw(sheet)
    for number, line in enumerate(lines):
        _write(pen, (_MARGIN, _MARGIN + number * _LINE), line, width, _FAINT_INK)
    for number, (row, caption) in enumerate(zip(rows, captions, strict=True)):
        corner = _MARGIN + number % columns * step[0], top + number // columns * step[1]
        sheet.paste(_tile(row, caption, panel, tile), corner)
    return sheet
