"""Bodies to cut slices from: real CTs, and drawn trunks, legs and heads that imitate CTs."""

import json
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from weights.volumes import AIR_HU, FAT_HU, IGNORE, KIDNEYS, MM, Volume, outlined_as_in_chaos, read_ras, resized


class Tissue(IntEnum):
    """The organs keep their class numbers. In a real CT, all else is `OTHER`."""

    OTHER, LIVER, RIGHT_KIDNEY, LEFT_KIDNEY, SPLEEN = range(5)
    MUSCLE, BLOOD, FLUID, GUT, STOMACH, GLAND, BONE, FAT, LUNG, AIR = range(5, 15)


_HU = np.array([40, 110, 170, 170, 120, 50, 170, 15, 70, 35, 90, 190, FAT_HU, -850, AIR_HU], np.float32)
# The first word that a structure's name holds decides. Any other structure is bone.
_WORDS = {
    Tissue.LIVER: "liver",
    Tissue.RIGHT_KIDNEY: "kidney_right cyst_right",
    Tissue.LEFT_KIDNEY: "kidney_left cyst_left",
    Tissue.SPLEEN: "spleen",
    Tissue.BLOOD: "aorta atrial trunk vein artery vena heart",
    Tissue.MUSCLE: "autochthon gluteus iliopsoas cartilage esophagus",
    Tissue.FLUID: "bladder cord",
    Tissue.GUT: "colon duodenum bowel",
    Tissue.STOMACH: "stomach",
    Tissue.GLAND: "gland pancreas prostate brain",
    Tissue.LUNG: "lung trachea",
}
_LIMB_BONES = ("femur", "humerus", "scapula", "clavicula")
_ROOM = 24  # voxels around a label map, for muscle and fat


@dataclass(frozen=True)
class Body:
    hu: np.ndarray
    tissue: np.ndarray
    labels: np.ndarray


def real_body(ct: Volume) -> Body:
    return Body(ct.image, np.where(ct.labels == IGNORE, 0, ct.labels), ct.labels)


def random_field(shape: tuple[int, ...], wavelength_mm: float, rng: Generator) -> np.ndarray:
    """Smooth, with a standard deviation near 1."""
    knots = [2 + int(size * MM / wavelength_mm) for size in shape]
    field = resized(rng.standard_normal(knots, np.float32), shape)
    return field / field.std()


def _depth_mm(mask: np.ndarray) -> np.ndarray:
    """Measured on every second voxel, which is eight times as fast."""
    return resized(ndimage.distance_transform_edt(mask[::2, ::2, ::2]) * 2 * MM, mask.shape)


def _textured(tissue: np.ndarray, labels: np.ndarray, rng: Generator) -> Body:
    fine, medium, other = (random_field(tissue.shape, mm, rng) for mm in (5, 14, 18))
    inner = ndimage.minimum_filter(tissue, 3) == ndimage.maximum_filter(tissue, 3)
    tubes = np.exp(-(medium**2 + other**2) / 0.05)  # where two fields vanish together, as vessels would run
    hu = _HU[tissue] + 4 * fine + 3 * other
    hu += tubes * 110 * (inner & (tissue == Tissue.LIVER)) + tubes * 140 * (tissue == Tissue.FAT)
    hu -= np.exp(-(other**2) / 0.01) * 70 * (tissue == Tissue.MUSCLE)
    hu -= 70 * (medium + fine > 0) * ndimage.binary_erosion(np.isin(tissue, KIDNEYS), iterations=2)
    hu += 400 * (~inner & (tissue == Tissue.BONE))
    contents = inner & np.isin(tissue, (Tissue.GUT, Tissue.STOMACH))
    hu += contents * np.where(other + 0.4 * fine > 1.1, -900, 20 * medium + 14 * fine - 25)
    return Body(hu, tissue, labels)


def _tissue_of(structure: str) -> Tissue:
    return next((kind for kind, words in _WORDS.items() if any(w in structure for w in words.split())), Tissue.BONE)


