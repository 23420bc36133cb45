"""Outlines a mask so that every way of filling the outlines gives the mask back."""

from itertools import pairwise

import numpy as np
from contourpy import FillType, contour_generator

# An outline runs a hair inside the pixels' edges. It then holds the same pixel centres, and nearly the same area, and
# readers that round its points to pixels do not grow the mask.
_LEVEL = 0.51
_BEND = 0.2  # of a pixel, which keeps a keyhole's channel off the pixel centres


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """One polygon of (column, row) points for each piece of a 2D mask.

    A hole is joined to the outline around it by a channel of no width, which DICOM calls a keyhole. Readers disagree
    on whether a separate outline inside another is a hole.
    """
    generator = contour_generator(z=np.pad(mask, 1), fill_type=FillType.OuterOffset)
    pieces = zip(*generator.filled(_LEVEL, 2), strict=True)
    return [
        _corners(_with_keyholes(np.asarray(points), np.asarray(starts).astype(int))) - 1 for points, starts in pieces
    ]


def _with_keyholes(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`starts` parts `points` into closed rings: the outer one, and then the holes."""
    rings = [list(range(start, end - 1)) for start, end in pairwise(starts)]
    if len(rings) == 1:
        return points[:-1]
    # The points at which rings cross a column of pixel centres, column by column and from the top down.
    columns = points[:, 0].round()
    crossings = [index for ring in rings for index in ring if abs(points[index, 0] - columns[index]) < 0.1]
    crossings.sort(key=lambda index: (columns[index], points[index, 1]))
    above = dict(zip(crossings[1:], crossings, strict=False))
    # From the top of each hole, the mask reaches straight up to another ring.
    detours = {}
    for ring in rings[1:]:
        top = int(points[ring, 1].argmin())
        detours[above[ring[top]]] = [*ring[top:], *ring[: top + 1]]
    path = []
    pending: list[int | np.ndarray] = [*rings[0][::-1]]  # points to come, last first: by index, or as they are
    while pending:
        if not isinstance(step := pending.pop(), int):
            path.append(step)
            continue
        path.append(points[step])
        if hole := detours.pop(step, None):
            bend = (points[step] + points[hole[0]]) / 2 + (_BEND, 0)
            pending += [step, bend, *hole[::-1], bend]
    return np.array(path)


def _corners(polygon: np.ndarray) -> np.ndarray:
    """Without the points that lie on a straight line."""
    steps = np.roll(polygon, -1, axis=0) - polygon
    return polygon[np.abs(steps - np.roll(steps, 1, axis=0)).max(axis=1) > 1e-6]
