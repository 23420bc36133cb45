"""Reads NRRD and MetaImage through ITK."""

import math
import re
import zlib
from pathlib import Path

import numpy as np

from medunet_monai.io import child_process
from medunet_monai.io.geometry import LPS_TO_RAS, check_affine, squared_up
from medunet_monai.io.refusals import check_shape, refusal, refusing
from medunet_monai.io.tilt import shear_notes
from medunet_monai.io.values import narrowed
from medunet_monai.scan import Scan, Source

_KIND = "a NRRD or MetaImage file"
_MAX_HEADER_BYTES = 2**22
# The spaces that ITK turns into LPS. It takes the others, RAS with a time axis among them, for LPS as they are.
_ANATOMICAL_SPACES = {
    *("rightanteriorsuperior", "leftanteriorsuperior", "leftposteriorsuperior", "leftposteriorsuperiortime"),
    *("ras", "las", "lps", "lpst"),
}
_PREFIXES = {"": 1000.0, "d": 100.0, "c": 10.0, "m": 1.0, "u": 1e-3, "µ": 1e-3, "μ": 1e-3, "n": 1e-6}
_SPELLED_PREFIXES = {"": 1000.0, "deci": 100.0, "centi": 10.0, "milli": 1.0, "micro": 1e-3, "nano": 1e-6}
_MILLIMETRES = {
    **{f"{prefix}m": size for prefix, size in _PREFIXES.items()},
    **{prefix + word: size for prefix, size in _SPELLED_PREFIXES.items() for word in ("metre", "meter")},
    "micron": 1e-3,
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
}
_NO_DISTANCE = re.compile(r"\?*|none|unknown|m?s(ec)?|(milli)?seconds?")  # an axis without a unit, or of time
_MODALITIES = {"MET_MOD_CT": "CT", "MET_MOD_MR": "MR", "MET_MOD_NM": "NM", "MET_MOD_US": "US"}


def read_itk_format(source: Source) -> Scan:
    path = source.path
    reader = "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"
    with refusing(path, _KIND):
        fields, header_bytes = _read_header(path)
        if "time" in fields.get("kinds", "").split() and "none" in fields.get("spacedirections", ""):
            raise refusal(path, 'ITK cannot read an axis of kind "time" here. Change it to "list", or save as NIfTI.')
        facts = child_process.describe(reader, path)
        size, components = facts["size"], facts["components"]
        check_shape(path, [*size, components])
        if facts["kind"] == "complex":
            raise refusal(path, "holds complex voxels. Save the magnitude as integers or floats.")
        if not 2 <= len(size) <= 4 or (components > 1 and math.prod(size[3:]) > 1):
            raise refusal(path, "is not a 2D, 3D or 4D image. Split it into 3D files.")
        grid, dims = (*size, 1)[:3], min(len(size), 3)
        affine = np.eye(4)
        affine[:dims, :dims] = (np.array(facts["directions"]).T * facts["spacing"])[:dims, :dims]
        affine[:dims, 3] = facts["origin"][:dims]
        units = _units(fields, dims)
        if units is not None and "spaceunits" in fields:  # of the patient's axes, and otherwise of the array's
            affine[:dims] *= units[:, None]
        elif units is not None:
            affine[:dims, :dims] *= units
            affine[:dims, 3] *= units
        check_affine(path, affine)
        if fields.get("compresseddata", "").lower() in ("true", "1"):
            start = header_bytes if len(source.files) == 1 else 0
            _verify_deflated(source.files[-1], int(fields.get("headersize", 0)) or start, facts["bytes"])
        values = narrowed(child_process.decode(reader, path, voxels=math.prod(size) * components))

    if components > 1:
        voxels = values.reshape((components, *grid), order="F")[: 3 if facts["kind"] == "rgba" else None]
    else:
        voxels = np.moveaxis(values.reshape((*grid, -1), order="F"), 3, 0)
    scan = Scan(voxels=voxels, affine=squared_up(LPS_TO_RAS @ affine, grid), spatial_dims=dims, source=source)
    # Where the header is silent, ITK makes up unit spacing and an identity direction.
    has_spacing = bool(fields.keys() & {"spacedirections", "spacings", "elementspacing", "elementsize"})
    scan.calibrated = has_spacing and units is not None
    in_patient = re.sub(r"[\W_]", "", fields.get("space", "").lower()) in _ANATOMICAL_SPACES
    scan.oriented = (in_patient and "spacedirections" in fields) or bool(
        fields.keys() & {"transformmatrix", "orientation", "rotation"}
    )
    scan.modality = _MODALITIES.get(fields.get("modality", ""))
    remarks = {
        "The header gives no voxel size.": not has_spacing,
        "The header gives the voxel size in an unknown unit.": units is None,
        "The header gives no orientation in the patient.": not scan.oriented,
    }
    scan.notes = [note for note, applies in remarks.items() if applies] + shear_notes(scan.affine, grid)
    return scan


def _units(fields: dict[str, str], dims: int) -> np.ndarray | None:
    """Millimetres per unit on each spatial axis; None if a unit is not known. ITK ignores them all."""
    stated = re.findall(r'"([^"]*)"', (fields.get("spaceunits") or fields.get("units", "")).lower())
    names = [name.strip().removesuffix("s") for name in stated if not _NO_DISTANCE.fullmatch(name.strip())]
    if not set(names) <= _MILLIMETRES.keys():
        return None
    return np.resize([_MILLIMETRES[name] for name in names] or [1.0], dims)


def detached_data(path: Path) -> tuple[Path, ...]:
    """The file that holds this header's voxels, if that is another file."""
    with refusing(path, _KIND):
        fields, _ = _read_header(path)
        name = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
        if name.upper() == "LOCAL":
            return ()
        if not (path.parent / name).is_file():
            raise refusal(path, "its data file is missing, or is a list of files. Save it as one .nrrd or .mha file.")
    return (path.parent / name,)


def _verify_deflated(path: Path, start: int, expected: int) -> None:
    """ITK's MetaImage reader takes a damaged or short stream for a whole one."""
    stream, size = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(start)
        while not stream.eof and size <= expected and (chunk := file.read(2**14)):
            size += len(stream.decompress(chunk))
    if size != expected or not stream.eof:
        raise ValueError("not the size that the header claims")


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The text header, with keys in lower case and without spaces, and its length in bytes."""
    with path.open("rb") as file:
        head = file.read(_MAX_HEADER_BYTES)
    is_nrrd = head.startswith(b"NRRD")
    fields, length = {}, 0
    for line in head.splitlines(keepends=True):
        length += len(line)
        key, _, value = line.decode(errors="surrogateescape").partition(": " if is_nrrd else "=")
        fields[key.replace(" ", "").lower()] = value.strip()
        if "elementdatafile" in fields or (is_nrrd and not line.strip()):
            break
    return fields, length
