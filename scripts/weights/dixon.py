"""Water, fat and contrast-enhanced images, estimated from CHAOS's in-phase and opposed-phase pairs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.preprocessing.axes import SliceAxes
from weights.volumes import KIDNEYS, LIVER, SPLEEN, Volume

_IN_PLANE = np.array([1, 1, 0])


def water_and_fat(in_phase: np.ndarray, opposed: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Magnitudes give a voxel's larger and smaller part, but not which is fat. T1 shows fat brighter than liver."""
    larger, smaller = (in_phase + opposed) / 2, np.abs(in_phase - opposed) / 2
    liver = np.median(in_phase[labels == LIVER])
    fat_level = max(np.percentile(in_phase[in_phase > liver / 3], 85), 1.3 * liver)
    fatty = special.expit(14 * ((in_phase - liver) / (fat_level - liver) - 0.42))
    for organ in (LIVER, SPLEEN, *KIDNEYS):
        if organ not in KIDNEYS or np.median(in_phase[labels == organ]) > liver:  # or else bright is the sinus
            fatty *= 1 - ndimage.gaussian_filter((labels == organ).astype(np.float32), _IN_PLANE) ** 2
    fat = smaller + fatty * (larger - smaller)
    return larger + smaller - fat, fat


def _enhanced(water: np.ndarray, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """Kidneys and spleen outshine the liver, and the liver's dark vessels turn bright."""
    liver, image = np.median(water[labels == LIVER]), water.copy()
    kidney = rng.uniform(1.1, 1.9)
    for organ, level in {LIVER: 1, SPLEEN: rng.uniform(0.9, 1.6), **dict.fromkeys(KIDNEYS, kidney)}.items():
        weight = ndimage.gaussian_filter((labels == organ).astype(np.float32), 0.7 * _IN_PLANE)
        image *= 1 + weight * (level * rng.uniform(1.25, 1.35) * liver / np.median(water[labels == organ]) - 1)
    inner = ndimage.binary_erosion(labels == LIVER, np.ones((5, 5, 1)))
    return image + inner * rng.uniform(2, 3.5) * (ndimage.gaussian_filter(image, 4 * _IN_PLANE) - image).clip(min=0)


def dixon_volumes(chaos: Path, rng: Generator) -> Iterator[tuple[str, Volume]]:
    cases = {(case.patient, case.sequence): case for case in open_dataset(chaos).cases}
    for patient in dict.fromkeys(patient for patient, _ in cases):
        first, second = (cases[patient, f"T1 {phase}"].read() for phase in ("in-phase", "out-of-phase"))
        axes = SliceAxes.of(first.scan, "axial")
        in_phase, opposed, labels = (
            np.moveaxis(axes.view(array)[0], 0, -1)
            for array in (first.scan.voxels, second.scan.voxels, first.labels[None])
        )
        water, fat = water_and_fat(in_phase.astype(np.float32), opposed.astype(np.float32), labels)
        leak = rng.uniform(0, 0.12)
        images = {"water": water + leak * fat, "fat": fat + leak / 3 * water}
        for name, image in (images | {"enhanced": _enhanced(water, labels, rng) + 2 * leak * fat}).items():
            yield f"{patient}/{name}", Volume(image, labels, np.roll(axes.spacing, -1))
