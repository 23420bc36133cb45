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


def tensor_to_scan(tensor: torch.Tensor) -> Scan:
    """A channel-first MetaTensor as a scan. Memory is shared where it can be, and the tensor is never changed."""
    if not isinstance(tensor, MetaTensor):
        raise refusal("image", f"is a {type(tensor).__name__}, which has no affine. Give a MetaTensor or a path.")
    meta = tensor.meta
    name = str(meta.get("filename_or_obj", "image"))
    lacks_channels = tuple(np.ravel(meta.get("spatial_shape", ()))) == tuple(tensor.shape)
    if tensor.ndim not in (3, 4) or lacks_channels:
        advice = "Give (C, I, J, K) or (C, I, J), as EnsureChannelFirst does."
        raise refusal(name, f"a tensor of shape {tuple(tensor.shape)} is not one channel-first image. {advice}")
    check_shape(name, tensor.shape)
    if tensor.is_complex():
        raise refusal(name, "holds complex voxels. Give their magnitude.")

    data = tensor.as_tensor().detach().cpu()
    if data.dtype == torch.bool:
        data = data.to(torch.uint8)
    elif data.is_floating_point() and data.element_size() < 4:
        data = data.float()
    voxels = narrowed(data.numpy() if data.ndim == 4 else data.numpy()[..., None])
    notes = str(meta.get("notes", "")).splitlines()
    if not all_finite(voxels):
        voxels = voxels.copy(order="K")
        notes += replace_non_finite(voxels, name)
    return Scan(
        voxels=voxels,
        affine=_ras_affine(tensor, name),
        spatial_dims=tensor.ndim - 1,
        calibrated=bool(meta.get("calibrated", True)),
        oriented=bool(meta.get("oriented", True)),
        modality=str(meta["modality"]) if meta.get("modality") else None,
        notes=notes,
    )


def _ras_affine(tensor: MetaTensor, name: str) -> np.ndarray:
    given = np.array(torch.as_tensor(tensor.affine).detach().cpu().tolist(), dtype=np.float64)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or len(given) < tensor.ndim:
        raise refusal(name, f"an affine of shape {given.shape} does not fit it. Give one image, with a 4 x 4 affine.")
    dims = min(len(given) - 1, 3)
    affine = np.eye(4)
    affine[:dims, :dims], affine[:dims, 3] = given[:dims, :dims], given[:dims, -1]
    if str(tensor.meta.get("space")) == "LPS":
        affine = LPS_TO_RAS @ affine
    if tensor.ndim == 3 or tensor.shape[3] == 1:
        affine = with_slice_axis(affine)
    check_affine(name, affine)
    return affine
