"""A generated abdomen, for trying the whole pipeline without any data."""

from functools import partial

import numpy as np

from medunet_monai.datasets.records import ABDOMINAL_CLASSES, Case, LabelledScan, LabelledSet
from medunet_monai.scan import Scan

SHAPE = (96, 80, 16)
SPACING = (4.0, 4.0, 12.0)

# Centre and radii in mm (towards the patient's right, front and head), and brightness, in class order.
_ORGANS = (
    ((62, 26, 26), (72, 56, 66), 0.50),
    ((66, -54, -36), (33, 31, 52), 0.82),
    ((-62, -54, -38), (33, 31, 52), 0.82),
    ((-92, 4, 34), (38, 46, 54), 0.66),
)
_FAT, _MUSCLE, _BONE, _NOISE = 1.0, 0.28, 0.12, 0.025


def phantom(seed: int) -> LabelledScan:
    """An MR-like volume stored as scanners do (left, back, head), whose anatomy and contrast vary with the seed."""
    random = np.random.default_rng(seed)
    steps = np.multiply(SPACING, (-1, -1, 1))
    corner = -steps * (np.array(SHAPE) - 1) / 2
    size, shift = random.uniform(0.92, 1.04), random.uniform(-6, 6, 3)
    axes = [
        ((start + step * index - offset) / size).astype(np.float32)
        for start, step, index, offset in zip(corner, steps, np.indices(SHAPE, sparse=True), shift, strict=True)
    ]

    def ellipsoid(centre: np.typing.ArrayLike, radii: np.typing.ArrayLike) -> np.ndarray:
        parts = zip(axes, np.asarray(centre), np.asarray(radii), strict=True)
        return np.asarray(sum(((axis - middle) / radius) ** 2 for axis, middle, radius in parts)) <= 1

    image, labels = np.zeros(SHAPE, np.float32), np.zeros(SHAPE, np.uint8)
    fat = random.uniform(10, 16)
    inside = ellipsoid((0, 0, 0), (172 - fat, 138 - fat, np.inf))
    image[ellipsoid((0, 0, 0), (172, 138, np.inf))] = _FAT
    image[inside] = _MUSCLE
    image[ellipsoid((0, -72, 0), (19, 22, np.inf))] = _BONE
    for index, (centre, radii, brightness) in enumerate(_ORGANS, start=1):
        organ = inside & ellipsoid(centre + random.uniform(-5, 5, 3), radii * random.uniform(0.9, 1.1, 3))
        image[organ], labels[organ] = brightness + random.uniform(-0.02, 0.02), index

    coil = 1 + sum(random.uniform(-0.04, 0.04) * axis / 172 for axis in axes)
    signal = np.abs(image * coil + _NOISE * random.standard_normal(SHAPE, np.float32)) * random.uniform(600, 1200)
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = corner + random.uniform(-20, 20, 3).round()
    return LabelledScan(scan=Scan(voxels=signal.astype(np.int16)[None], affine=affine, modality="MR"), labels=labels)


def phantom_set(count: int = 10) -> LabelledSet:
    """Phantoms with seeds 0 to count - 1. Any later seed gives an unseen one."""
    return LabelledSet(
        title="a generated abdominal phantom",
        cases=tuple(
            Case(name=f"phantom {seed}", patient=f"phantom {seed}", read=partial(phantom, seed))
            for seed in range(count)
        ),
        class_names=ABDOMINAL_CLASSES,
        modality="MR",
        limits="Learned from a generated phantom of ellipsoids. It shows that training works, and cannot segment "
        "real scans.",
    )
