"""Reading a prediction as class indices on its reference's grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from medunet_monai.datasets.coding import SMALL_VALUES, Coding
from medunet_monai.datasets.files import natural_order, stem_of
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.errors import DatasetError
from medunet_monai.evaluation.matching import label_files
from medunet_monai.evaluation.references import LOOSE_LABELS, read_slices
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.labels.values import distinct, mask_values
from medunet_monai.io.masks import read_mask
from medunet_monai.scan import Format, Scan


def read_prediction(path: Path, reference: LabelledSet) -> tuple[np.ndarray, Scan]:
    """Class indices and their grid. The file holds indices, or stores its classes as the reference does."""
    mask = read_slices(label_files(path)) if path.is_dir() else read_mask(path)
    coding = reference.coding or Coding.indices(reference.class_names)
    values = mask_values(mask, path)
    present = distinct(values)
    classes = len(reference.class_names)
    ours = path.with_name(stem_of(path).removesuffix("_seg") + "_record.json").is_file()
    if not ours and (set(present) <= set(coding.index_of) or present[-1] >= max(SMALL_VALUES, classes)):
        lenient = replace(coding, any_foreground=True) if present[-1] >= SMALL_VALUES else coding
        return lenient.decode(mask, path), mask
    if present[-1] >= classes and reference.title != LOOSE_LABELS:
        raise DatasetError(
            f"{path}: holds class {present[-1]}, but the reference's classes end at {classes - 1}. "
            "Predict with a bundle trained for these classes."
        )
    return values, mask


def place_prediction(labels: np.ndarray, mask: Scan, target: Scan, path: Path, page: int | None) -> np.ndarray:
    """`page` picks one slice of a stack whose slices are scored one by one."""
    if path.is_dir() and target.source and target.source.format is Format.DICOM:
        return _on_series(labels, target.source.files, target, path)
    return on_grid(labels if page is None else labels[..., page : page + 1], mask, target, path)


def _on_series(pictures: np.ndarray, slices: tuple[Path, ...], target: Scan, path: Path) -> np.ndarray:
    """CHAOS numbers result pictures in the order of the slices' names, which need not be that of their positions."""
    labels = pictures.swapaxes(0, 1)
    if labels.shape != target.voxels.shape[1:]:
        raise DatasetError(f"{path}: its pictures differ from the series in size or number. Give one for each slice.")
    number = {file: index for index, file in enumerate(sorted(slices, key=natural_order))}
    return labels[..., [number[file] for file in slices]]
