"""MR artefacts that no augmentation draws. Each takes axial (I, J, K) voxels, and a strength from 0 to 1."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage


def ghosting(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """The patient moves between phase-encoding lines."""
    lines = voxels.shape[1]
    phases = np.sin(np.arange(lines) * random.uniform(0.5, 2.5)) + random.normal(0, 0.5, lines)
    spectrum = fft.fft(voxels, axis=1) * np.exp(1.6j * strength * phases).astype(np.complex64)[:, None]
    return np.abs(fft.ifft(spectrum, axis=1))


def spikes(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """A spark in k-space lays stripes over every slice."""
    rows, columns, _ = np.indices(voxels.shape, sparse=True)
    waves = random.uniform(0.08, 0.5, 2) * random.choice((-1, 1), 2)
    stripes = np.exp(1j * (waves[0] * rows + waves[1] * columns + random.uniform(0, 6, voxels.shape[2])))
    return np.abs(voxels + 2.5 * strength * np.median(voxels[labels > 0]) * stripes)


def wrap_around(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """A failed unfolding of parallel imaging leaves a shifted copy of the body on top of it."""
    axis = int(random.integers(2))
    return voxels + 1.2 * strength * np.roll(voxels, round(voxels.shape[axis] * random.uniform(0.2, 0.5)), axis)


def metal(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """A signal void with a bright rim, centred in one of the organs."""
    centre = random.choice(np.argwhere(labels == random.choice(np.unique(labels)[1:])))
    offsets = zip(np.indices(voxels.shape, sparse=True), centre, voxels.shape, (1, 1, 0.6), strict=True)
    distance = np.sqrt(sum(((place - middle) / length * scale) ** 2 for place, middle, length, scale in offsets))
    reach = distance / (0.03 + 0.15 * strength)
    return voxels * (1 - np.exp(-(reach**6)) + 0.8 * np.exp(-(((reach - 1.15) / 0.1) ** 2)))


def banding(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """Dark bands, as off-resonance gives in a balanced sequence."""
    field = ndimage.zoom(random.normal(size=(4, 4, 2)), np.divide(voxels.shape, (4, 4, 2)), order=1)
    return voxels * np.abs(np.cos(field * (1 + 5 * strength))) ** (2 * strength)


def lost_slices(voxels: np.ndarray, labels: np.ndarray, strength: float, random: Generator) -> np.ndarray:
    """Some slices lose their signal, and show noise alone."""
    lost = random.random(voxels.shape[2]) < 0.45 * strength
    return np.where(lost, random.rayleigh(0.05 * voxels.mean(), voxels.shape), voxels)


ARTEFACTS: dict[str, Callable[[np.ndarray, np.ndarray, float, Generator], np.ndarray]] = {
    artefact.__name__: artefact for artefact in (ghosting, spikes, wrap_around, metal, banding, lost_slices)
}
