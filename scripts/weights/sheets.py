"""Contact sheets, for looking at labels before they train anything."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from weights.labelling import scaled
from weights.volumes import IGNORE, Volume

_COLOURS = np.array([(0, 0, 0), (255, 90, 40), (60, 230, 60), (60, 200, 255), (255, 230, 0), (200, 0, 255)])
_WIDTH, _ZOOM = 2000, 1.5
_CUTS = {2: 12, 1: 6}  # of a volume, by axis


def _tile(caption: str, grey: np.ndarray, labels: np.ndarray) -> Image.Image:
    size = [round(side * _ZOOM) for side in grey.shape]
    grey = np.array(Image.fromarray(grey.T[::-1, ::-1].clip(0, 1) * 255).resize(size, Image.Resampling.BICUBIC))
    labels = np.array(Image.fromarray(labels.T[::-1, ::-1].astype(np.uint8)).resize(size, Image.Resampling.NEAREST))
    strength = np.where(labels == IGNORE, 0.35, ndimage.minimum_filter(labels, 3) != labels)[..., None]
    tile = Image.fromarray(
        (grey.clip(0, 255)[..., None] * (1 - strength) + _COLOURS[labels] * strength).astype(np.uint8)
    )
    ImageDraw.Draw(tile).text((2, 0), caption)
    return tile


def write_sheet(path: Path, volumes: Iterable[tuple[str, Volume]]) -> None:
    """Organs are outlined, and voxels to ignore are tinted purple."""
    tiles = []
    for name, volume in volumes:
        grey = scaled(volume.image)
        if 1 in grey.shape:
            tiles.append(_tile(name, grey.squeeze(), volume.labels.squeeze()))
            continue
        for axis, count in _CUTS.items():
            labelled = np.nonzero(volume.labels)[axis]
            for index in np.linspace(labelled.min(), labelled.max(), count + 2)[1:-1].astype(int):
                tiles.append(_tile(f"{name} {index}", grey.take(index, axis), volume.labels.take(index, axis)))
    places, left, top, bottom = [], 0, 0, 0
    for tile in tiles:
        left, top = (0, bottom) if left + tile.width > _WIDTH else (left, top)
        places.append((left, top))
        left, bottom = left + tile.width, max(bottom, top + tile.height)
    sheet = Image.new("RGB", (_WIDTH, bottom))
    for tile, place in zip(tiles, places, strict=True):
        sheet.paste(tile, place)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)
