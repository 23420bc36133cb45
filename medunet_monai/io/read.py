"""One entry to every format's reader."""

from pathlib import Path

import numpy as np

from medunet_monai.errors import InputError
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.itk_formats import read_itk_format
from medunet_monai.io.nifti import read_nifti
from medunet_monai.io.pictures import read_picture
from medunet_monai.io.refusals import refusal
from medunet_monai.io.values import replace_non_finite
from medunet_monai.scan import Format, Scan, Source


def read_scan(source: Source | str | Path) -> Scan:
    """Decode one case. A path must hold exactly one. Every failure is an InputError."""
    return decode(source if isinstance(source, Source) else only_source(Path(source)))


def decode(source: Source, *, as_mask: bool = False) -> Scan:
    with np.errstate(all="ignore"):  # damaged headers hold any numbers; the readers check what comes of them
        if source.format is Format.NIFTI:
            scan = read_nifti(source)
        elif source.format is Format.ITK:
            scan = read_itk_format(source)
        elif source.format is Format.PICTURE:
            scan = read_picture(source, as_mask=as_mask)
        else:
            from medunet_monai.io.dicom.read import read_dicom  # pydicom is slow to import

            scan = read_dicom(source)
        scan.notes += replace_non_finite(scan.voxels, source.path)
    return scan


def only_source(path: Path) -> Source:
    """The one case at `path`."""
    found = find_sources(path)
    if found.refused:
        raise InputError(found.refused[0][1])
    if not found.sources:
        reasons = "; ".join(sorted({reason for _, reason in found.skipped})[:4]) or "it is empty"
        raise refusal(path, f"holds no scan ({reasons}). Give an image file or a DICOM series' folder.")
    if len(found.sources) > 1:
        names = ", ".join(str(source.name) for source in found.sources[:4]) + (", ..." if found.sources[4:] else "")
        raise refusal(path, f"holds {len(found.sources)} cases ({names}). Give one, or run `medunet predict` on all.")
    return found.sources[0]
