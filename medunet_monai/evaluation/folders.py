"""Scoring a folder of predictions against a reference."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from medunet_monai.datasets.declared import declared_names
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.progress import progress
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.selection import Choice
from medunet_monai.datasets.split import split, test_cases
from medunet_monai.datasets.survey import numbered_classes
from medunet_monai.errors import DatasetError, InputError, MedunetError, OptionError
from medunet_monai.evaluation.class_matching import Renaming, places_by_name
from medunet_monai.evaluation.matching import anchor, label_files, match_predictions, with_organ_folders
from medunet_monai.evaluation.predictions import PredictionReader
from medunet_monai.evaluation.references import open_reference
from medunet_monai.evaluation.result import Evaluation
from medunet_monai.evaluation.scoring import TOLERANCE, score_case
from medunet_monai.io.labels.pieces import is_class, renumbered


def evaluate(
    predictions: str | Path,
    reference: str | Path,
    *,
    output_dir: str | Path | None = None,
    fold: int | str | None = None,
    folds: int = 5,
    modality: str | None = None,
    spacing: Sequence[float] | None = None,
    classes: Choice | None = None,
    prediction_classes: Choice | None = None,
    tolerance: float = TOLERANCE,
) -> Evaluation:
    """Scores for every case of the reference, for one fold's validation side, or with `fold="test"` for its test cases.

    `spacing` gives pictures their size in mm: between rows, columns and, for a stack, slices. `classes` selects,
    renames and merges the reference's classes, `prediction_classes` names the predictions', and `tolerance` is that of
    surface Dice.
    """
    predictions, reference = _existing(predictions), _existing(reference)
    affine = None if spacing is None else _affine(spacing)
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise OptionError(f"tolerance must be a distance in mm, from 0, not {tolerance!r}.")
    files = label_files(predictions) if predictions.is_dir() else [predictions]
    if not files:
        raise InputError(f"{predictions}: holds no label maps. Give the folder that `medunet predict` wrote.")
    renaming = _renaming(predictions, prediction_classes)
    match = partial(match_predictions, files=files, predictions=predictions)
    dataset = open_reference(reference, match, modality=modality, classes=classes)
    if predictions.is_dir():
        files = with_organ_folders(files, lambda organ: any(places_by_name(renaming.applied(["", organ]), dataset)))
    matches = match(dataset.cases, files=files)
    reader = PredictionReader(dataset, renaming, dict.fromkeys(path for paths in matches.values() for path in paths))

    result = Evaluation(tolerance=tolerance)
    _settle_rivals(matches, dataset, reader, result)
    cases = _expected(dataset, matches, fold, folds)
    if predictions.is_file():  # one file can answer for one image only
        cases = [case for case in cases if matches[case.name]] or cases
    for case in progress(cases, "Scoring"):
        if not matches[case.name]:
            result.missing.append(case.name)
            continue
        try:
            _score(case, matches[case.name], reader, affine, result)
        except MedunetError as error:
            result.problems += [line for line in str(error).splitlines() if line not in result.problems]
    if output_dir is not None:
        result.write(Path(output_dir))
    return result


def _existing(path: str | Path) -> Path:
    if not Path(path).expanduser().exists():
        raise InputError(f"{path}: does not exist. Check the path.")
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve() would lose a link's own name)


def _affine(spacing: Sequence[float]) -> np.ndarray:
    sizes = list(spacing) if isinstance(spacing, list | tuple) else []
    if len(sizes) not in (2, 3) or not all(isinstance(size, int | float) and 0 < size < math.inf for size in sizes):
        raise OptionError(f"spacing must be two or three sizes in mm, such as 0.7,0.7,2, not {spacing!r}.")
    return np.diag([*sizes, 1.0, 1.0][:4])


def _renaming(predictions: Path, stated: Choice | None) -> Renaming:
    """nnU-Net leaves its dataset.json among its predictions."""
    renaming = Renaming.parse(stated)
    names = list(declared_names(Manifest.load(predictions)).items())[1:] if predictions.is_dir() else []
    return replace(renaming, declared={value: name for value, name in names if is_class(name)})


def _expected(dataset: LabelledSet, matches: dict[str, list[Path]], fold: int | str | None, folds: int) -> list[Case]:
    """Without a fold, the test cases and the others are each expected only if one of them has a prediction."""
    if fold is None:
        predicted = {case.test for case in dataset.cases if matches[case.name]} or {True, False}
        return [case for case in dataset.cases if case.test in predicted]
    if fold == "all":
        return list(dataset.cases)
    validation = [] if fold == "test" else split(dataset, fold=fold, folds=folds)[1]
    if not (cases := validation or test_cases(dataset)):
        raise OptionError("This set has no test cases. Leave out the fold, or put them in test/.")
    return cases


def _settle_rivals(
    matches: dict[str, list[Path]], dataset: LabelledSet, reader: PredictionReader, result: Evaluation
) -> None:
    """Where a file's name fits several images, it goes to the only one on whose grid it lies."""
    claims = defaultdict(list)
    for case in dataset.cases:
        for path in matches[case.name]:
            claims[path].append(case)
    for path, rivals in claims.items():
        if len({anchor(case) for case in rivals}) == 1:
            continue
        fitting = list(islice((case for case in rivals if _fits(case, path, reader)), 2))
        for case in rivals:
            if fitting != [case]:
                matches[case.name].remove(path)
        if len(fitting) != 1:
            result.problems.append(
                f"{path}: could belong to {rivals[0].name} or {rivals[1].name}. Put it in folders like its image's."
            )


def _fits(case: Case, path: Path, reader: PredictionReader) -> bool:
    try:
        reader.read(path, case.read().scan, case.page)
    except MedunetError:
        return False
    return True


def _score(
    case: Case, paths: list[Path], reader: PredictionReader, affine: np.ndarray | None, result: Evaluation
) -> None:
    if len(paths) > 1:
        raise DatasetError(f"{paths[0]} and {paths[1]}: both are predictions for {case.name}. Keep one.")
    truth, class_names = case.read(), reader.reference.class_names
    predicted = reader.read(paths[0], truth.scan, case.page)
    if affine is not None and not truth.scan.calibrated:
        truth = replace(truth, scan=replace(truth.scan, affine=affine, calibrated=True))
    if predicted.unpredicted:
        places = [0 if index in predicted.unpredicted else index for index in range(len(class_names))]
        unknown = truth.unknown_classes | predicted.unpredicted
        truth = replace(truth, labels=renumbered(truth.labels, places), unknown_classes=unknown)
    # Label files on their own declare no classes, so one that only the prediction holds is a false positive.
    class_names += numbered_classes(int(predicted.labels.max()) + 1)[len(class_names) :]
    result.rows += score_case(predicted.labels, truth, class_names, case=case, tolerance=result.tolerance)
    notes = [*predicted.notes, *(f"{case.name}: {note}" for note in truth.notes)]
    notes += ["Some references are model-labelled."] * case.model_labelled
    result.notes += [note for note in notes if note not in result.notes]
