"""DICOM RT Structure Sets: closed contours, filled on the slices that they were drawn on."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.path import Path as Polygon
from PIL import Image, ImageDraw
from pydicom.dataset import Dataset
from scipy import ndimage

from medunet_monai.io.dicom.headers import read_dataset
from medunet_monai.io.geometry import LPS_TO_RAS
from medunet_monai.io.labels.dicom_objects import KIND
from medunet_monai.io.labels.pieces import OFF_GRID, Piece
from medunet_monai.io.labels.values import numbered
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.scan import Scan

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_ON_A_CENTRE = 0.02  # of a voxel


def rtstruct_names(path: Path) -> list[str]:
    with refusing(path, KIND):
        return [name for name, _ in _structures(read_dataset(path))]


def rtstruct_pieces(path: Path, scan: Scan, wanted: Callable[[str], bool]) -> Iterator[Piece]:
    to_scan = np.linalg.solve(scan.affine, LPS_TO_RAS)
    with refusing(path, KIND):
        for name, contours in _structures(read_dataset(path)):
            if contours and wanted(name):
                points = (np.array(contour.ContourData, float).reshape(-1, 3) for contour in contours)
                outlines = [each @ to_scan[:3, :3].T + to_scan[:3, 3] for each in points]
                yield from _pieces(name, outlines, scan.voxels.shape[1:], path)


def _structures(dataset: Dataset) -> Iterator[tuple[str, list[Dataset]]]:
    """Each structure's closed contours. Points and lines, such as an isocentre, enclose nothing and are no class."""
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for item in dataset.get("ROIContourSequence") or ():
        contours[item.ReferencedROINumber] += [
            each for each in item.get("ContourSequence") or () if "ContourData" in each
        ]
    for structure in dataset.StructureSetROISequence:
        own = contours[structure.ROINumber]
        closed = [contour for contour in own if contour.get("ContourGeometricType", _CLOSED[0]) in _CLOSED]
        if closed or not own:
            yield str(structure.get("ROIName") or "").strip() or numbered(int(structure.ROINumber)), closed


def _pieces(name: str, outlines: list[np.ndarray], shape: tuple[int, ...], path: Path) -> Iterator[Piece]:
    """`outlines` are in voxel indices. The slices may lie along any axis, as in a series converted to NIfTI."""
    thickness = np.sum([np.ptp(outline, axis=0) for outline in outlines], axis=0)
    axis = 2 - int(thickness[::-1].round(2).argmin())
    by_slice = defaultdict(list)
    for outline in outlines:
        index = round(float(outline[:, axis].mean()))
        if not np.abs(outline[:, axis] - index).max() <= OFF_GRID or np.abs(outline).max() > 4 * max(shape):
            raise refusal(path, f"a contour of {name} lies on no slice of its scan. Give the series it was drawn on.")
        by_slice[index].append(np.delete(outline, axis, axis=1))
    for index, polygons in by_slice.items():
        corners = np.concatenate(polygons)
        low = np.floor(corners.min(axis=0)).astype(int)
        mask = filled(
            [polygon - low for polygon in polygons], tuple(np.ceil(corners.max(axis=0)).astype(int) - low + 1)
        )
        yield Piece(name, tuple(np.insert(low, axis, index).tolist()), np.expand_dims(mask, axis))


def filled(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of the polygons, so that one within another is a hole.

    A polygon whose corners are all pixel centres was traced through a mask's outermost pixels, and those count too.
    """
    inside, traced = np.zeros(shape, bool), np.zeros(shape, bool)
    for polygon in polygons:
        # Pillow is quick, but rounds the corners. Matplotlib is exact, and settles the pixels near the outline.
        canvas = Image.new("L", (shape[1], shape[0]))
        corners = np.vstack([polygon, polygon[:1]]).round()[:, ::-1].ravel().tolist()
        ImageDraw.Draw(canvas).polygon(corners, fill=1)
        ImageDraw.Draw(canvas).line(corners, fill=2)
        drawn = np.asarray(canvas)
        own, near = drawn == 1, ndimage.maximum_filter(drawn, 3) == 2
        own[near] = Polygon(polygon).contains_points(np.argwhere(near))
        inside ^= own
        if np.abs(polygon - polygon.round()).max() < _ON_A_CENTRE:
            traced |= drawn == 2
    return inside | traced
