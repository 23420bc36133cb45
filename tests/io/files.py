"""Writes the small files that the io tests and the fuzzer read."""

import io
import struct

import imagecodecs
import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmwrite, uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

from medunet_monai.errors import InputError
from medunet_monai.io import child_process
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
AXIAL = np.array([[-1.5, 0, 0, 20], [0, -2, 0, 30], [0, 0, 4, -10], [0, 0, 0, 1]])
SYNTAXES = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "rle": uid.RLELossless,
    "jpeg-lossless": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000Lossless,
    "htj2k": uid.HTJ2KLossless,
}


def volume(shape=(7, 6, 5), dtype=np.uint16, seed=0):
    return np.random.default_rng(seed).integers(0, 120, shape).astype(dtype)


def random_affine(seed):
    """Oblique, with a random spacing and origin, and right-handed."""
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_quat(rng.normal(size=4)).as_matrix() * rng.uniform(0.4, 6, 3)
    affine[:3, 3] = rng.uniform(-200, 200, 3)
    return affine


def refused(path, reader=read_scan):
    """The refusal's message, checked to be one line."""
    with pytest.raises(InputError) as caught:
        reader(path)
    assert "\n" not in str(caught.value)
    return str(caught.value).replace(str(path.parent), "")  # pytest's folder is named after the test


def assert_reads(source, data=None, affine=AXIAL):
    scan = read_scan(source)
    assert np.array_equal(scan.voxels[0], volume() if data is None else data)
    assert np.allclose(scan.affine, affine, atol=1e-4)
    return scan


def cases(folder):
    found = find_sources(folder)
    assert not found.refused
    return {str(source.name).removeprefix(folder.name): source for source in found.sources}


def shifted(affine, *voxels):
    moved = affine.astype(float)
    moved[:3, 3] += affine[:3, :3] @ voxels
    return moved


def itk_affine(path, reader="NiftiImageIO"):
    facts = child_process.describe(reader, path)
    return FLIP @ nib.affines.from_matvec(np.array(facts["directions"]).T * facts["spacing"], facts["origin"])


def write_nifti(path, data=None, affine=AXIAL, kind=nib.Nifti1Header, order="<", **fields):
    """A single uncompressed file with exactly these header fields: nibabel's own writer would repair them."""
    data = volume() if data is None else data
    header = kind(endianness=order)
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header.set_qform(affine, 1)
    header.set_sform(affine, 1)
    header["vox_offset"] = header.single_vox_offset
    for field, value in fields.items():
        header[field] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.binaryblock + bytes(4) + data.astype(header.get_data_dtype()).tobytes("F"))
    return path


def srows(affine):
    return dict(zip(("srow_x", "srow_y", "srow_z"), affine[:3], strict=True))


def write_nrrd(path, data, affine=AXIAL, extra="", space="right-anterior-superior"):
    def vector(values):
        return "(" + ",".join(repr(float(value)) for value in values) + ")"

    kind = {"float32": "float", "float64": "double"}.get(data.dtype.name, data.dtype.name)
    text = f"NRRD0005\ntype: {kind}\ndimension: {data.ndim}\nsizes: {' '.join(map(str, data.shape))}\n"
    if space:
        directions = " ".join([*map(vector, affine[:3, :3].T), "none"][: data.ndim])
        text += f"space: {space}\nspace directions: {directions}\nspace origin: {vector(affine[:3, 3])}\n"
    path.write_bytes(f"{text}endian: little\nencoding: raw\n{extra}\n".encode() + data.tobytes("F"))
    return path


