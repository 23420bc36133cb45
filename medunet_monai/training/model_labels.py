"""Letting a bundle label what a training case leaves unlabelled."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medunet_monai.class_names import match_classes
from medunet_monai.datasets.records import Case, LabelledScan
from medunet_monai.errors import InputError
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.atomic import atomic_path

logger = logging.getLogger(__name__)


def with_model_labels(case: Case, teacher: Segmenter, class_names: Sequence[str], path: Path) -> Case:
    """The case, with the teacher's labels for the classes that it leaves unknown. `path` is for a .npy file.

    Voxels that the case gives to a class keep it. A scan that the teacher refuses stays as it is.
    """
    labelled = case.read()
    places = match_classes(teacher.plan.class_names, class_names)
    taught = labelled.unknown_classes.intersection(places)
    if not taught:
        return case
    try:
        predicted = teacher.label_scan(labelled.scan)
    except InputError as error:
        logger.warning("%s cannot be model-labelled: %s", case.name, error)
        return case
    table = np.array([place if place in taught else 0 for place in places], labelled.labels.dtype)
    with atomic_path(path) as partial_path:
        np.save(partial_path, np.where(labelled.labels > 0, labelled.labels, table[predicted]))
    had_no_labels = len(labelled.unknown_classes) == len(class_names) - 1
    return replace(case, read=partial(_read, case, path, taught), model_labelled=case.model_labelled or had_no_labels)


def _read(case: Case, path: Path, taught: frozenset[int]) -> LabelledScan:
    labelled = case.read()
    return replace(labelled, labels=np.load(path), unknown_classes=labelled.unknown_classes - taught)