def drawn_trunks(path: Path, count: int, rng: Generator) -> list[Body]:
    """Around a map of organs, bones and muscles: a muscular wall, and fat from lean to obese."""
    names = {int(value): name for value, name in json.loads((path.parent / "ids.json").read_text()).items()}
    structures, shape = read_ras(path)
    structures = ndimage.zoom(structures, shape / structures.shape, order=0)
    structures = np.pad(structures, ((_ROOM, _ROOM), (_ROOM, _ROOM), (0, 0)))
    known = np.array([Tissue.AIR, *(_tissue_of(names[value]) for value in range(1, len(names) + 1))], np.uint8)[
        structures
    ]
    labels = outlined_as_in_chaos(known * (known <= Tissue.SPLEEN))
    limbs = np.isin(structures, [value for value, name in names.items() if name.startswith(_LIMB_BONES)])
    from_limb, from_known = _depth_mm(~limbs), _depth_mm(structures == 0)
    outside = 60 - _depth_mm(from_known < 60)  # mm from the closed outline of all structures; negative within it
    outside = ndimage.gaussian_filter(np.minimum(outside, from_limb - 26), 3)
    bodies = []
    for fatness in np.linspace(0, 1, count):
        uneven, patches = random_field(known.shape, 130, rng), random_field(known.shape, 22, rng)
        wall = 8 + 2 * uneven
        muscle = (outside < wall) & ((outside > 3 * fatness - 3) | (from_limb < 30))
        packed = (outside < 0) & (patches > 2.5 * fatness) & (labels == 0)  # lean people have little fat between organs
        fat = outside < wall + (6 + 20 * fatness) * (1 + 0.25 * uneven)
        tissue = np.select(
            [structures > 0, muscle, packed, fat], [known, Tissue.MUSCLE, Tissue.GUT, Tissue.FAT], Tissue.AIR
        ).astype(np.uint8)
        bodies.append(_textured(tissue, labels, rng))
    return bodies


def _grid_mm(*sizes_mm: int) -> list[np.ndarray]:
    return np.meshgrid(
        *(np.arange(-size / 2, size / 2, MM, np.float32) for size in sizes_mm), indexing="ij", sparse=True
    )


def _layered(depth: np.ndarray, layers: list[tuple[float, Tissue]]) -> np.ndarray:
    """Each tissue starts at its depth in mm, in rising order."""
    return np.array([Tissue.AIR, *(kind for _, kind in layers)], np.uint8)[np.digitize(depth, [mm for mm, _ in layers])]


def drawn_legs(rng: Generator) -> Body:
    """Two tapering limbs of fat, muscle and bone. Thin ones pass for arms."""
    x, y, z = _grid_mm(420, 220, 300)
    widest = rng.uniform(50, 95)
    radius, across = widest * (0.85 + z / 1000), np.abs(x) - min(105, widest + rng.uniform(-5, 30))
    dents = random_field((x.size, y.size, z.size), 70, rng) * rng.uniform(0, 4)
    depth = radius - np.hypot(across, y * rng.uniform(0.9, 1.1)) + dents
    tissue = _layered(depth, [(0, Tissue.FAT), (rng.uniform(4, 22), Tissue.MUSCLE)])
    shaft = np.hypot(across - rng.uniform(0, 12), y - rng.uniform(0, 15)) - 16 * np.exp(-(((z + 140) / 45) ** 2))
    tissue[shaft < 14], tissue[shaft < 8] = Tissue.BONE, Tissue.FAT
    body = _textured(tissue, np.zeros_like(tissue), rng)
    return Body(_HU[tissue] + (body.hu - _HU[tissue]) * rng.uniform(0, 1.3), tissue, body.labels)


def drawn_head(rng: Generator) -> Body:
    """Scalp, skull, fluid and a folded brain."""
    x, y, z = _grid_mm(200, 240, 200)
    shape = (x.size, y.size, z.size)
    depth = rng.uniform(68, 84) - np.sqrt(x**2 + (y / 1.25) ** 2 + (z / 1.05) ** 2) + 2 * random_field(shape, 70, rng)
    tissue = _layered(depth, [(0, Tissue.FAT), (4, Tissue.BONE), (10, Tissue.FLUID), (12, Tissue.OTHER)])
    folds = random_field(shape, 13, rng)
    tissue[(depth > 14) & (np.abs(folds) + depth / 40 > 1)] = Tissue.GLAND
    ventricles = np.sqrt((np.abs(x) - 10) ** 2 + (y / 4) ** 2 + (z / 2) ** 2) < rng.uniform(5, 13)
    tissue[ventricles | (depth > 12) & (depth < 28) & (np.abs(folds) < 0.12)] = Tissue.FLUID
    body = _textured(tissue, np.zeros_like(tissue), rng)
    return Body(body.hu - 55 * (tissue == Tissue.GLAND), tissue, body.labels)
