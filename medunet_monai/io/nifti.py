"""Reads NIfTI-1, NIfTI-2 and Analyze. nibabel parses the header; voxels stream straight into their final array."""

import io
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from medunet_monai.io.geometry import check_affine, is_usable, with_slice_axis
from medunet_monai.io.refusals import EXPORT_AGAIN, check_shape, refusal, refusing
from medunet_monai.io.values import CHUNK_VOXELS, finite_range, fits_float32
from medunet_monai.io.zeros import lazy_zeros
from medunet_monai.scan import Scan, Source

_UNITS = {1: ("metres", 1000.0), 3: ("microns", 0.001)}  # by the low three bits of xyzt_units
_FORM_CODES = range(1, 6)
_BEST_DEFLATE_RATIO = 1032
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")


def read_nifti(source: Source) -> Scan:
    path = source.path
    with refusing(path, "a NIfTI file"):
        header, is_analyze = _read_header(source)
        rank = int(header["dim"][0])
        if not 2 <= rank <= 7:
            raise refusal(path, f"claims {rank} dimensions, where an image has 2 to 7. {EXPORT_AGAIN}")
        shape = [int(size) for size in header["dim"][1 : rank + 1]]
        check_shape(path, shape)
        grid = (*shape, 1)[:3]
        colours = len(header.get_data_dtype().names or "-")
        if sum(size > 1 for size in (*shape[3:], colours)) > 1:
            raise refusal(path, "has several frames of several components each. Split it into 3D or 4D files.")
        scan = Scan(voxels=np.empty(0), affine=np.eye(4), spatial_dims=min(rank, 3), source=source, header=header)
        place(scan, path, single_slice=grid[2] == 1)
        values = _read_values(source, header, math.prod(shape) * colours)
    if colours > 1:
        scan.voxels = values.reshape((colours, *grid), order="F")[:3]
    else:
        scan.voxels = np.moveaxis(values.reshape((*grid, -1), order="F"), 3, 0)
    if is_analyze:
        scan.notes.append("The file is in Analyze format.")
    return scan


def _open(path: Path) -> io.BufferedIOBase:
    # By content, since browsers unpack downloads and leave the name as it was.
    with path.open("rb") as file:
        compressed = file.read(3) == b"\x1f\x8b\x08"
    return igzip.open(path) if compressed else path.open("rb")


def _read_header(source: Source) -> tuple[Nifti1Header, bool]:
    """The header as stored, without nibabel's repairs, and whether it is Analyze's."""
    with _open(source.files[0]) as file:
        block = file.read(Nifti2Header.sizeof_hdr)
    for kind in (Nifti1Header, Nifti2Header):
        for order, code in (("little", "<"), ("big", ">")):
            if block[:4] != kind.sizeof_hdr.to_bytes(4, order):  # type: ignore[arg-type]
                continue
            header = kind(block[: kind.sizeof_hdr], endianness=code, check=False)
            if header["magic"].item() in (kind.single_magic, kind.pair_magic):
                return header, False
            if len(source.files) == 2:
                # Analyze has other things where NIfTI keeps these.
                for field in ("qform_code", "sform_code", "xyzt_units"):
                    header[field] = 0
                return header, True
    raise refusal(source.path, f"is not a NIfTI file, despite its name. {EXPORT_AGAIN}")


