"""Scoring a folder of predictions against a reference."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from medunet_monai.datasets.progress import progress
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.split import split
from medunet_monai.datasets.survey import numbered_classes
from medunet_monai.errors import DatasetError, InputError, MedunetError, OptionError
from medunet_monai.evaluation.matching import anchor, label_files, match_predictions
from medunet_monai.evaluation.predictions import place_prediction, read_prediction
from medunet_monai.evaluation.references import open_reference
from medunet_monai.evaluation.result import Evaluation
from medunet_monai.evaluation.scoring import Score, score_case
from medunet_monai.scan import Scan

_Reader = Callable[[Path], tuple[np.ndarray, Scan]]


def evaluate(
    predictions: str | Path,
    reference: str | Path,
    *,
    output_dir: str | Path | None = None,
    fold: int | str | None = None,
    folds: int = 5,
    modality: str | None = None,
    spacing: Sequence[float] | None = None,
) -> Evaluation:
    """Scores for every case of the reference, or of one fold's validation side.

    `spacing` gives pictures their size in mm: between rows, columns and, for a stack, slices.
    """
    predictions, reference = _existing(predictions), _existing(reference)
    affine = None if spacing is None else _affine(spacing)
    files = label_files(predictions) if predictions.is_dir() else [predictions]
    if not files:
        raise InputError(f"{predictions}: holds no label maps. Give the folder that `medunet predict` wrote.")
    dataset = open_reference(reference, modality=modality)
    cases = list(dataset.cases) if fold in (None, "all") else split(dataset, fold=fold, folds=folds)[1]
    read = lru_cache(maxsize=1)(partial(read_prediction, reference=dataset))

    result = Evaluation()
    matches = _matches(dataset, predictions, files)
    _settle_rivals(matches, dataset, read, result)
    if predictions.is_file():  # one file can answer for one image only
        cases = [case for case in cases if matches[case.name]] or cases
    for case in progress(cases, "Scoring"):
        if not matches[case.name]:
            result.missing.append(case.name)
            continue
        try:
            result.rows += _score(case, matches[case.name], dataset, read, affine)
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


def _matches(dataset: LabelledSet, predictions: Path, files: list[Path]) -> dict[str, list[Path]]:
    """A reference of one label needs no name to be matched with one file, or with one folder of slices."""
    cases = dataset.cases
    matches = match_predictions(cases, files, predictions if predictions.is_dir() else predictions.parent)
    if len({case.label for case in cases}) == 1 and not any(matches.values()):
        sliced = cases[0].label is not None and cases[0].label.is_dir()
        if predictions.is_file() or sliced:
            only = files[0] if len(files) == 1 else predictions
            matches |= {case.name: [only] for case in cases if anchor(case) == anchor(cases[0])}
    return matches


def _settle_rivals(matches: dict[str, list[Path]], dataset: LabelledSet, read: _Reader, result: Evaluation) -> None:
    """Where a file's name fits several images, it goes to the only one on whose grid it lies."""
    claims = defaultdict(list)
    for case in dataset.cases:
        for path in matches[case.name]:
            claims[path].append(case)
    for path, rivals in claims.items():
        if len({anchor(case) for case in rivals}) == 1:
            continue
        fitting = list(islice((case for case in rivals if _fits(case, path, read)), 2))
        for case in rivals:
            if fitting != [case]:
                matches[case.name].remove(path)
        if len(fitting) != 1:
            result.problems.append(
                f"{path}: could belong to {rivals[0].name} or {rivals[1].name}. Put it in folders like its image's."
            )


def _fits(case: Case, path: Path, read: _Reader) -> bool:
    try:
        place_prediction(*read(path), case.read().scan, path, case.page)
    except MedunetError:
        return False
    return True


def _score(
    case: Case, paths: list[Path], dataset: LabelledSet, read: _Reader, affine: np.ndarray | None
) -> list[Score]:
    if len(paths) > 1:
        raise DatasetError(f"{paths[0]} and {paths[1]}: both are predictions for {case.name}. Keep one.")
    truth = case.read()
    labels, mask = read(paths[0])
    if case.page is not None and labels.shape[2] != len(dataset.cases):
        raise DatasetError(
            f"{paths[0]}: has {labels.shape[2]} pages, not {len(dataset.cases)}. Predict the whole stack."
        )
    predicted = place_prediction(labels, mask, truth.scan, paths[0], case.page)
    if affine is not None and not truth.scan.calibrated:
        truth = replace(truth, scan=replace(truth.scan, affine=affine, calibrated=True))
    # Label files on their own declare no classes, so one that only the prediction holds is a false positive.
    names = dataset.class_names + numbered_classes(int(predicted.max()) + 1)[len(dataset.class_names) :]
    return score_case(predicted, truth, names, case=case)
