"""Reads one DICOM series.

ITK decodes each frame from a bare copy that holds only the pixels. Given the file itself, it would apply the first
frame's scaling to all frames, pad a truncated file with zeros, and abort on headers that pydicom reads well.
"""

import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import dcmwrite, uid
from pydicom.dataset import Dataset, FileDataset, FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames

from medunet_monai.io import itk_process
from medunet_monai.io.dicom.headers import Slice, read_dataset, read_slices
from medunet_monai.io.dicom.stack import stack
from medunet_monai.io.geometry import SHEAR_NOTE, is_sheared
from medunet_monai.io.refusals import EXPORT_AGAIN, refusal, refusing
from medunet_monai.io.values import fits_float32
from medunet_monai.scan import Scan, Source

_KIND = "a DICOM image"
_PIXEL_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation")
_COMPRESSIONS = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    *uid.RLETransferSyntaxes,
}


def read_dicom(source: Source) -> Scan:
    """The scan's `header` is its slices, in order."""
    by_file = []
    for path in source.files:
        with refusing(path, _KIND):
            by_file.append(read_slices(path))
    with refusing(source.path, "a DICOM series"):
        chosen = [by_file[file][frame] for file, frame in source.slices]
        slices, affine = stack(chosen or [image for images in by_file for image in images], source.path)
        notes = [SHEAR_NOTE] if is_sheared(affine) else []
        if len(slices) == 1:
            notes.append("The series has a single slice.")
        voxels, span = _read_voxels(slices, np.float32, notes)
        if voxels.dtype == np.float32 and not fits_float32(*span):
            voxels, _ = _read_voxels(slices, np.float64, notes)
    if not source.slices:
        source = replace(source, files=tuple(dict.fromkeys(image.path for image in slices)))
    notes = list(dict.fromkeys(notes))
    return Scan(
        voxels=voxels.T[None], affine=affine, modality=slices[0].modality, notes=notes, source=source, header=slices
    )


def _read_voxels(slices: list[Slice], scaled_type: type, notes: list[str]) -> tuple[np.ndarray, tuple[float, float]]:
    """(slices, rows, columns), and the range of the values before they were rounded to the array's type."""
    is_scaled = any(image.rescale != (1, 0) for image in slices)
    places: dict[Path, dict[int, int]] = {}
    for index, image in enumerate(slices):
        places.setdefault(image.path, {})[image.frame] = index
    voxels, low, high = None, np.inf, -np.inf
    with tempfile.TemporaryDirectory(prefix="medunet-") as folder:
        for path, indices in places.items():
            with refusing(path, _KIND):
                dataset = read_dataset(path, pixels=True)
                for frame, values in decode_frames(dataset, path, set(indices), Path(folder)):
                    image = slices[indices[frame]]
                    # CT values are Hounsfield units however they are meant to be displayed.
                    if dataset.get("PhotometricInterpretation") == "MONOCHROME1" and image.modality != "CT":
                        values = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - values
                        notes.append("The series is MONOCHROME1 and was inverted, so that bright is high.")
                    if is_scaled:
                        values = values.astype(np.float64) * image.rescale[0] + image.rescale[1]
                        low, high = min(low, float(values.min())), max(high, float(values.max()))
                    if voxels is None:
                        voxels = np.empty((len(slices), *image.shape), scaled_type if is_scaled else values.dtype)
                    elif not is_scaled and values.dtype != voxels.dtype:
                        voxels = voxels.astype(np.promote_types(voxels.dtype, values.dtype), copy=False)
                    voxels[indices[frame]] = values
                if dataset.get("LossyImageCompression") == "01":
                    notes.append("The series has been through lossy compression.")
    assert voxels is not None
    return voxels, (low, high)


def decode_frames(dataset: FileDataset, path: Path, wanted: set[int], folder: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Each wanted frame's number and stored values. `folder` is for the bare copies."""
    syntax = _transfer_syntax(dataset, path)
    if "FloatPixelData" in dataset or dataset.BitsAllocated not in (8, 16, 32):
        raise refusal(path, "its pixels are not 8, 16 or 32-bit integers. Convert the series with dcm2niix.")
    if not 1 <= dataset.BitsStored <= dataset.BitsAllocated or dataset.PixelRepresentation not in (0, 1):
        raise ValueError("impossible pixel format")
    bare, bare_path = _bare_header(dataset, syntax), folder / "frame.dcm"
    remaining = set(wanted)
    for number, frame in enumerate(_stored_frames(dataset, path, compressed=syntax in _COMPRESSIONS)):
        if number not in remaining:
            continue
        remaining.remove(number)
        bare.add_new("PixelData", "OB" if syntax in _COMPRESSIONS or dataset.BitsAllocated == 8 else "OW", frame)
        try:
            dcmwrite(bare_path, bare, enforce_file_format=True)
        except OSError as error:
            raise refusal(path, f"cannot be decoded, as {folder.parent} is full. Set TMPDIR.") from error
        try:
            values = itk_process.decode("GDCMImageIO", bare_path, voxels=dataset.Rows * dataset.Columns)
        except itk_process.DecodeError as error:
            reason = f"its pixels ({syntax.name}) are damaged or cannot be decoded. Export it uncompressed."
            raise refusal(path, reason) from error
        yield number, values.reshape(dataset.Rows, dataset.Columns)
    if remaining:
        raise refusal(path, f"is truncated: its pixel data is incomplete. {EXPORT_AGAIN}")


def _stored_frames(dataset: FileDataset, path: Path, *, compressed: bool) -> Iterator[bytes]:
    """Each whole frame as the pixel data of a file of its own, read one at a time."""
    element: Any = dataset.get_item("PixelData", keep_deferred=True)
    if element is None:
        return
    count = int(dataset.get("NumberOfFrames") or 1)
    size = dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    inflated: Any = dataset.buffer  # pydicom unpacks a deflated file into memory
    with path.open("rb") if inflated is None else nullcontext(inflated) as file:
        file.seek(element.value_tell)
        if compressed:
            yield from (encapsulate([frame]) for frame in generate_frames(file, number_of_frames=count))
            return
        if element.length >= count * size + dataset.Columns + 2:  # with a wrong width, every row would shift
            raise refusal(path, f"holds more pixel data than its header describes. {EXPORT_AGAIN}")
        for _ in range(min(count, element.length // size)):
            if len(frame := file.read(size)) < size:
                return
            if not element.is_little_endian:  # ITK swaps 32-bit pixels wrongly
                width = max(dataset.BitsAllocated // 8, 2 if element.VR == "OW" else 1)
                frame = np.frombuffer(frame, f"u{width}").byteswap().tobytes()
            yield frame


def _transfer_syntax(dataset: Dataset, path: Path) -> uid.UID:
    """That of the bare copy."""
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax in _COMPRESSIONS:
        return syntax
    if syntax and syntax not in uid.UncompressedTransferSyntaxes:
        raise refusal(path, "uses a compression that cannot be decoded here. Export it uncompressed.")
    return uid.ExplicitVRLittleEndian


def _bare_header(dataset: Dataset, syntax: uid.UID) -> Dataset:
    bare = Dataset()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2"
    bare.SamplesPerPixel, bare.PhotometricInterpretation, bare.HighBit = 1, "MONOCHROME2", dataset.BitsStored - 1
    for keyword in _PIXEL_KEYWORDS:
        setattr(bare, keyword, int(dataset[keyword].value))
    return bare
