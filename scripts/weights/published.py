"""The public scans and slices beside CHAOS, brought to the plan's pixel size and to CHAOS's way of outlining."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from medunet_monai.preprocessing.axes import span
from weights.volumes import (
    AIR_HU,
    FAT_HU,
    LEFT_KIDNEY,
    LIVER,
    MM,
    RIGHT_KIDNEY,
    SPLEEN,
    Volume,
    largest_piece,
    outlined_as_in_chaos,
    read_ras,
    resized,
    resized_labels,
)

# The pictures state no pixel size. These suit the vertebrae of the first set and the 350 mm field of the second.
_CT_PICTURE_MM, _CORONAL_PICTURE_MM = 0.88, 350 / 512
_SLICE_MM = 5.0
FROM_TOTALSEGMENTATOR = np.zeros(256, np.uint8)
FROM_TOTALSEGMENTATOR[[1, 2, 3, 5]] = SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY, LIVER
_AROUND_BODY = 10  # voxels, which keep some of a CT's table


def read_volume(path: Path, label_path: Path | None = None) -> Volume:
    """Cropped around the body. `label_path` has TotalSegmentator's numbers."""
    voxels, shape = read_ras(path)
    image, labels = resized(voxels, shape), np.zeros(shape, np.uint8)
    if label_path:
        labels = outlined_as_in_chaos(resized_labels(FROM_TOTALSEGMENTATOR[read_ras(label_path)[0]], shape))
    tissue = image > (-300 if image.min() < -500 else 0.1 * np.percentile(image, 99))
    body = ndimage.binary_dilation(
        largest_piece(ndimage.binary_opening(tissue.mean(2) > 0.05, iterations=4)), iterations=_AROUND_BODY
    )
    box = span(body.any(1)), span(body.any(0))
    return Volume(image[box], labels[box])


def _split_kidneys(kidneys: np.ndarray, midline: float) -> np.ndarray:
    """The first axis runs to the patient's right."""
    return np.where(np.arange(len(kidneys))[:, None] > midline, RIGHT_KIDNEY, LEFT_KIDNEY) * kidneys


def _picture_pair(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Indexed by column from the picture's right, then by row."""
    grey = np.array(Image.open(folder / "images" / name).convert("L"))
    colours = np.array(Image.open(folder / "labels" / name).convert("RGB")) > 127
    return grey.T[::-1].astype(np.float32), colours.swapaxes(0, 1)[::-1]


def _hounsfield_units(grey: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The pictures' window starts near 0 HU, so fat and air are both black. Black inside the body becomes fat."""
    image = resized(grey + FAT_HU * ndimage.uniform_filter((grey == 0).astype(np.float32), 3) ** 3, shape)
    tissue, thick = (np.argwhere(ndimage.binary_opening(image > 10, np.ones((side, side)))) for side in (3, 5))
    hull = ConvexHull(tissue[tissue[:, 1] > thick[:, 1].min() - 4])  # the table lies behind all that is thick
    outside = (np.moveaxis(np.indices(shape), 0, -1) @ hull.equations[:, :2].T + hull.equations[:, 2]).max(-1)
    return np.where(ndimage.gaussian_filter(outside, 4) > 10, AIR_HU, image)


def ct_slices(folder: Path) -> Iterator[tuple[str, Volume]]:
    """Axial, with the liver and kidneys."""
    for path in sorted((folder / "images").iterdir()):
        grey, colours = (array[:, ::-1] for array in _picture_pair(folder, path.name))
        shape = (round(len(grey) * _CT_PICTURE_MM / MM),) * 2
        image = _hounsfield_units(grey, shape)
        kidneys = _split_kidneys(
            colours[..., 0] & colours[..., 1],
            np.nonzero(image > AIR_HU)[0].mean() * len(grey) / shape[0],
        )
        labels = outlined_as_in_chaos(resized_labels(LIVER * (colours[..., 0] & colours[..., 2]) + kidneys, shape))
        yield path.stem.replace("_", "/"), Volume(image[..., None], labels[..., None], (MM, MM, _SLICE_MM))


def coronal_slices(folder: Path) -> Iterator[tuple[str, Volume]]:
    """T2, with the kidneys. The pictures are upside down, so their rows already run to the head."""
    for path in sorted((folder / "images").iterdir()):
        grey, colours = _picture_pair(folder, path.name)
        shape = (round(len(grey) * _CORONAL_PICTURE_MM / MM),) * 2
        labels = outlined_as_in_chaos(resized_labels(_split_kidneys(colours.any(-1), len(grey) / 2), shape))
        name = "/".join(path.stem.split("_")[-2:])
        yield name, Volume(4 * resized(grey, shape)[:, None], labels[:, None], (MM, _SLICE_MM, MM))
