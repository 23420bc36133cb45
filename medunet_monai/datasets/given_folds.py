"""The folds that a set brings along, in nnU-Net's `splits_final.json`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import TypeAdapter, ValidationError

from medunet_monai.datasets.case_names import CaseNames
from medunet_monai.datasets.files import file_named
from medunet_monai.datasets.manifest import Keyed, read_json
from medunet_monai.datasets.records import Case, Fold
from medunet_monai.errors import DatasetError

logger = logging.getLogger(__name__)

FILE_NAME = "splits_final.json"


class _StatedFold(Keyed):
    spellings: ClassVar = {"training": "train", "valid": "val", "validation": "val"}

    train: list[str]
    val: list[str]


def folds_from_file(folder: Path, cases: Sequence[Case]) -> tuple[Fold, ...]:
    """The file lies in the set's folder, or where nnU-Net writes it for a set in `nnUNet_raw`."""
    places = [
        folder,
        *[folder.parent.parent / "nnUNet_preprocessed" / folder.name] * (folder.parent.name == "nnUNet_raw"),
    ]
    if not (path := next(filter(None, (file_named(place, FILE_NAME) for place in places)), None)):
        return ()
    try:
        stated = TypeAdapter(list[_StatedFold]).validate_python(read_json(path))
    except ValidationError as error:
        raise DatasetError(f'{path}: must list folds, as in [{{"train": ["a", "b"], "val": ["c"]}}].') from error
    names, developed = CaseNames(cases), {case.name for case in cases if not case.test}
    folds = []
    for number, fold in enumerate(stated):
        training, validation = (
            frozenset(developed & {name for text in side for name in names.meant_by(text)})
            for side in (fold.train, fold.val)
        )
        if not (training and validation):
            example = min(developed, default="")
            raise DatasetError(
                f"{path}: a side of fold {number} has none of the set's cases. Use names such as {example!r}."
            )
        if both := training & validation:
            raise DatasetError(f"{path}: fold {number} has {min(both)} on both sides. Keep it on one.")
        folds.append(Fold(training, validation))
    if strangers := sorted({text for fold in stated for text in fold.train + fold.val if not names.meant_by(text)}):
        logger.warning("%s names %d cases that are not in the set, such as %r.", path, len(strangers), strangers[0])
    if folds and (unused := developed.difference(*(fold.training | fold.validation for fold in folds))):
        logger.warning("%s leaves out %d of the set's cases, such as %r.", path, len(unused), min(unused))
    for key in dict.fromkeys(key for fold in stated for key in fold.unknown_keys()):
        logger.warning("%s: the key %r is unknown, and has no effect.", path, key)
    return tuple(folds)
