"""Slices through bodies, each with its own plane, shape and contrast."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medunet_monai.preprocessing.axes import span
from weights.bodies import Body, Tissue, random_field
from weights.volumes import AIR_HU, FAT_HU, IGNORE, KIDNEYS, MM, ORGANS, SPLEEN, Volume

Contrast = Callable[[np.ndarray, np.ndarray, Generator], np.ndarray]
_PLANE_SHARES = (0.22, 0.36, 0.42)  # by the RAS axis that crosses the plane
_SIZE = (208, 160, 168)  # of a slice, along each RAS axis
_LAYERS = np.array([(-0.5, 0.3, 0.1), (-0.17, -0.1, 0.3), (0.17, 0.1, -0.3), (0.5, -0.3, -0.1)])  # across, and within
_THROUGH_AN_ORGAN, _RESIZED_ORGAN, _MISSING_ORGAN = 0.7, 0.5, 0.06


def _spots(body: Body) -> dict[int, np.ndarray]:
    """Some voxels of each organ, and under 0 some of the whole body."""
    masks = {0: body.hu[::3, ::3, ::3] > -300} | {organ: body.labels[::3, ::3, ::3] == organ for organ in ORGANS}
    return {key: 3 * np.argwhere(mask) for key, mask in masks.items() if mask.any()}


def _places(body: Body, spots: Mapping[int, np.ndarray], axis: int, rng: Generator) -> np.ndarray:
    """(3, layers, rows, columns) voxel positions of a tilted, stretched and warped slab."""
    organs = [key for key in spots if key]
    through = rng.choice(spots[rng.choice(organs) if organs and rng.random() < _THROUGH_AN_ORGAN else 0])
    centre = np.where([axis == 0, axis == 1, True], through, np.divide(body.hu.shape, 2))
    within = [other for other in range(3) if other != axis]
    shape = tuple(_SIZE[other] for other in within)
    offsets = np.empty((3, len(_LAYERS), *shape), np.float32)
    offsets[axis] = _LAYERS[:, 0, None, None] * rng.uniform(0.5, 3)
    for column, (other, steps) in enumerate(zip(within, np.indices(shape), strict=True), start=1):
        offsets[other] = steps - _SIZE[other] / 2 + _LAYERS[:, column, None, None]
    offsets += np.stack([random_field(shape, 110, rng) for _ in range(3)])[:, None] * rng.uniform(0, 2)
    matrix = Rotation.from_rotvec(rng.normal(0, 6, 3), degrees=True).as_matrix() * rng.lognormal(0, 0.07, 3)
    places = np.tensordot(matrix, offsets, 1) + centre[:, None, None, None]
    if organs and rng.random() < _RESIZED_ORGAN:
        organ = spots[rng.choice(organs)]
        away = places - organ.mean(0)[:, None, None, None]
        places -= away * rng.uniform(-0.25, 0.4) * np.exp(-(away**2).sum(0) / (4 * organ.var(0).sum()))
    return places


def _slice(body: Body, spots: Mapping[int, np.ndarray], contrast: Contrast, rng: Generator) -> Volume | None:
    axis = rng.choice(3, p=_PLANE_SHARES)
    places = _places(body, spots, axis, rng)
    hu = ndimage.map_coordinates(body.hu, places, order=1, cval=AIR_HU)
    tissue, labels = (ndimage.map_coordinates(array, places, order=0) for array in (body.tissue, body.labels))
    solid = hu[0] > -300
    if solid.mean() < 0.08:
        return None
    if rng.random() < _MISSING_ORGAN:
        gone = labels == rng.choice([*KIDNEYS, SPLEEN])
        gone = ndimage.binary_dilation(gone, np.ones((1, 3, 3))) & (gone | (labels == 0) & (hu > -300))
        hu[gone], tissue[gone], labels[gone] = rng.normal(FAT_HU, 8, gone.sum()), Tissue.FAT, 0
    box = tuple(span(ndimage.binary_dilation(solid.any(other), iterations=6)) for other in (1, 0))
    votes = np.stack([(labels[:, *box] == value).sum(0) + 0.1 * (value > 0) for value in range(IGNORE + 1)])
    arrays = contrast(hu[:, *box], tissue[:, *box], rng), votes.argmax(0)
    return Volume(*(np.expand_dims(array, axis) for array in arrays), np.insert([MM, MM], axis, 5))


def synthetic_slices(
    name: str, bodies: Sequence[Body], count: int, contrast: Contrast, rng: Generator
) -> Iterator[tuple[str, Volume]]:
    spots = [_spots(body) for body in bodies]
    for index in range(count):
        which = index % len(bodies)
        while (volume := _slice(bodies[which], spots[which], contrast, rng)) is None:
            pass
        yield f"{name}/{index}", volume


def featureless_slices(count: int, rng: Generator) -> Iterator[tuple[str, Volume]]:
    """Smooth discs on a dark or grey ground, as test objects and field maps look. They would pass for a liver."""
    shape = (128, 128)
    for index in range(count):
        offsets = (np.indices(shape) - 64) / rng.uniform(25, 62, (2, 1, 1))
        inside = np.hypot(*offsets) + rng.uniform(0, 0.1) * random_field(shape, 80, rng) < 1
        disc = rng.uniform(0.4, 1) + rng.uniform(0, 0.15) * random_field(shape, rng.uniform(30, 200), rng)
        image = np.where(inside, disc, max(0, rng.uniform(-0.6, 0.7))) + rng.normal(0, rng.uniform(0, 0.04), shape)
        image[0, :] = 0  # or scaling would take a grey ground for air
        yield f"featureless/{index}", Volume(1000 * np.abs(image)[..., None], np.zeros((*shape, 1)), (MM, MM, 5))
