"""Between scans and MONAI's MetaTensor."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from medunet_monai.io.geometry import LPS_TO_RAS, check_affine, with_slice_axis
from medunet_monai.io.read import read_scan
from medunet_monai.io.refusals import check_shape, refusal
from medunet_monai.io.values import FLOAT32_MAX, all_finite, finite_range, fits_float32, narrowed, replace_non_finite
from medunet_monai.scan import Scan

_MOST_UNDECLARED_CHANNELS = 4  # past that, the first of three axes is taken for a volume's
_MODALITY_KEYS = ("modality", "Modality", "0008|0060")  # ours, MONAI Deploy's and ITK's


def load_image(path: str | Path) -> MetaTensor:
    """Read a file or DICOM series as float32 with its RAS affine: (C, I, J, K), or (C, I, J) if it is 2D."""
    scan = read_scan(path)
    if scan.voxels.dtype == np.float64:  # kept by the reader because float32 cannot hold it as it is
        extreme = np.count_nonzero(np.abs(scan.voxels) > FLOAT32_MAX)
        scan.voxels.clip(-FLOAT32_MAX, FLOAT32_MAX, out=scan.voxels)
        if extreme > 0.01 * scan.voxels.size or not fits_float32(*finite_range(scan.voxels)):
            raise refusal(path, "its values do not fit float32. Rescale them, or give the path to segment().")
        scan.notes.append(f"{extreme} voxels were clipped to the range of float32.")
    scan.voxels = scan.voxels.astype(np.float32, copy=False)
    return scan_to_tensor(scan)


def scan_to_tensor(scan: Scan) -> MetaTensor:
    """The scan as a MetaTensor that shares its memory and keeps its number type."""
    voxels = scan.voxels[..., 0] if scan.spatial_dims == 2 else scan.voxels
    if min(voxels.strides) < 0 or not voxels.flags.writeable:  # torch can share neither
        voxels = voxels.copy()
    meta: dict[str, Any] = {"oriented": scan.oriented, "calibrated": scan.calibrated, "notes": "\n".join(scan.notes)}
    meta |= {"space": "RAS", "original_channel_dim": 0, "original_affine": scan.affine.copy()}
    meta["spatial_shape"] = np.array(voxels.shape[1:])
    if scan.modality is not None:
        meta["modality"] = scan.modality
    if scan.source is not None:
        meta["filename_or_obj"] = str(scan.source.path)
    return MetaTensor(torch.from_numpy(voxels), affine=torch.tensor(scan.affine, dtype=torch.float64), meta=meta)


def with_voxels(image: MetaTensor, voxels: np.ndarray | torch.Tensor) -> MetaTensor:
    """New (C, I, J, K) or (C, I, J) voxels on `image`'s grid, channel-first, with its metadata and past operations."""
    grid = channel_first(image).shape[1:]
    data = torch.as_tensor(voxels).reshape(-1, *grid)
    return MetaTensor(data, meta=dict(image.meta), applied_operations=list(image.applied_operations))


def channel_first(image: MetaTensor, channels: int = 1) -> torch.Tensor:
    """A plain view as (C, I, J, K) or (C, I, J). Where the metadata is silent, three axes that start with a few
    entries, or with `channels`, are a 2D image's."""
    data, shape = image.as_tensor(), tuple(image.shape)
    loaded = tuple(np.ravel(image.meta.get("spatial_shape", ())).tolist())
    if len(shape) == 2 or (len(shape) == 3 and shape == loaded):
        return data[None]
    if shape[:-1] == loaded != shape[1:] and image.meta.get("original_channel_dim") == -1:
        return data.movedim(-1, 0)
    is_flat = len(loaded) == 2 or image.affine.shape == (3, 3) or shape[:1] == (channels,)
    return data[None] if len(shape) == 3 and not is_flat and shape[0] > _MOST_UNDECLARED_CHANNELS else data


def tensor_to_scan(tensor: torch.Tensor, channels: int = 1) -> Scan:
    """One image as a scan. Memory is shared where it can be, and the tensor is never changed."""
    if not isinstance(tensor, MetaTensor):
        raise refusal("image", f"is a {type(tensor).__name__}, which has no affine. Give a MetaTensor or a path.")
    meta, data = tensor.meta, channel_first(tensor, channels).detach().cpu()
    name = str(meta.get("filename_or_obj", "image"))
    if data.ndim not in (3, 4):
        advice = "Give (C, I, J, K) or (C, I, J), as EnsureChannelFirst does."
        raise refusal(name, f"a tensor of shape {tuple(tensor.shape)} is not one channel-first image. {advice}")
    if data.is_floating_point() and data.element_size() < 4:  # NumPy has no bfloat16
        data = data.float()
    voxels, notes = usable_voxels(data.numpy() if data.ndim == 4 else data.numpy()[..., None], name)
    affine = ras_affine(tensor, dims=data.ndim - 1, name=name)
    if voxels.shape[3] == 1:
        affine = with_slice_axis(affine)
    check_affine(name, affine)
    # MONAI fills in the identity for a missing affine. Its readers keep a file's own as "original_affine".
    placed = "original_affine" in meta or not np.array_equal(affine, np.eye(4))
    has_form = any(np.any(np.asarray(meta.get(code, 1))) for code in ("qform_code", "sform_code"))
    return Scan(
        voxels=voxels,
        affine=affine,
        spatial_dims=data.ndim - 1,
        calibrated=bool(meta.get("calibrated", placed)),
        oriented=bool(meta.get("oriented", meta.get("calibrated", placed) and has_form)),
        modality=next((str(meta[key]).strip() for key in _MODALITY_KEYS if meta.get(key)), None),
        notes=str(meta.get("notes", "")).splitlines() + notes,
    )


def usable_voxels(voxels: np.ndarray, name: str) -> tuple[np.ndarray, list[str]]:
    """A caller's array as a scan may hold it, and notes on what that took. It is copied only if it must change."""
    check_shape(name, voxels.shape)
    if voxels.dtype.kind not in "biuf":
        kind = "complex" if voxels.dtype.kind == "c" else "an unsupported type of"
        raise refusal(name, f"holds {kind} voxels. Give their magnitude, as integers or floats.")
    native = np.dtype(np.uint8) if voxels.dtype == bool else voxels.dtype.newbyteorder("=")
    voxels = narrowed(voxels.astype(np.float32 if native == np.float16 else native, copy=False))
    if all_finite(voxels):
        return voxels, []
    voxels = voxels.copy(order="K")
    return voxels, replace_non_finite(voxels, name)


def ras_affine(tensor: MetaTensor, *, dims: int, name: str = "image") -> np.ndarray:
    """The 4 x 4 affine of an image with `dims` spatial axes."""
    given = np.array(torch.as_tensor(tensor.affine).detach().cpu().tolist(), dtype=np.float64)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or len(given) <= dims:
        raise refusal(name, f"an affine of shape {given.shape} does not fit it. Give one image, with a 4 x 4 affine.")
    known = min(len(given) - 1, 3)
    affine = np.eye(4)
    affine[:known, :known], affine[:known, 3] = given[:known, :known], given[:known, -1]
    # MONAI Deploy's bundle operator passes on the RAS affine even where its metadata says LPS.
    from_deploy = np.array_equal(tensor.meta.get("nifti_affine_transform", ()), given)
    return LPS_TO_RAS @ affine if str(tensor.meta.get("space")) == "LPS" and not from_deploy else affine
