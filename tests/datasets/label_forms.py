"""One label map, written in each form that labelling tools save."""

import gzip
import json

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from tests.datasets import writers as write

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
NAMES = ("background", "liver", "right kidney", "left kidney", "spleen")
_TURN = np.array([[np.cos(0.3), -np.sin(0.3), 0], [np.sin(0.3), np.cos(0.3), 0], [0, 0, 1]])
AFFINE = np.eye(4)
AFFINE[:3] = np.column_stack([_TURN * [-1.5, -2.0, 5.0], [31.3, 12.7, -40.1]])


def anatomy(seed=0):
    """Four organs, one with a hole and one in two parts. A slice's 21 × 19 bits do not end on a byte."""
    labels = np.zeros((21, 19, 5), np.uint8)
    labels[2:10, 3:12, 1:5] = 1
    labels[4:7, 6:8, 2] = 0
    labels[12:15, 2:6, 0:3] = 2
    labels[12:16, 8:11, 1:4] = labels[17, 9, 2] = 3
    labels[11:17, 13:16, 2:4] = 4
    return np.roll(labels, seed % 3, axis=0)


def image(labels):
    return labels.astype(np.uint16) * 100 + write.noise(labels.shape) // 8


def masks(labels, names=NAMES):
    return {name: labels == index for index, name in enumerate(names) if index}


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not hasattr(dataset, "file_meta"):
        dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    dataset.save_as(path, enforce_file_format=True)
    return path


def decimals(numbers):
    return [f"{number:.6f}" for number in np.ravel(numbers)]


def series(folder, voxels, **tags):
    lps = LPS @ AFFINE
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    common = dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"), "")
    common |= dict.fromkeys(("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"), "")
    common |= {name: uid.generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    slices = []
    for index in range(voxels.shape[2]):
        dataset = item(SOPClassUID=uid.MRImageStorage, Modality="MR", SliceThickness=5, **(common | tags))
        dataset.ImageOrientationPatient = decimals((lps[:3, :2] / spacing[:2]).T)
        dataset.PixelSpacing = decimals(spacing[1::-1])
        dataset.ImagePositionPatient = decimals(lps[:3] @ [0, 0, index, 1])
        dataset.set_pixel_data(voxels[..., index].T.copy(), "MONOCHROME2", 16)
        save(dataset, folder / f"{index}.dcm")
        slices.append(dataset)
    return slices


def slicer(path, segments, *, crop=False, layers=False, values=True):
    """`segments` maps names to masks, in the order they were drawn. `values=False` is the form before Slicer 4.11."""
    stack = np.array(list(segments.values()), np.uint8)
    numbers = [1 if layers else index + 1 for index in range(len(stack))]
    voxels = stack if layers else np.tensordot(numbers, stack, 1).astype(np.uint8)
    lps = LPS @ AFFINE
    if crop:
        inside = np.argwhere(stack.any(axis=0))
        voxels = voxels[(..., *map(slice, inside.min(axis=0), inside.max(axis=0) + 1))]
        lps[:3, 3] = lps[:3] @ [*inside.min(axis=0), 1]
    vectors = [f"({','.join(decimals(column))})" for column in lps[:3].T]
    header = [
        "NRRD0004",
        "type: uint8",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {'none ' * layers}{' '.join(vectors[:3])}",
        f"kinds: {'list ' * layers}domain domain domain",
        "encoding: gzip",
        f"space origin: {vectors[3]}",
    ]
    for index, name in enumerate(segments):
        header.append(f"Segment{index}_Name:={name}")
        if values:
            header += [f"Segment{index}_LabelValue:={numbers[index]}", f"Segment{index}_Layer:={index * layers}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*header, "", ""]).encode() + gzip.compress(voxels.tobytes("F")))
    return path


def organ_files(folder, segments, pattern="{}"):
    for name, mask in segments.items():
        write.volume(folder / f"{pattern.format(name)}.nii.gz", mask.astype(np.uint8), AFFINE)
    return folder


def highdicom_seg(path, segments, slices, kind="BINARY", **options):
    import highdicom

    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    pixels = np.stack([mask.T for mask in segments.values()], axis=-1)
    segmentation = highdicom.seg.Segmentation(
        source_images=slices,
        pixel_array=np.where(pixels, 0.7, 0.05) if kind == "FRACTIONAL" else pixels,
        segmentation_type=kind,
        segment_descriptions=[
            highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
            for number, name in enumerate(segments, 1)
        ],
        series_instance_uid=uid.generate_uid(),
        series_number=2,
        sop_instance_uid=uid.generate_uid(),
        instance_number=1,
        **dict.fromkeys(("manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"), "0"),
        **options,
    )
    return save(segmentation, path)


def minimal_seg(path, segments, slices, change=lambda dataset: None):
    """Only what places the frames, which are in no order."""
    first = slices[0]
    frames = [(n, mask[..., k], k) for k in range(len(slices))[::-1] for n, mask in enumerate(segments.values(), 1)]
    dataset = item(SOPClassUID=uid.SegmentationStorage, SOPInstanceUID=uid.generate_uid(), Modality="SEG")
    dataset.update({"Rows": first.Rows, "Columns": first.Columns, "BitsAllocated": 1, "NumberOfFrames": len(frames)})
    dataset.ReferencedSeriesSequence = [item(SeriesInstanceUID=first.SeriesInstanceUID)]
    dataset.SegmentSequence = [item(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(segments, 1)]
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=slices[k].ImagePositionPatient)],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)],
        )
        for n, _, k in frames
    ]
    dataset.PixelData = np.packbits([plane.T for _, plane, _ in frames], bitorder="little").tobytes()
    change(dataset)
    return save(dataset, path)


def rtstruct(path, segments, slices, shift=0.0):
    """Contours halfway between the voxels, from marching squares, and an isocentre that is no class."""
    from contourpy import contour_generator

    def contour(points, kind="CLOSED_PLANAR"):
        return item(ContourGeometricType=kind, ContourData=decimals(points @ (LPS @ AFFINE)[:3].T))

    outlines = {
        name: [
            contour(np.array([(i - 1, j - 1, k + shift, 1) for j, i in line[:-1]]))
            for k in range(mask.shape[2])
            for line in contour_generator(z=np.pad(mask[..., k], 1)).lines(0.5)
        ]
        for name, mask in segments.items()
    } | {"isocentre": [contour(np.ones((1, 4)), "POINT")]}
    dataset = item(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid.generate_uid(), Modality="RTSTRUCT")
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=slices[0].SeriesInstanceUID)])
    dataset.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[study])]
    dataset.StructureSetROISequence = [item(ROINumber=n, ROIName=name) for n, name in enumerate(outlines, 7)]
    dataset.ROIContourSequence = [
        item(ReferencedROINumber=n, ContourSequence=contours) for n, contours in enumerate(outlines.values(), 7)
    ][::-1]
    return save(dataset, path)


def result(folder, case, labels, names=NAMES, *, released=False, **fields):
    """What `medunet predict` leaves for a case. Released records name the classes only in their sizes."""
    path = write.volume(folder / f"{case}_seg.nii.gz", labels, AFFINE)
    write.picture(folder / f"{case}_preview.png", write.noise())
    record = {"generator": "medunet_monai", "case": case, "input_folder": "scans", "input_path": f"{case}.nii.gz"}
    record["outputs"] = {"labels": path.name, "preview": f"{path.name.removesuffix('_seg.nii.gz')}_preview.png"}
    record |= {"sizes": [dict.fromkeys(names[1:], 1.0)]} if released else {"class_names": list(names)}
    (folder / f"{case}_record.json").write_text(json.dumps(record | fields))
    return path