def write_metaimage(path, data, affine=AXIAL, data_file="LOCAL"):
    lps, spacing = FLIP @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    fields = {
        "NDims": [3],
        "TransformMatrix": (lps[:3, :3] / spacing).T.ravel(),
        "Offset": lps[:3, 3],
        "ElementSpacing": spacing,
        "DimSize": data.shape,
        "ElementType": ["MET_USHORT"],
        "ElementDataFile": [data_file],
    }
    path.write_text("".join(f"{key} = {' '.join(map(str, values))}\n" for key, values in fields.items()))
    with (path if data_file == "LOCAL" else path.with_name(data_file)).open("ab") as file:
        file.write(data.astype("<u2").tobytes("F"))
    return path


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def slices(data=None, affine=AXIAL, series=1, **tags):
    """Classic MR slices of an (I, J, K) volume."""
    data = volume() if data is None else data
    lps, spacing = FLIP @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    datasets = []
    for index in range(data.shape[2]):
        dataset = item(
            SOPClassUID=uid.MRImageStorage,
            SOPInstanceUID=uid.generate_uid(entropy_srcs=[str((series, index, tags))]),
            StudyInstanceUID="1.2.3",
            SeriesInstanceUID=f"1.2.3.{series}",
            FrameOfReferenceUID="1.2.4",
            Modality="MR",
            ImageType=["ORIGINAL", "PRIMARY"],
            PatientName="Secret^Name",
            PatientID="SECRET",
            SeriesDescription="secret protocol",
            SeriesNumber=series,
            InstanceNumber=index + 1,
            ImagePositionPatient=[f"{value:.6f}" for value in (lps @ [0, 0, index, 1])[:3]],
            ImageOrientationPatient=[f"{value:.7f}" for value in (lps[:3, :2] / spacing[:2]).T.ravel()],
            PixelSpacing=[f"{spacing[1]:.7f}", f"{spacing[0]:.7f}"],
            SliceThickness=1,
            Rows=data.shape[1],
            Columns=data.shape[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=8 * data.itemsize,
            BitsStored=8 * data.itemsize,
            HighBit=8 * data.itemsize - 1,
            PixelRepresentation=int(data.dtype.kind == "i"),
        )
        dataset.add_new("PixelData", "OW", data[..., index].tobytes("F"))
        dataset.update(tags)
        datasets.append(dataset)
    return datasets


def enhanced(frames):
    """Classic slices as one enhanced multi-frame image."""
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=frame.ImagePositionPatient)],
            MREchoSequence=[item(EffectiveEchoTime=float(frame.get("EchoTime", 1)))],
            PixelValueTransformationSequence=[item(RescaleSlope=frame.get("RescaleSlope", 1), RescaleIntercept=0)],
        )
        for frame in frames
    ]
    first = frames[0]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
        PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing)],
    )
    first.PixelData = b"".join(frame.PixelData for frame in frames)
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleSlope", "EchoTime"):
        first.pop(keyword, None)
    first.SOPClassUID, first.NumberOfFrames = uid.EnhancedMRImageStorage, len(frames)
    first.SharedFunctionalGroupsSequence, first.PerFrameFunctionalGroupsSequence = [shared], groups
    return first


def save(folder, datasets, name="{}.dcm", syntax=uid.ExplicitVRLittleEndian):
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in enumerate(datasets):
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        if syntax == uid.RLELossless:
            dataset.compress(syntax, generate_instance_uid=False)
        elif syntax.is_compressed:
            encode = _ENCODERS[syntax]
            frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
            dataset.add_new("PixelData", "OB", encapsulate([encode(frame) for frame in frames]))
        elif not syntax.is_little_endian:
            dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
        dcmwrite(folder / name.format(number), dataset, enforce_file_format=True)
    return folder


def _jpeg_2000(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG2000", no_jp2=True, num_resolutions=2)
    return buffer.getvalue()


def _jpeg_lossless(pixels):
    """ITU T.81 process 14 with predictor 1, giving each size of difference a five-bit Huffman code."""
    pixels = pixels.astype(int)
    predicted = np.roll(pixels, 1, axis=1)
    predicted[:, 0] = [2**15, *pixels[:-1, 0]]
    bits = ""
    for difference in ((pixels - predicted + 2**15) % 2**16 - 2**15).ravel().tolist():
        size = abs(difference).bit_length()
        bits += f"{size:05b}" + (f"{(difference - (difference < 0)) % 2**size:0{size}b}" if 0 < size < 16 else "")
    bits += "1" * (-len(bits) % 8)
    segments = {
        0xC3: struct.pack(">BHHB", 16, *pixels.shape, 1) + b"\x01\x11\x00",
        0xC4: bytes([0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)]),
        0xDA: b"\x01\x01\x00\x01\x00\x00",
    }
    head = b"".join(struct.pack(">BBH", 255, marker, len(body) + 2) + body for marker, body in segments.items())
    return b"\xff\xd8" + head + int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00") + b"\xff\xd9"


_ENCODERS = {
    uid.JPEGLosslessSV1: _jpeg_lossless,
    uid.JPEGLSLossless: lambda pixels: imagecodecs.jpegls_encode(pixels.view(f"u{pixels.itemsize}")),
    uid.JPEG2000Lossless: _jpeg_2000,
    uid.HTJ2KLossless: lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True),
    uid.JPEGBaseline8Bit: lambda pixels: imagecodecs.jpeg8_encode(pixels, level=100),
    uid.JPEGExtended12Bit: lambda pixels: imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=12),
}
