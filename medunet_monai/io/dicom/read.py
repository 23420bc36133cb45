"""Reads one DICOM series."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from medunet_monai.io.archives import file_stamp
from medunet_monai.io.dicom.headers import Slice, read_slices
from medunet_monai.io.dicom.pixels import decode_frames, stored_type
from medunet_monai.io.dicom.stack import stack
from medunet_monai.io.refusals import refusing
from medunet_monai.io.tilt import shear_notes
from medunet_monai.io.values import fits_float32
from medunet_monai.io.zeros import lazy_zeros
from medunet_monai.scan import Scan, Source

_KIND = "a DICOM image"


def read_dicom(source: Source) -> Scan:
    """The scan's `header` is its slices, in order."""
    with refusing(source.path, "a DICOM series"):
        slices, affine, notes = stack(_current_headers(source), source.path)
        voxels = _read_voxels(slices)
    remarks = {
        "The series has a single slice.": len(slices) == 1,
        "The series is MONOCHROME1 and was inverted, so that bright is high.": any(map(_is_inverted, slices)),
        "The series has been through lossy compression.": any(image.storage.lossy for image in slices),
    }
    notes += shear_notes(affine, voxels.shape[::-1]) + [note for note, applies in remarks.items() if applies]
    if not source.slices:
        source = replace(source, files=tuple(dict.fromkeys(image.path for image in slices)))
    return Scan(
        voxels=voxels.T[None], affine=affine, modality=slices[0].modality, notes=notes, source=source, header=slices
    )


def _current_headers(source: Source) -> list[Slice]:
    """Those that the search parsed, unless a file has changed since."""
    stamps = {image.path: image.storage.stamp for image in source.headers}
    if tuple(stamps) == source.files and all(file_stamp(path) == stamp for path, stamp in stamps.items()):
        return list(source.headers)
    by_file = []
    for path in source.files:
        with refusing(path, _KIND):
            by_file.append(read_slices(path))
    return [by_file[file][frame] for file, frame in source.slices] or [image for file in by_file for image in file]


def _is_inverted(image: Slice) -> bool:
    """CT values are Hounsfield units however they are meant to be displayed."""
    return image.storage.monochrome1 and image.modality != "CT"


def _read_voxels(slices: list[Slice]) -> np.ndarray:
    """(slices, rows, columns), in the smallest type that does the scaled values justice."""
    shape = (len(slices), *slices[0].shape)
    scalings = {image.rescale for image in slices}
    if scalings == {(1, 0)}:
        voxels = lazy_zeros(shape, np.result_type(*set(map(stored_type, slices))))
        for index, values in _stored_values(slices):
            voxels[index] = values
        return voxels
    are_shifts = all(slope == 1 and intercept.is_integer() and abs(intercept) < 2**15 for slope, intercept in scalings)
    for dtype in (np.int16, np.float32, np.float64)[0 if are_shifts else 1 :]:
        voxels = lazy_zeros(shape, dtype)
        if _fill_scaled(voxels, slices):
            break
    return voxels


def _fill_scaled(voxels: np.ndarray, slices: list[Slice]) -> bool:
    """Tell whether the array's type holds the values."""
    low, high = math.inf, -math.inf
    for index, values in _stored_values(slices):
        slope, intercept = slices[index].rescale
        ends = [float(end) * slope + intercept for end in (values.min(), values.max())]
        low, high = min(low, *ends), max(high, *ends)
        if voxels.dtype.kind == "f":
            voxels[index] = values * slope + intercept
        elif low >= -(2**15) and high < 2**15:
            voxels[index] = values  # may wrap around, and then wraps back
            voxels[index] += int(intercept)
        else:
            return False
    return voxels.dtype.kind == "i" or fits_float32(low, high)


def _stored_values(slices: list[Slice]) -> Iterator[tuple[int, np.ndarray]]:
    """Each slice's index and values, file by file."""
    places: dict[Path, dict[int, int]] = {}
    for index, image in enumerate(slices):
        places.setdefault(image.path, {})[image.frame] = index
    for path, indices in places.items():
        image = slices[next(iter(indices.values()))]
        with refusing(path, _KIND):
            for frame, values in decode_frames(image, indices):
                if _is_inverted(image):
                    values = (-1 if image.storage.signed else 2**image.storage.bits_stored - 1) - values
                yield indices[frame], values
