"""The files that the speed benchmarks read, made from CHAOS once and kept in a folder."""

import shutil
from pathlib import Path

import numpy as np
from common import LARGE_SHAPE, as_stored, resampled, validation_scans
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from medunet_monai.io.write import write_scan
from medunet_monai.scan import Scan

ONE, EIGHT, TWELVE, LARGE = "One scan", "Eight scans", "Twelve scans", "512 × 512 × 300"
DICOM_SLICES = 600


def scan_folders(chaos: Path, root: Path) -> dict[str, Path]:
    """The files are named as nnU-Net needs them, so that every contender reads the same ones."""
    folders = {ONE: root / "one", EIGHT: root / "eight", TWELVE: root / "twelve", LARGE: root / "large"}
    if not folders[LARGE].exists():
        scans = [case.scan for case in validation_scans(chaos)]
        contents = (scans[:1], scans[:8], scans[:12], [resampled(scans[0], LARGE_SHAPE)])
        for folder, chosen in zip(folders.values(), contents, strict=True):
            for index, scan in enumerate(chosen):
                write_scan(as_stored(scan), folder / f"scan{index:02}_0000.nii.gz")
    return folders


def dicom_series(chaos: Path, root: Path) -> Path:
    """Uncompressed slices of 512 × 512, with a CHAOS slice's header."""
    folder, unfinished = root / "dicom", root / "dicom_unfinished"
    if not folder.exists():
        scan = resampled(validation_scans(chaos)[0].scan, (*LARGE_SHAPE[:2], DICOM_SLICES))
        unfinished.mkdir(parents=True, exist_ok=True)
        _write_series(scan, min(chaos.rglob("*.dcm")), unfinished)
        shutil.move(unfinished, folder)
    return folder


def _write_series(scan: Scan, template: Path, folder: Path) -> None:
    header = dcmread(template)
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.8, 0.8]
    header.SliceThickness = header.SpacingBetweenSlices = 0.5
    for index in range(scan.voxels.shape[3]):
        header.set_pixel_data(scan.voxels[0, :, :, index].T.round().astype(np.uint16), "MONOCHROME2", 16)
        header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        header.InstanceNumber, header.ImagePositionPatient = index + 1, [0, 0, 0.5 * index]
        header.save_as(folder / f"{index:03}.dcm", enforce_file_format=True)
