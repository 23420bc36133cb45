"""Reads label files."""

from pathlib import Path

from medunet_monai.io.read import decode, only_source
from medunet_monai.scan import Scan


def read_mask(path: str | Path) -> Scan:
    """Read a label file. Its values are not mapped to classes here.

    A picture's `voxels` are what a viewer displays: one channel if it is grey and else three, with a palette,
    white-is-zero and EXIF rotation resolved, and 1-bit as 0 and 255. One ink on a transparent sheet gives its alpha.
    If the picture has a palette, `palette_indices` holds the raw indices as (1, rows, columns, pages), which is where
    VOC-style masks keep their classes; otherwise that is None. JPEG is refused. Volumes are read as by `read_scan`.
    """
    return decode(only_source(Path(path)), as_mask=True)
