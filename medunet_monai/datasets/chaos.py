"""CHAOS, as published: `Train_Sets/{MR,CT}/<patient>/…`, with DICOM slices and a PNG mask for each."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import image_files, natural_order, subfolder, subfolders
from medunet_monai.datasets.pairs import refuse
from medunet_monai.datasets.records import ABDOMINAL_CLASSES, Case, LabelledScan, LabelledSet
from medunet_monai.errors import DatasetError, MedunetError
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.masks import read_mask
from medunet_monai.io.read import read_scan

_ORGAN_RANGES = ((0, 0), (55, 70), (110, 135), (175, 200), (240, 255))  # as the organisers state them
MR_CODING = Coding(
    ABDOMINAL_CLASSES,
    {value: index for index, (low, high) in enumerate(_ORGAN_RANGES) for value in range(low, high + 1)},
)
CT_CODING = Coding.binary("liver")
_SEQUENCES = (
    ("T2-SPIR", "T2SPIR", None),
    ("T1 in-phase", "T1DUAL", "InPhase"),
    ("T1 out-of-phase", "T1DUAL", "OutPhase"),
)
_LIMITS = {
    "MR": "Healthy abdomens from one hospital's 1.5 T scanner, in axial T1 dual-echo and T2-SPIR with thick slices.",
    "CT": "Healthy liver donors from one hospital, in contrast-enhanced CT. Only the liver is labelled.",
}


def open_chaos(folder: Path, modality: str | None = None) -> LabelledSet | None:
    """`folder` holds MR and CT, or the patients, or is one patient. MR is taken unless CT is asked for."""
    groups = [subfolders(group) for group in subfolders(folder, ("mr", "ct"))] or [subfolders(folder), [folder]]
    found = {
        kind: cases
        for patients in groups
        for kind, reader in (("MR", _mr_cases), ("CT", _ct_cases))
        if (cases := tuple(case for patient in patients for case in reader(patient)))
        and any(case.label for case in cases)  # the test patients have no masks at all
    }
    if not found:
        return None
    kind = modality or ("MR" if "MR" in found else "CT")
    if kind not in found:
        raise DatasetError(f"{folder}: holds CHAOS {' and '.join(found)}, but no {kind}. Leave out the modality.")
    coding = MR_CODING if kind == "MR" else CT_CODING
    return LabelledSet(
        title=f"CHAOS {kind}",
        cases=found[kind],
        class_names=coding.class_names,
        coding=coding,
        modality=kind,
        licence="cc-by-nc-sa-4.0",
        credit="Kavur et al., CHAOS Challenge, Medical Image Analysis 69, 2021",
        limits=_LIMITS[kind],
    )


def _mr_cases(patient: Path) -> Iterator[Case]:
    for sequence, name, phase in _SEQUENCES:
        if folder := subfolder(patient, name):
            dicom = subfolder(folder, "DICOM_anon") or folder / "DICOM_anon"
            series, drawn_on = (dicom / phase, dicom / "InPhase") if phase else (dicom, dicom)
            yield _case(patient, sequence, series, subfolder(folder, "Ground"), drawn_on, MR_CODING)


def _ct_cases(patient: Path) -> Iterator[Case]:
    if patient.name.upper() not in ("T1DUAL", "T2SPIR") and (series := subfolder(patient, "DICOM_anon")):
        yield _case(patient, "CT", series, subfolder(patient, "Ground"), series, CT_CODING)


def _case(patient: Path, sequence: str, series: Path, ground: Path | None, drawn_on: Path, coding: Coding) -> Case:
    no_masks = partial(refuse, f"{series}: has no Ground folder. Restore it, or take this patient out of the set.")
    return Case(
        name=f"{patient.name} {sequence}",
        patient=patient.name,
        sequence=sequence,
        read=partial(_read, series, ground, drawn_on, coding) if ground else no_masks,
        images=(series,),
        label=ground,
    )


def _read(series: Path, ground: Path, drawn_on: Path, coding: Coding) -> LabelledScan:
    scan = read_scan(series)
    assert scan.source is not None
    if drawn_on == series:
        labels = _stack(_masks_in_slice_order(scan.source.files, ground, coding), coding, scan.voxels.shape[1:])
        return LabelledScan(scan=scan, labels=labels)
    in_phase = _read(drawn_on, ground, drawn_on, coding)
    return LabelledScan(scan=scan, labels=on_grid(in_phase.labels, in_phase.scan, scan, series))


def _masks_in_slice_order(slices: tuple[Path, ...], ground: Path, coding: Coding) -> list[Path]:
    """MR masks bear their slices' names. CT masks are numbered in the order of the slices' names."""
    masks = image_files(ground, deep=False)
    if len(masks) != len(slices):
        raise DatasetError(f"{ground}: holds {len(masks)} masks for {len(slices)} slices. Restore the missing files.")
    by_name = {mask.stem: mask for mask in masks}
    if coding is CT_CODING and not all(path.stem in by_name for path in slices):
        by_name = dict(zip(sorted((path.stem for path in slices), key=natural_order), masks, strict=True))
    if missing := [path.name for path in slices if path.stem not in by_name]:
        raise DatasetError(f"{ground}: has no mask named after {missing[0]}. Restore the published file names.")
    return [by_name[path.stem] for path in slices]


def _stack(masks: list[Path], coding: Coding, shape: tuple[int, ...]) -> np.ndarray:
    labels, problems = np.zeros(shape, np.uint8, order="F"), []
    for index, path in enumerate(masks):
        try:
            picture = coding.decode(read_mask(path), path)
            if picture.shape != (shape[1], shape[0], 1):
                raise DatasetError(f"{path}: has another size than its slice. Restore the published mask.")
            labels[..., index] = picture[..., 0].T
        except MedunetError as error:
            problems.append(str(error))
    if problems:
        raise DatasetError("\n".join(problems))
    return labels
