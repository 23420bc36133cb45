"""Writes results on their input's grid."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from PIL import Image

from medunet_monai.errors import InputError, OutputError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.geometry import is_sheared
from medunet_monai.io.pictures import count_pages
from medunet_monai.io.tilt import Grid, square_grid
from medunet_monai.scan import Format, Scan, Source

# All that is copied from an input's header. Its text fields and extensions can hold patient details.
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
    *("pixdim", "xyzt_units", "toffset"),
)
_PICTURE_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF"}


def label_suffix(source: Source) -> str:
    if source.format is not Format.PICTURE:
        return "_seg.nii.gz"
    with suppress(InputError):  # reading the picture will report it
        if count_pages(source.path) > 1:
            return "_seg.tif"
    return "_seg.png"


def probability_suffix(source: Source) -> str:
    return "_prob.tif" if source.format is Format.PICTURE else "_prob.nii.gz"


def write_labels(labels: np.ndarray, scan: Scan, path: Path) -> None:
    """Write (frames, I, J, K) class indices, as NIfTI, PNG or TIFF according to the extension."""
    _check(labels, scan, path, (np.uint8, np.uint16, np.int32))
    if path.suffix.lower() in _PICTURE_FORMATS:
        _write_pages(labels, path)
    else:
        grid = label_grid(scan)
        _write_nifti(labels, _header(scan, grid, labels), grid, path)


def write_probabilities(probabilities: np.ndarray, scan: Scan, path: Path) -> None:
    """Write (classes, I, J, K) uint8, where 255 is 1.0: as 4D NIfTI, or as TIFF pages, class after class."""
    _check(probabilities, scan, path, (np.uint8,))
    if path.suffix.lower() in _PICTURE_FORMATS:
        _write_pages(probabilities, path)
    else:
        grid = label_grid(scan)
        header = _header(scan, grid, probabilities)
        header.set_slope_inter(1 / 255, 0)
        _write_nifti(probabilities, header, grid, path, first_fill=255)


def write_scan(scan: Scan, path: Path) -> None:
    """Write a scan's voxels as NIfTI. One of unknown orientation stays so."""
    grid = Grid(scan.affine, scan.voxels.shape[1:])
    header = _header(scan, grid, scan.voxels)
    if not scan.oriented and not isinstance(scan.header, Nifti1Header):
        header["qform_code"] = header["sform_code"] = 0
    _write_nifti(scan.voxels, header, grid, path)


def label_grid(scan: Scan) -> Grid:
    """The scan's own grid, or the square form of a tilted one. A NIfTI input's header is kept whatever it holds."""
    if isinstance(scan.header, Nifti1Header):
        return Grid(scan.affine, scan.voxels.shape[1:])
    return square_grid(scan.affine, scan.voxels.shape[1:])


def check_one_volume(labels: np.ndarray, scan: Scan, class_names: Sequence[str], path: Path) -> None:
    """For the formats that name their classes."""
    is_volume = labels.shape == (1, *scan.voxels.shape[1:]) and labels.dtype.kind in "iu"
    if not is_volume or len(class_names) < 2 or labels.max() >= len(class_names):
        raise OutputError(f"{path}: the labels do not fit the scan or the class names. Give one volume of its labels.")


def gzip_writer(file: BinaryIO) -> igzip.IGzipFile:
    """With no name or time inside, so that the same voxels give the same bytes."""
    return igzip.IGzipFile("", "wb", 1, file, mtime=0)


def _check(array: np.ndarray, scan: Scan, path: Path, types: tuple[type, ...]) -> None:
    if array.shape[1:] != scan.voxels.shape[1:] or array.dtype not in types:
        wanted = f"{' or '.join(kind.__name__ for kind in types)} volumes of shape {scan.voxels.shape[1:]}"
        raise OutputError(f"{path}: got {array.dtype} of shape {array.shape}. Give a stack of {wanted}.")


def _header(scan: Scan, grid: Grid, array: np.ndarray) -> Nifti1Header:
    shape = (*grid.shape, len(array)) if len(array) > 1 else grid.shape[: scan.spatial_dims]
    header = Nifti2Header() if isinstance(scan.header, Nifti2Header) or max(shape) > 32767 else Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(array.dtype)
    header.set_slope_inter(1, 0)
    if isinstance(scan.header, Nifti1Header):
        for field in _GEOMETRY_FIELDS:
            header[field] = scan.header[field]
        return header
    header.set_sform(grid.affine, code="scanner")
    # A qform cannot hold a shear, and ITK would silently take its approximation over the sform.
    header.set_qform(grid.affine, code="unknown" if is_sheared(grid.affine) else "scanner")
    header.set_xyzt_units("mm" if scan.calibrated else "unknown")
    return header


def _write_nifti(array: np.ndarray, header: Nifti1Header, grid: Grid, path: Path, first_fill: int = 0) -> None:
    """Slice by slice, and not through an image object, which would copy the array and rewrite the forms.

    Where the grid is wider than the array, the first volume is padded with `first_fill`, and the others with 0.
    """
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        raise OutputError(f"{path}: cannot be written in that format. End the name in .nii.gz.")
    with atomic_path(path) as partial, partial.open("wb") as raw:
        compressed = path.suffix.lower() == ".gz"
        with gzip_writer(raw) if compressed else nullcontext(raw) as file:
            header.write_to(file)
            for index, volume in enumerate(array):
                for plane in grid.planes(volume, 0 if index else first_fill):
                    file.write(plane.astype(header.get_data_dtype(), copy=False).data)


def _write_pages(array: np.ndarray, path: Path) -> None:
    kind = _PICTURE_FORMATS[path.suffix.lower()]
    if kind == "PNG" and array.dtype == np.int32:
        if array.min() < 0 or array.max() >= 2**16:
            raise OutputError(f"{path}: a PNG holds values from 0 to 65,535 only. End the name in .tif or .nii.gz.")
        array = array.astype(np.uint16)
    first, *rest = (Image.fromarray(volume[..., page]) for volume in array for page in range(array.shape[3]))
    if rest and kind == "PNG":
        raise OutputError(f"{path}: a PNG cannot hold {len(rest) + 1} slices. End the name in .tif or .nii.gz.")
    options = {"save_all": True, "append_images": rest, "compression": "tiff_adobe_deflate"} if kind == "TIFF" else {}
    with atomic_path(path) as partial:
        first.save(partial, kind, **options)
