"""Puts the slices of one series on a regular grid, or says why they have none."""

from pathlib import Path

import numpy as np

from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.geometry import LPS_TO_RAS, check_affine, squared_up
from medunet_monai.io.refusals import check_shape, refusal

SAME_POSITION_MM = 0.002
ROUNDING_MM = 0.11  # how far off its grid point a position rounded to one decimal can seem
_WHOLE_SERIES = "Export the whole series again."


def check_slices(slices: list[Slice]) -> None:
    """Refuse slices that cannot be placed at all."""
    for image in slices:
        if image.problem:
            raise refusal(image.path, image.problem)
        tags = {
            "ImagePositionPatient": image.position,
            "ImageOrientationPatient": _has_unit_axes(image),
            "PixelSpacing": min(image.pixel_spacing, default=0) > 0,
        }
        if missing := [keyword for keyword, present in tags.items() if not present]:
            advice = "Export the original series, with its position tags."
            raise refusal(image.path, f"has no valid {' or '.join(missing)}, so it cannot be placed. {advice}")


def _has_unit_axes(image: Slice) -> bool:
    axes = np.reshape(image.orientation, (-1, 3))
    return len(axes) == 2 and np.allclose(axes @ axes.T, np.eye(2), atol=0.02)


def same_plane(first: Slice, second: Slice) -> bool:
    """Whether two slices have one size and direction, to within the rounding of their headers."""
    return (
        first.shape == second.shape
        and all(abs(a - b) < 2e-4 for a, b in zip(first.orientation, second.orientation, strict=True))
        and all(abs(a - b) < 2e-4 * a for a, b in zip(first.pixel_spacing, second.pixel_spacing, strict=True))
    )


def _normal(image: Slice) -> np.ndarray:
    normal = np.cross(image.orientation[:3], image.orientation[3:])
    return normal / np.linalg.norm(normal)


def by_position(slices: list[Slice]) -> list[list[Slice]]:
    """Parallel slices in order along their normal, with those at one position together."""
    depths = np.array([image.position for image in slices]) @ _normal(slices[0])
    groups: list[list[Slice]] = []
    previous = -np.inf
    for index in np.argsort(depths, kind="stable"):
        if depths[index] - previous > SAME_POSITION_MM:
            groups.append([])
        groups[-1].append(slices[index])
        previous = depths[index]
    return groups


def stack(slices: list[Slice], name: Path) -> tuple[list[Slice], np.ndarray]:
    """The slices in order, and the RAS affine of (column, row, slice) indices."""
    check_slices(slices)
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
    affine[:3, 2] = _step(ordered, name) if len(ordered) > 1 else _normal(first) * first.thickness
    affine[:3, 3] = first.position
    check_affine(name, affine)
    return ordered, squared_up(LPS_TO_RAS @ affine, shape)


def _step(ordered: list[Slice], name: Path) -> np.ndarray:
    """The vector from each slice to the next. With a tilted gantry it is not along the normal."""
    positions = np.array([image.position for image in ordered])
    step = (positions[-1] - positions[0]) / (len(ordered) - 1)
    off_grid = np.linalg.norm(positions - positions[0] - np.outer(range(len(ordered)), step), axis=1)
    if off_grid.max() <= min(ROUNDING_MM, 0.2 * float(np.linalg.norm(step))):
        return step

    gaps = np.diff(positions @ _normal(ordered[0]))
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    worst = int(np.abs(gaps - usual).argmax())
    where = f"{_place(ordered[worst])} and {_place(ordered[worst + 1])} are {gaps[worst]:.4g} mm apart"
    steps = gaps / usual
    if steps[worst] > 1.5 and np.allclose(steps, steps.round(), atol=0.2):
        raise refusal(name, f"a slice is missing: {where}, and most others {usual:.4g} mm. {_WHOLE_SERIES}")
    advice = "Resample it to an even grid, as dcm2niix does."
    if np.ptp(gaps) > 0.01 * usual:
        raise refusal(name, f"slice spacing is uneven: {where}, and others {usual:.4g} mm. {advice}")
    stray = ordered[int(off_grid.argmax())]
    raise refusal(name, f"{_place(stray)} lies {off_grid.max():.3g} mm off the grid of the other slices. {advice}")


def _place(image: Slice) -> str:
    return f"{image.path.name} (frame {image.frame + 1})" if image.frame else image.path.name
