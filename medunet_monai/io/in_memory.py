"""Images that a caller already holds, as scans; and results as the same kind of image, on the same grid."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from nibabel import AnalyzeImage, Nifti1Image, Nifti1Pair
from nibabel.spatialimages import SpatialImage

from medunet_monai.io.geometry import LPS_TO_RAS, check_affine
from medunet_monai.io.nifti import place
from medunet_monai.io.read import read_scan
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.io.tensor import scan_to_tensor, tensor_to_scan, usable_voxels
from medunet_monai.scan import Scan, Source

Alike = Callable[[np.ndarray], Any]  # from (C, I, J, K) on a scan's grid to the caller's kind of image
_MODALITY_TAG = "0008|0060"


def open_image(image: Any, channels: int = 1) -> tuple[Scan, Alike]:
    """The scan in a path or an image, and the way back. `channels` is how many the bundle takes."""
    if isinstance(image, MetaTensor):
        scan = tensor_to_scan(image, channels)
        return scan, partial(_like_tensor, image, scan)
    if isinstance(image, SpatialImage):
        return _nibabel_scan(image), partial(_like_nibabel, image)
    if isinstance(image, str | PathLike):
        image = read_scan(Path(image))
    elif isinstance(image, Source):
        image = read_scan(image)
    if isinstance(image, Scan):
        return image, lambda array: scan_to_tensor(replace(image, voxels=array))
    packages = {kind.__module__.partition(".")[0] for kind in type(image).__mro__}
    if packages & {"itk", "SimpleITK"} and hasattr(image, "GetDirection"):
        scan = _simpleitk_scan(image) if "SimpleITK" in packages else _itk_scan(image)
        return scan, partial(_like_simpleitk if "SimpleITK" in packages else _like_itk, image, scan)
    advice = "Give a path, a MetaTensor, or a nibabel, ITK or SimpleITK image."
    raise refusal("image", f"is a {type(image).__name__}, which has no affine. {advice}")


def _like_tensor(image: MetaTensor, scan: Scan, array: np.ndarray) -> MetaTensor:
    array = array[..., 0] if scan.spatial_dims == 2 else array
    if len(array) == 1 and image.ndim == scan.spatial_dims:
        array = array[0]
    return MetaTensor(array, meta=dict(image.meta), applied_operations=list(image.applied_operations))


def _nibabel_scan(image: Any) -> Scan:
    name = image.get_filename() or "image"
    with refusing(name, "an image that nibabel can read"):
        array = np.asarray(image.dataobj)
    if array.ndim < 2 or sum(size > 1 for size in array.shape[3:]) > 1:
        raise refusal(name, f"is not a 2D, 3D or 4D image: its shape is {array.shape}. Split it into volumes.")
    grid = (*array.shape, 1)[:3]
    voxels, notes = usable_voxels(np.moveaxis(array.reshape(*grid, int(np.prod(array.shape[3:]))), 3, 0), name)
    scan = Scan(voxels=voxels, affine=np.eye(4), spatial_dims=min(array.ndim, 3), notes=notes)
    if isinstance(image, Nifti1Pair):
        # A new image settles its header and affine as saving it would; the rules for files then apply.
        scan.header = type(image)(image.dataobj, image.affine, image.header).header
        place(scan, Path(name), single_slice=grid[2] == 1)
    elif image.affine is None:
        scan.calibrated = scan.oriented = False
    else:
        scan.affine, scan.oriented = np.array(image.affine, dtype=float), not isinstance(image, AnalyzeImage)
        check_affine(name, scan.affine)
    return scan


def _like_nibabel(image: Any, array: np.ndarray) -> SpatialImage:
    data = array[0].reshape(image.shape[:3]) if len(array) == 1 else np.moveaxis(array, 0, 3)
    if not isinstance(image, Nifti1Pair):
        return (type(image) if image.makeable and image.rw else Nifti1Image)(data, image.affine)
    result = type(image)(data, image.affine, image.header)
    result.set_data_dtype(data.dtype)
    result.header["cal_min"] = result.header["cal_max"] = 0  # the scan's display window would hide the labels
    result.header.extensions.clear()
    return result


def _simpleitk_scan(image: Any) -> Scan:
    scan = _toolkit_scan(image, import_module("SimpleITK").GetArrayFromImage(image), np.array(image.GetDirection()))
    if image.HasMetaDataKey(_MODALITY_TAG):
        scan.modality = image.GetMetaData(_MODALITY_TAG).strip() or None
    return scan


def _itk_scan(image: Any) -> Scan:
    itk = import_module("itk")
    scan = _toolkit_scan(image, itk.array_from_image(image), itk.array_from_matrix(image.GetDirection()))
    scan.affine[:3, 3] += scan.affine[:3, :3] @ (*image.GetBufferedRegion().GetIndex(), 0)[:3]
    if image.GetMetaDataDictionary().HasKey(_MODALITY_TAG):
        scan.modality = image[_MODALITY_TAG].strip() or None
    return scan


def _toolkit_scan(image: Any, array: np.ndarray, direction: np.ndarray) -> Scan:
    """ITK and SimpleITK give arrays as ([T,] [K,] J, I [, components]), and positions in LPS."""
    spacing, origin = np.array(image.GetSpacing()), np.array(image.GetOrigin())
    rank, dims, direction = len(spacing), min(len(spacing), 3), direction.reshape(len(spacing), -1)
    if rank > 4 or array.ndim > 4:
        raise refusal("image", "is not a 2D, 3D or 4D image. Split it into volumes.")
    voxels = array.T if array.ndim > rank else np.moveaxis(array.T, 3, 0) if rank == 4 else array.T[None]
    voxels, notes = usable_voxels(voxels[..., None] if rank == 2 else voxels, "image")
    scan = Scan(voxels=voxels, affine=np.eye(4), spatial_dims=dims, notes=notes)
    # Both libraries make these up for a bare array. A picture's resolution is no pixel size in the patient.
    if np.array_equal(direction, np.eye(rank)) and not origin.any() and (rank == 2 or (spacing == 1).all()):
        scan.calibrated = scan.oriented = False
        if rank == 2:
            scan.voxels = voxels[: 3 if len(voxels) == 4 else None].swapaxes(1, 2)  # as displayed, without alpha
        return scan
    scan.affine[:dims, :dims], scan.affine[:dims, 3] = (direction * spacing)[:dims, :dims], origin[:dims]
    scan.affine = LPS_TO_RAS @ scan.affine
    check_affine("image", scan.affine)
    return scan


def _toolkit_array(array: np.ndarray, scan: Scan, rank: int) -> tuple[np.ndarray, bool]:
    """In the toolkits' order, and whether the last axis holds components."""
    if rank == 2:
        array = array[..., 0] if scan.calibrated else array[..., 0].swapaxes(1, 2)
    if rank == 4:
        if len(array) != len(scan.voxels):
            raise refusal("image", "has a fourth axis, which leaves no room for probabilities. Give a 3D image.")
        return np.ascontiguousarray(np.moveaxis(array, 0, 3).T), False
    return np.ascontiguousarray(array.T if len(array) > 1 else array[0].T), len(array) > 1


def _like_simpleitk(image: Any, scan: Scan, array: np.ndarray) -> Any:
    result = import_module("SimpleITK").GetImageFromArray(*_toolkit_array(array, scan, image.GetDimension()))
    result.CopyInformation(image)
    return result


def _like_itk(image: Any, scan: Scan, array: np.ndarray) -> Any:
    itk, rank = import_module("itk"), image.GetImageDimension()
    data, has_components = _toolkit_array(array, scan, rank)
    kind = itk.VectorImage[itk.F if data.dtype.kind == "f" else itk.UC, rank] if has_components else None
    result = itk.image_from_array(data, ttype=kind)
    result.SetRegions(image.GetBufferedRegion())
    result.SetOrigin(image.GetOrigin())
    result.SetSpacing(image.GetSpacing())
    result.SetDirection(image.GetDirection())
    return result
