"""How a slab of a body would look in another CT phase, or in an MR sequence. Slabs are (layers, rows, columns)."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from weights.bodies import Tissue, random_field
from weights.volumes import KIDNEYS, ORGANS


class Sequence(NamedTuple):
    share: float
    water: tuple[float, ...]  # the signal of each of `_WATERY`
    fat: tuple[float, float]  # its range
    slope: float  # the signal's rise for 100 HU: vessels and cortex are bright in some sequences and dark in others
    opposed: float = 0  # how often water and fat cancel


_WATERY = ("OTHER", "LIVER", "RIGHT_KIDNEY", "SPLEEN", "MUSCLE", "BLOOD", "FLUID", "GUT", "STOMACH", "GLAND", "BONE")
_SEQUENCES = {
    "T1": Sequence(0.17, (0.36, 0.55, 0.36, 0.4, 0.35, 0.25, 0.15, 0.38, 0.3, 0.52, 0.45), (0.8, 1.1), -0.1, 0.45),
    "water": Sequence(0.1, (0.55, 0.8, 0.55, 0.6, 0.55, 0.4, 0.25, 0.55, 0.5, 0.8, 0.3), (0.08, 0.25), -0.15),
    "enhanced": Sequence(0.2, (0.36, 0.62, 0.85, 0.72, 0.34, 0.9, 0.14, 0.5, 0.3, 0.6, 0.25), (0.08, 0.3), 0.35),
    "T2": Sequence(0.2, (0.2, 0.22, 0.52, 0.42, 0.15, 0.1, 1.1, 0.45, 0.7, 0.3, 0.35), (0.4, 1.0), 0.15),
    "T2 without fat": Sequence(0.1, (0.2, 0.26, 0.72, 0.62, 0.17, 0.1, 1.2, 0.5, 0.8, 0.33, 0.2), (0.06, 0.3), 0.2),
    "balanced": Sequence(0.08, (0.22, 0.27, 0.5, 0.42, 0.18, 0.85, 1.1, 0.45, 0.7, 0.3, 0.3), (0.6, 1.0), 0.3, 0.8),
    "fat": Sequence(0.05, (0.07, 0.07, 0.05, 0.05, 0.08, 0.05, 0.04, 0.07, 0.05, 0.09, 0.35), (0.9, 1.1), 0),
    "any": Sequence(0.1, (0.4,) * len(_WATERY), (0.05, 1.1), 0, 0.2),
}
_UNENHANCED_HU = {
    Tissue.LIVER: 55,
    Tissue.RIGHT_KIDNEY: 32,
    Tissue.LEFT_KIDNEY: 32,
    Tissue.SPLEEN: 46,
    Tissue.BLOOD: 42,
}


def _typical_hu(hu: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """For each voxel, its tissue's mean, without gas, fat and bone."""
    soft = (hu > -20) & (hu < 300)
    sums, counts = (np.bincount(tissue[soft], weights, len(Tissue)) for weights in (hu[soft], None))
    return ((sums + 50) / (counts + 1)).astype(np.float32)[tissue]


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return ((values - zero) / (one - zero)).clip(0, 1)


def as_ct(hu: np.ndarray, tissue: np.ndarray, rng: Generator) -> np.ndarray:
    """With less or more contrast agent, a liver that may be fatty, and noise."""
    kept = rng.choice([0.0, rng.uniform(0.3, 1.3)], p=[0.3, 0.7]) * rng.uniform(0.7, 1.3, len(Tissue))
    kept[Tissue.LEFT_KIDNEY] = kept[Tissue.RIGHT_KIDNEY]
    plain = np.array([_UNENHANCED_HU.get(kind, 42) for kind in Tissue])[tissue]
    enhanced = (hu - plain).clip(min=0) * (tissue != Tissue.BONE) * np.where(tissue, 1, _ramp(hu, 220, 140))
    image = hu + enhanced * (kept[tissue] * 0.9 - 0.9) - (tissue == Tissue.LIVER) * max(0, rng.uniform(-120, 45))
    return image.mean(0) + rng.normal(0, rng.uniform(1, 12), hu.shape[1:])


def as_mr(hu: np.ndarray, tissue: np.ndarray, rng: Generator, name: str | None = None) -> np.ndarray:
    """Hounsfield units tell how much of a voxel is air, fat or bone, and give the rest its texture."""
    name = name or rng.choice(list(_SEQUENCES), p=[sequence.share for sequence in _SEQUENCES.values()])
    sequence, shape = _SEQUENCES[name], hu.shape[1:]
    levels = np.full(len(Tissue), sequence.water[0], np.float32)
    levels[[Tissue[kind] for kind in _WATERY]] = sequence.water
    levels *= rng.lognormal(0, 0.5 if name == "any" else 0.16, len(Tissue))
    levels[list(KIDNEYS)] = levels[Tissue.RIGHT_KIDNEY]
    detail = (hu - _typical_hu(hu, tissue)).clip(-70, 130) / 100
    water = levels[tissue] + detail * (sequence.slope + rng.normal(0, 0.25 * sequence.water[1]))
    elsewhere = ~np.isin(tissue, ORGANS)
    water *= np.exp(random_field(shape, 30, rng) * np.where(elsewhere, rng.uniform(0.05, 0.25), 0.03))
    # A real CT does not say what is fluid, but bowel and bladder hold most of what is a little darker than muscle.
    fluid = _ramp(ndimage.gaussian_filter((np.abs(hu - 12) < 22).mean(0), 1), 0.55, 0.9) * (tissue == Tissue.OTHER)
    water += fluid * (levels[Tissue.FLUID] - water) * rng.uniform(0, 1)
    bone = _ramp(hu, 170, 260) * (tissue == Tissue.OTHER) + (tissue == Tissue.BONE)
    water = (water + bone * (levels[Tissue.BONE] - water)).clip(min=0.02) * _ramp(hu, 650, 280)
    fatty, solid = _ramp(hu, 10, -90), _ramp(hu, -600, -130)
    fat = fatty * rng.uniform(*sequence.fat) * (1 + 0.04 * random_field(shape, 8, rng))
    signal = np.abs((solid * (water * (1 - fatty) + (-fat if rng.random() < sequence.opposed else fat))).mean(0))
    near_coil = ndimage.gaussian_filter(1 - solid[0], 14, mode="nearest", truncate=2)
    signal *= np.exp(near_coil * rng.uniform(0, 1.1) + 0.1 * random_field(shape, 200, rng))
    noise = rng.normal(0, rng.uniform(0.003, 0.025), (2, *shape))
    return 1000 * np.hypot(signal + noise[0], noise[1])
