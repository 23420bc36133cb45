"""Slices, outlines, letters and legends, drawn with Pillow."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from medunet_monai.figures.views import View
from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.colours import class_colours
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.modality import looks_like_ct
from medunet_monai.scan import Scan

SOFTWARE = "medunet_monai"
GAP = 4
LINE = 22
FONT_SIZE = 13
OUTLINE = 2
RING = 11
RIM_BRIGHTNESS = 0.65  # a shadow around an outline sets it off from tissue of its own colour
SOFT_TISSUE_HU = (-160, 240)
LEGEND_CLASSES = 40
LONGEST_TEXT = 40


def draw_slice(
    scan: Scan, plan: Plan, view: View, index: int, box: tuple[slice, ...], room: tuple[int, int]
) -> Image.Image:
    """The slice at its true aspect ratio, as large as fits in `room` (width, height)."""
    colour = not scan.calibrated and len(scan.voxels) >= 3
    planes = [view.cut(channel, index, box) for channel in scan.voxels[: 3 if colour else 1]]
    extent = (planes[0].shape * scan.spacing[[view.rows, view.columns]])[::-1]
    width, height = (max(1, round(side)) for side in extent * min(np.array(room) / extent))
    pixels = np.stack([_thinned(plane, (width, height)) for plane in planes], axis=-1)
    if scan.calibrated or pixels.dtype != np.uint8:
        pixels = _windowed(pixels, _fixed_window(scan, plan, pixels))
    image = Image.fromarray(pixels if colour else pixels[..., 0])
    return image.resize((width, height), Image.Resampling.BILINEAR).convert("RGB")


def _fixed_window(scan: Scan, plan: Plan, pixels: np.ndarray) -> tuple[float, float] | None:
    """A CT is shown in the plan's range, or as soft tissue. Percentiles would spend most greys on air and bone."""
    if not scan.calibrated:
        return None
    if plan.scaling == "range":
        return plan.intensity_range
    return SOFT_TISSUE_HU if pixels.min() < -500 and looks_like_ct(pixels[::4, ::4].astype(float)) else None


def _thinned(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bounds the work on a huge slice: keeps at least two samples per drawn pixel."""
    return plane[:: max(1, plane.shape[0] // (2 * size[1])), :: max(1, plane.shape[1] // (2 * size[0]))]


def _windowed(pixels: np.ndarray, limits: tuple[float, float] | None) -> np.ndarray:
    values = pixels.astype(np.float64)
    low, high = limits or np.percentile(values[::2, ::2], (0.5, 99.5))
    if low == high:
        low, high = values.min(), values.max()
    return ((values.clip(low, high) - low) * (255 / ((high - low) or 1))).round().astype(np.uint8)


def with_outlines(image: Image.Image, labels: np.ndarray, plan: Plan) -> Image.Image:
    """A copy of a drawn slice, with each class of (rows, columns) `labels` outlined just inside its edge."""
    rows, columns = (
        ((np.arange(drawn) + 0.5) * length / drawn).astype(int)
        for drawn, length in zip(image.size[::-1], labels.shape, strict=True)
    )
    drawn = labels[rows][:, columns]
    around = np.pad(drawn, OUTLINE)
    height, width = drawn.shape
    edge = np.zeros(drawn.shape, bool)
    for shift in (-OUTLINE, -1, 1, OUTLINE):
        edge |= drawn != around[OUTLINE + shift :][:height, OUTLINE:-OUTLINE]
        edge |= drawn != around[OUTLINE:-OUTLINE, OUTLINE + shift :][:, :width]
    outline, rim = np.flatnonzero(edge & (drawn != 0)), np.flatnonzero(edge & (drawn == 0))
    pixels = np.array(image)
    pixels.reshape(-1, 3)[rim] = pixels.reshape(-1, 3)[rim] * RIM_BRIGHTNESS
    pixels.reshape(-1, 3)[outline] = palette(plan.classes)[drawn.ravel()[outline].astype(int)]
    return Image.fromarray(pixels)


def mark_stray(image: Image.Image, place: tuple[float, float], colour: Sequence[int]) -> None:
    """A ring, since a piece of a few voxels would be overlooked. `place` is in shares of the width and height."""
    centre = (place[0] * image.width, place[1] * image.height)
    draw = ImageDraw.Draw(image)
    draw.circle(centre, RING + 1, outline="white")
    draw.circle(centre, RING, outline=tuple(colour), width=2)


def mark_sides(image: Image.Image, view: View) -> None:
    width, height = image.size
    places = ((9, height // 2), (width - 9, height // 2), (width // 2, 9), (width // 2, height - 9))
    for letter, (x, y) in zip(view.sides, places, strict=False):
        image.paste(_letter(letter), (x - 7, y - 8))


@cache
def _letter(letter: str) -> Image.Image:
    tile = Image.new("RGB", (14, 16))
    ImageDraw.Draw(tile).text((7, 8), letter, fill="white", font=_font(), anchor="mm")
    return tile


def sheet(rows: Sequence[Sequence[Image.Image | str]], classes: Sequence[int], plan: Plan) -> Image.Image:
    """Panels and titles in a grid, with a legend of `classes` below."""
    entries = [_legend_entry(plan.class_names[c], tuple(palette(plan.classes)[c])) for c in classes[:LEGEND_CLASSES]]
    if len(classes) > LEGEND_CLASSES:
        entries.append(_text(f"and {len(classes) - LEGEND_CLASSES} more"))
    grid = [[_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows if any(row)]
    widths = [max(panel.width for panel in column if panel) + GAP for column in zip_longest(*grid)]
    width = max([sum(widths) + GAP, *(entry.width + 2 * GAP for entry in entries)])
    placed, y = [], GAP
    for row in grid:
        x, height = GAP, max(panel.height for panel in row)
        for panel, room in zip(row, widths, strict=False):
            placed.append((panel, (x + (room - GAP - panel.width) // 2, y + (height - panel.height) // 2)))
            x += room
        y += height + GAP
    x = width
    for entry in entries:
        if x + entry.width > width:
            x, y = GAP, y + LINE
        placed.append((entry, (x, y - LINE)))
        x += entry.width
    canvas = Image.new("RGB", (width, y))
    for panel, corner in placed:
        canvas.paste(panel, corner)
    return canvas


def save_png(image: Image.Image, path: Path) -> None:
    signature = PngInfo()
    signature.add_text("Software", SOFTWARE)
    with atomic_path(path) as partial:
        image.save(partial, format="PNG", compress_level=1, pnginfo=signature)


def is_our_png(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == SOFTWARE
    return False


@cache
def palette(classes: int) -> np.ndarray:
    return np.asarray(class_colours(classes), np.uint8)


def _text(text: str, *, indent: int = 0) -> Image.Image:
    line = " ".join(text.split())
    if len(line) > LONGEST_TEXT:
        line = line[: LONGEST_TEXT - 1] + "…"
    image = Image.new("RGB", (int(_font().getlength(line)) + 2 * indent + 1, LINE))
    ImageDraw.Draw(image).text((indent, LINE // 2), line, fill="gainsboro", font=_font(), anchor="lm")
    return image


@cache
def _legend_entry(name: str, colour: tuple[int, ...]) -> Image.Image:
    entry = _text(name, indent=LINE)
    ImageDraw.Draw(entry).rectangle((4, 5, 15, 16), fill=colour)
    return entry


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font lacks accents. Matplotlib ships one that has them, found here without the slow import."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", FONT_SIZE)