def place(scan: Scan, path: Path, *, single_slice: bool) -> None:
    """Set the scan's affine from the form that can be trusted, and say how far."""
    header = scan.header.copy()
    spacing = np.abs(header["pixdim"][1:4])
    known = np.isfinite(spacing) & (spacing > 0)
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *np.where(known, spacing, 1))
    length = math.hypot(*(float(header[field]) for field in _QUATERNION))
    if 1 + 1e-7 < length < 1.02:  # a half turn, rounded up; ITK scales it back too
        for field in _QUATERNION:
            header[field] /= length
    claimed = [name for name in ("sform", "qform") if int(header[f"{name}_code"]) in _FORM_CODES]
    forms = {}
    for name in claimed:
        with suppress(ValueError, HeaderDataError):  # a quaternion far longer than 1
            affine = getattr(header, f"get_{name}")()
            affine = with_slice_axis(affine) if single_slice else affine
            if is_usable(affine):
                forms[name] = affine

    if forms:
        scan.affine = next(iter(forms.values()))
        for field in _QUATERNION if "sform" not in forms else ():  # so that nibabel opens the label map
            scan.header[field] = header[field]
        scan.notes += [f"The {name} is not valid and was ignored." for name in claimed if name not in forms]
    elif claimed:
        scan.affine = np.zeros((4, 4))
    else:
        scan.affine, scan.oriented = header.get_base_affine(), False
        scan.notes.append("The header gives no orientation: its qform and sform codes are both 0.")
    if len(forms) == 2:
        if np.linalg.det(forms["sform"]) * np.linalg.det(forms["qform"]) < 0 and not single_slice:
            scan.oriented = False
        elif single_slice:  # the third axis of one slice may point either way, so only the other two can mirror it
            normals = [np.cross(form[:3, 0], form[:3, 1]) for form in forms.values()]
            scan.oriented = bool(normals[0] @ normals[1] >= 0)
        if not scan.oriented:
            scan.notes.append("The qform and sform are mirror images, so left and right are unknown.")
        elif not np.allclose(forms["sform"], forms["qform"], atol=0.01 * scan.spacing.min(), rtol=0):
            scan.notes.append("The qform and sform differ; the sform was used.")
    if "sform" not in forms and not known[: 2 if single_slice else 3].all():
        scan.calibrated = False
        scan.notes.append("The header gives no voxel size.")
    if unit := _UNITS.get(int(header["xyzt_units"]) & 7):
        scan.affine[:3] *= unit[1]
        scan.notes.append(f"Distances are stored in {unit[0]}.")
    check_affine(path, scan.affine)


def _read_values(source: Source, header: Nifti1Header, count: int) -> np.ndarray:
    stored = header.get_data_dtype()
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if stored.names or slope == 0 or not math.isfinite(slope):  # the standard's ways to say "not scaled"
        slope, intercept = 1.0, 0.0
    scaling = (slope, intercept if math.isfinite(intercept) else 0.0)
    if stored.names:
        stored = np.dtype(np.uint8)
    if stored.kind not in "iuf" or stored.itemsize > 8:
        kind = "complex" if stored.kind == "c" else "an unsupported type of"
        raise refusal(source.path, f"holds {kind} voxels. Save the magnitude as integers or floats.")

    # A single file's offset may be left at 0, which means straight after the header.
    offset = max(int(header["vox_offset"]), header.single_vox_offset if len(source.files) == 1 else 0)
    with _open(source.files[-1]) as file:
        room = source.files[-1].stat().st_size * (_BEST_DEFLATE_RATIO if isinstance(file, igzip.IGzipFile) else 1)
        if offset + count * stored.itemsize > room:
            raise refusal(source.path, f"is truncated: it holds fewer voxels than its header claims. {EXPORT_AGAIN}")
        converted = scaling != (1, 0) or stored.newbyteorder("=") == np.float64
        for target in (np.float32, np.float64) if converted else (stored.newbyteorder("="),):
            file.seek(offset)
            values = lazy_zeros([count], target)
            if _fill(values, file, stored, scaling if converted else None):
                break
        file.read(1)  # reaching the end makes gzip verify its checksum
    return values


def _fill(values: np.ndarray, file: io.BufferedIOBase, stored: np.dtype, scaling: tuple[float, float] | None) -> bool:
    """Read into `values`, and tell whether float32 does them justice."""
    low, high = math.inf, -math.inf
    for start in range(0, len(values), CHUNK_VOXELS):
        part = values[start : start + CHUNK_VOXELS]
        chunk = np.frombuffer(file.read(len(part) * stored.itemsize), stored, len(part))
        if scaling:
            chunk = chunk.astype(np.float64) * scaling[0] + scaling[1]
            chunk_low, chunk_high = finite_range(chunk)
            low, high = min(low, chunk_low), max(high, chunk_high)
        part[:] = chunk
    return fits_float32(low, high)
