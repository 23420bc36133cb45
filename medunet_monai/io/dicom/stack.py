"""Puts the slices of one series on a regular grid, or says why they have none."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.geometry import LPS_TO_RAS, check_affine, squared_up
from medunet_monai.io.refusals import check_shape, refusal

SAME_POSITION_MM = 0.002
ROUNDING_MM = 0.11  # how far off its grid point a position rounded to one decimal can seem
SEAM = 0.05  # of a step: how far along the stack a slice may lie off its grid point, as where two blocks meet
_WHOLE_SERIES = "Export the whole series again."


def _check_slices(slices: list[Slice]) -> None:
    """Refuse slices that cannot be placed at all."""
    for image in slices:
        if image.problem:
            raise refusal(image.path, image.problem)
        if missing := _missing_tags(image):
            advice = "Export the original series, with its position tags."
            raise refusal(image.path, f"has no valid {' or '.join(missing)}, so it cannot be placed. {advice}")


def is_placed(image: Slice) -> bool:
    return not image.problem and not _missing_tags(image)


def _missing_tags(image: Slice) -> list[str]:
    tags = {
        "ImagePositionPatient": image.position,
        "ImageOrientationPatient": _has_unit_axes(image.orientation),
        "PixelSpacing": min(image.pixel_spacing, default=0) > 0,
    }
    return [keyword for keyword, present in tags.items() if not present]


@lru_cache(maxsize=256)
def _has_unit_axes(orientation: tuple[float, ...]) -> bool:
    axes = np.reshape(orientation, (-1, 3))
    return len(axes) == 2 and np.allclose(axes @ axes.T, np.eye(2), atol=0.02)


def same_plane(first: Slice, second: Slice) -> bool:
    """Whether two slices have one size and direction, to within the rounding of their headers."""
    if (first.orientation, first.pixel_spacing) == (second.orientation, second.pixel_spacing):
        return first.shape == second.shape
    return (
        first.shape == second.shape
        and all(abs(a - b) < 2e-4 for a, b in zip(first.orientation, second.orientation, strict=True))
        and all(abs(a - b) < 2e-4 * a for a, b in zip(first.pixel_spacing, second.pixel_spacing, strict=True))
    )


@lru_cache(maxsize=256)
def _normal(orientation: tuple[float, ...]) -> np.ndarray:
    normal = np.cross(orientation[:3], orientation[3:])
    return normal / np.linalg.norm(normal)


def depths(slices: list[Slice]) -> np.ndarray:
    """Where each of these parallel slices lies along their normal."""
    return np.array([image.position for image in slices]) @ _normal(slices[0].orientation)


def gaps(slices: list[Slice]) -> np.ndarray:
    """The distances between neighbouring positions, each taken once."""
    distances = np.diff(np.sort(depths(slices)))
    return distances[distances > SAME_POSITION_MM]


def by_position(slices: list[Slice], tolerance: float = SAME_POSITION_MM) -> list[list[Slice]]:
    """Parallel slices in order along their normal, with those at one position together."""
    places = depths(slices)
    groups: list[list[Slice]] = []
    previous = -np.inf
    for index in np.argsort(places, kind="stable"):
        if places[index] - previous > tolerance:
            groups.append([])
        groups[-1].append(slices[index])
        previous = places[index]
    return groups


def is_even(slices: list[Slice]) -> bool:
    """Whether parallel slices, in any order, fill a regular grid once."""
    if len(slices) == 1:
        return True
    if len(gaps(slices)) < len(slices) - 1:
        return False
    return _fit([slices[index] for index in np.argsort(depths(slices))])[2]


def stack(slices: list[Slice], name: Path) -> tuple[list[Slice], np.ndarray, list[str]]:
    """The slices in order, the RAS affine of (column, row, slice) indices, and notes on the grid."""
    _check_slices(slices)
    if odd := next((image for image in slices if not same_plane(slices[0], image)), None):
        reason = f"{_place(odd)} differs from {_place(slices[0])} in direction or size, so they form no volume."
        raise refusal(name, f"{reason} Export a series of parallel slices.")
    groups = by_position(slices)
    if twins := next((group for group in groups if len(group) > 1), None):
        reason = f"{_place(twins[0])} and {_place(twins[1])} lie at one position, and no tag sorts them into volumes."
        raise refusal(name, f"{reason} Put each volume in its own folder.")
    ordered = [group[0] for group in groups]
    first = ordered[0]
    shape = (first.shape[1], first.shape[0], len(ordered))
    check_shape(name, shape)

    affine = np.eye(4)
    axes = np.reshape(first.orientation, (2, 3))
    affine[:3, :2] = axes.T / np.linalg.norm(axes, axis=1) * first.pixel_spacing[::-1]
    affine[:3, 2] = _normal(first.orientation) * first.thickness
    affine[:3, 3] = first.position
    notes = []
    if len(ordered) > 1:
        affine[:3, 2], off_grid, fits = _fit(ordered)
        if not fits:
            raise _uneven(ordered, off_grid, name)
        if off_grid.max() > ROUNDING_MM:
            notes.append(f"Slice spacing is slightly uneven: slices lie up to {off_grid.max():.2f} mm off the grid.")
    check_affine(name, affine)
    return ordered, squared_up(LPS_TO_RAS @ affine, shape), notes


def _fit(ordered: list[Slice]) -> tuple[np.ndarray, np.ndarray, bool]:
    """The step of an even grid, each slice's distance from it, and whether all are near enough.

    With a tilted gantry the step is not along the normal.
    """
    positions, normal = np.array([image.position for image in ordered]), _normal(ordered[0].orientation)
    step = (positions[-1] - positions[0]) / (len(ordered) - 1)
    errors = positions - positions[0] - np.outer(range(len(ordered)), step)
    along = errors @ normal
    across = np.linalg.norm(errors - np.outer(along / (step @ normal), step), axis=1)
    length = float(np.linalg.norm(step))
    rounding = min(ROUNDING_MM, 0.2 * length)
    fits = np.abs(along).max() <= max(rounding, SEAM * length) and across.max() <= rounding
    return step, np.linalg.norm(errors, axis=1), bool(fits)


def _uneven(ordered: list[Slice], off_grid: np.ndarray, name: Path) -> InputError:
    distances = gaps(ordered)
    usual = float(np.quantile(distances, 0.5, method="lower"))
    worst = int(np.abs(distances - usual).argmax())
    where = f"{_place(ordered[worst])} and {_place(ordered[worst + 1])} are {distances[worst]:.4g} mm apart"
    steps = distances / usual
    if steps[worst] > 1.5 and np.allclose(steps, steps.round(), atol=0.2):
        return refusal(name, f"a slice is missing: {where}, and most others {usual:.4g} mm. {_WHOLE_SERIES}")
    advice = "Resample it to an even grid, as dcm2niix does."
    if np.ptp(distances) > 0.01 * usual:
        return refusal(name, f"slice spacing is uneven: {where}, and others {usual:.4g} mm. {advice}")
    stray = ordered[int(off_grid.argmax())]
    return refusal(name, f"{_place(stray)} lies {off_grid.max():.3g} mm off the grid of the other slices. {advice}")


def _place(image: Slice) -> str:
    return f"{image.path.name} (frame {image.frame + 1})" if image.frame else image.path.name
