"""One colour per class, and the tables that give them to viewers."""

import colorsys
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medunet_monai.io.atomic import write_text
from medunet_monai.io.refusals import one_line

# The first five are from Okabe and Ito's palette for colour-blind readers.
_FIRST_COLOURS = [(230, 159, 0), (86, 180, 233), (0, 158, 115), (204, 121, 167), (240, 228, 66), (220, 40, 40)]

_SRGB_TO_XYZ = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])  # white D50


def class_colours(count: int) -> list[tuple[int, int, int]]:
    """Distinct colours that stand out on grey. The first, black, is the background's."""
    colours = dict.fromkeys([(0, 0, 0), *_FIRST_COLOURS])
    step = 0
    while len(colours) < count:
        # Irrational strides spread successive colours far apart and never fall into a cycle.
        hue, paleness, darkness = (0.75 + step * 0.6180339887) % 1, step * 0.4142135624 % 1, step * 0.7320508076 % 1
        red, green, blue = colorsys.hsv_to_rgb(hue, 1 - 0.45 * paleness, 1 - 0.3 * darkness)
        colours[round(255 * red), round(255 * green), round(255 * blue)] = None
        step += 1
    return list(colours)[:count]


def cielab(colour: tuple[int, int, int]) -> tuple[float, float, float]:
    """An sRGB colour as L*, a* and b*, in the connection space of ICC profiles, which DICOM uses."""
    rgb = np.divide(colour, 255)
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = _SRGB_TO_XYZ @ linear / _SRGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (29 / 6) ** 2 / 3 + 4 / 29).tolist()
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def write_colour_tables(class_names: Sequence[str], folder: Path) -> list[Path]:
    """Write a 3D Slicer colour table and an ITK-SNAP label file. `class_names` starts with the background."""
    slicer = ["# Color table file: index name R G B A"]
    snap = ["# ITK-SnAP Label Description File: index R G B opacity visible mesh label"]
    for index, (name, colour) in enumerate(zip(class_names, class_colours(len(class_names)), strict=True)):
        rgb, shown = " ".join(map(str, colour)), int(index > 0)
        # Neither format can escape anything: Slicer ends a name at a space, and ITK-SNAP at a double quote.
        label = one_line(name).replace('"', "'").strip() or f"class {index}"
        word = re.sub(r"\s+", "_", label)
        slicer.append(f"{index} {word} {rgb} {255 * shown}")
        snap.append(f'{index} {rgb} {shown} {shown} {shown} "{label}"')
    tables = {folder / "labels_slicer.ctbl": slicer, folder / "labels_itksnap.txt": snap}
    for path, lines in tables.items():
        write_text(path, "\n".join(lines) + "\n")
    return list(tables)
