"""Tiny labelled sets, written as their publishers lay them out."""

import json

import nibabel as nib
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

AFFINE = np.array([[-2.0, 0, 0, 30], [0, 1.5, 0, -10], [0, 0, 4, 7], [0, 0, 0, 1]])


def blocks(classes=2, shape=(12, 16)):
    """Class n is a 4×3 block, off every axis of symmetry."""
    labels = np.zeros(shape, np.uint8)
    for index in range(1, classes):
        labels[index : index + 4, 3 * index - 2 : 3 * index + 1] = index
    return labels


def noise(shape=(12, 16), seed=0):
    return np.random.default_rng(seed).integers(0, 255, shape, np.uint8)


def picture(path, pixels, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    if palette is not None:
        image.putpalette(np.ravel(palette).tolist())
    image.save(path)
    return path


def pages(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *rest = map(Image.fromarray, arrays)
    first.save(path, save_all=True, append_images=rest)


def volume(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, affine), path)
    return path


def volume_pair(image, label, classes=3):
    volume(image, noise((12, 16, 3)))
    volume(label, blocks(classes, (12, 16, 3)))


def manifest(folder, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dataset.json").write_text(json.dumps(fields))


def dicom(path, pixels, z, modality="MR", echo=1, series="1.2.3"):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SOPClassUID, data.Modality = uid.MRImageStorage if modality == "MR" else uid.CTImageStorage, modality
    data.SeriesInstanceUID, data.EchoNumbers = series, echo
    data.ImagePositionPatient, data.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
    data.PixelSpacing, data.SliceThickness = [1.5, 1.5], 4
    data.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", 16)
    data.save_as(path, enforce_file_format=True)


def chaos(root, patients=("1", "2"), masks=True):
    """Each slice shows its own mask as 100 × class, and file names run against the slices' order."""
    for patient in patients:
        mr, ct = root / "MR" / patient, root / "CT" / patient
        for number in range(3):
            labels, z = np.roll(blocks(5), number, axis=0), 10 * int(patient) - 5 * number
            liver = labels == 1
            names = [f"IMG-0002-{index:05}" for index in (number + 1, 2 * number + 2, 2 * number + 1)]
            shown = labels.astype(np.uint16) * 100
            dicom(mr / f"T2SPIR/DICOM_anon/{names[0]}.dcm", shown, z, series=f"1.{patient}.1")
            dicom(mr / f"T1DUAL/DICOM_anon/InPhase/{names[1]}.dcm", shown, z + 1, echo=2, series=f"1.{patient}.2")
            dicom(mr / f"T1DUAL/DICOM_anon/OutPhase/{names[2]}.dcm", shown + 1, z + 1, series=f"1.{patient}.2")
            dicom(ct / f"DICOM_anon/i{number:04},0000b.dcm", liver * 100, z, "CT", series=f"1.{patient}.3")
            if masks:
                picture(mr / f"T2SPIR/Ground/{names[0]}.png", labels * 63)
                picture(mr / f"T1DUAL/Ground/{names[1]}.png", labels * 63)
                picture(ct / f"Ground/liver_GT_{number:03}.png", liver)


def drive(root, test_labels=True):
    inside = np.zeros((12, 16), np.uint8)
    inside[:, :8] = 255
    for part, numbers in (("training", (21, 22)), ("test", (1,))):
        for number in numbers:
            picture(root / f"{part}/images/{number:02}_{part}.tif", noise((12, 16, 3)))
            picture(root / f"{part}/mask/{number:02}_{part}_mask.gif", inside)
            if part == "training":
                picture(root / f"{part}/1st_manual/{number:02}_manual1.gif", blocks() * 255)
            elif test_labels:
                picture(root / f"{part}/1st_manual/{number:02}_manual1.gif", blocks(), [[0] * 3, [255] * 3])
                picture(root / f"{part}/2nd_manual/{number:02}_manual2.gif", inside)


def chase(root, children=(1, 10, 11)):
    for name in (f"Image_{child:02}{eye}" for child in children for eye in "LR"):
        picture(root / f"{name}.jpg", noise((12, 16, 3)))
        picture(root / f"{name}_1stHO.png", blocks() > 0)
        picture(root / f"{name}_2ndHO.png", blocks() == 0)


def plain(root, masks, folder="masks", suffix=""):
    for name, mask in masks.items():
        picture(root / f"images/{name}.png", noise())
        picture(root / f"{folder}/{name}{suffix}.png", *(mask if isinstance(mask, tuple) else [mask]))
