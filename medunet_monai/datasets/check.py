"""Reading a whole set once before training: to list all that is wrong, and to make later reads cheap."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from medunet_monai.class_names import side_of
from medunet_monai.datasets.progress import progress
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.errors import DatasetError, MedunetError, OutputError
from medunet_monai.io.atomic import atomic_path
from medunet_monai.io.labels.values import distinct, is_picture

logger = logging.getLogger(__name__)

_MOST_READERS = 4  # each holds a scan in memory
_MOST_NOTES = 3


@dataclass(frozen=True)
class _Checked:
    case: Case
    channels: int
    picture: bool
    modality: str | None
    marked: frozenset[int]  # the foreground classes that have a voxel
    notes: tuple[str, ...]


def check_dataset(dataset: LabelledSet, cache_dir: str | Path) -> LabelledSet:
    """The same set with cheap reads, or one DatasetError with a line for each bad file.

    Volumes are stored under `cache_dir` and mapped into memory on each read, so the set may be larger than memory.
    """
    checked: list[_Checked] = []
    problems: list[str] = []
    readers = ThreadPoolExecutor(min(_MOST_READERS, os.cpu_count() or 1))
    try:
        pending = [readers.submit(_outcome, case, dataset.class_names, Path(cache_dir)) for case in dataset.cases]
        for future in progress(pending, "Checking the data"):
            if isinstance(outcome := future.result(), str):
                problems += outcome.splitlines()
            else:
                checked.append(outcome)
    finally:
        readers.shutdown(cancel_futures=True)
    if all(item.picture for item in checked) and {item.channels for item in checked} == {1, 3}:
        checked = [_in_colour(item) if item.channels == 1 else item for item in checked]
    problems += _disagreements(checked)
    if not (problems or dataset.holds_none or dataset.unlabelled) and not any(item.marked for item in checked):
        problems.append("No label in the set marks anything but background. Check how the masks were saved.")
    if problems := list(dict.fromkeys(problems)):
        heading = [f"The set has {len(problems)} problems:"] if len(problems) > 1 else []
        raise DatasetError("\n".join(heading + problems))
    notes = [f"{item.case.name}: {note}" for item in checked for note in item.notes]
    for note in notes[:_MOST_NOTES]:
        logger.warning("%s", note)
    if notes[_MOST_NOTES:]:
        logger.warning("There are %d more such notes on the labels.", len(notes) - _MOST_NOTES)
    stated = {item.modality or dataset.modality for item in checked}
    modality = stated.pop() if len(stated) == 1 else None
    unmarked = frozenset(range(1, len(dataset.class_names))).difference(*(item.marked for item in checked))
    return replace(dataset, cases=tuple(item.case for item in checked), modality=modality, unmarked=unmarked)


def _outcome(case: Case, class_names: Sequence[str], cache_dir: Path) -> _Checked | str:
    """A problem is kept as text, since its traceback would hold on to the case's voxels."""
    try:
        return _check_case(case, class_names, cache_dir)
    except OutputError:
        raise
    except MedunetError as error:
        return str(error)


def _check_case(case: Case, class_names: Sequence[str], cache_dir: Path) -> _Checked:
    labelled = case.read()
    scan, labels = labelled.scan, labelled.labels
    if labels.shape != scan.voxels.shape[1:] or labels.max() >= len(class_names):
        raise DatasetError(f"{_named(case)}: its label has another shape, or more classes than the set. Correct it.")
    if not (scan.oriented or is_picture(scan)) and any(map(side_of, class_names)):
        raise DatasetError(
            f"{_named(case)}: its header does not say which side is left, and the classes have sides. "
            "Convert it again from DICOM, or set its orientation."
        )
    arrays = _arrays(labelled)
    digests = {name: _digest(array) for name, array in arrays.items()}
    content = repr((digests, sorted(labelled.unknown_classes)))
    case = replace(case, digest=hashlib.sha256(content.encode()).hexdigest()[:32], image_digest=digests["voxels"])
    if not is_picture(scan) or labels.shape[2] > 1:
        paths = {name: _store(array, cache_dir / f"{digests[name]}.npy") for name, array in arrays.items()}
        bare = LabelledScan(
            scan=replace(scan, voxels=np.empty(0)), labels=np.empty(0), unknown_classes=labelled.unknown_classes
        )
        case = replace(case, read=partial(_read_cached, bare, paths))
    marked = frozenset(distinct(arrays["labels"])) - {0}
    return _Checked(case, len(scan.voxels), is_picture(scan), scan.modality, marked, labelled.notes)


def _disagreements(checked: list[_Checked]) -> Iterator[str]:
    kinds = [f"a {'picture' if item.picture else 'scan'} with {item.channels} channel(s)" for item in checked]
    for usual, _ in Counter(kinds).most_common(1):
        for item, kind in zip(checked, kinds, strict=True):
            if kind != usual:
                yield f"{_named(item.case)}: is {kind}, but the usual case is {usual}. Convert it, or take it out."
    for name, count in Counter(item.case.name for item in checked).items():
        if count > 1:
            yield f"{name}: is in the set {count} times. Keep it once."


def _named(case: Case) -> Path | str:
    return case.images[0] if case.images else case.name


def _in_colour(item: _Checked) -> _Checked:
    return replace(item, channels=3, case=replace(item.case, read=partial(_read_in_colour, item.case.read)))


def _read_in_colour(read: Callable[[], LabelledScan]) -> LabelledScan:
    grey = read()
    return replace(grey, scan=replace(grey.scan, voxels=grey.scan.voxels.repeat(3, axis=0)))


def _arrays(case: LabelledScan) -> dict[str, np.ndarray]:
    """In Fortran order: slices along K stay together, as the files store them."""
    arrays = {
        "voxels": case.scan.voxels,
        "labels": case.labels,
        "field_of_view": case.field_of_view,
        "known": case.known,
    }
    return {name: np.asfortranarray(array) for name, array in arrays.items() if array is not None}


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.T.data)
    return digest.hexdigest()[:32]


def _store(array: np.ndarray, path: Path) -> Path:
    """Files are named by content, so that runs can share a folder and a stale one is never taken for a new one."""
    folder = path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not path.is_file() or path.stat().st_size <= array.nbytes:
                with atomic_path(path) as temporary:
                    np.save(temporary, array)
    except OSError as error:
        raise OutputError(f"{folder}: cannot hold the cache ({error.strerror}). Check space and rights.") from error
    return path


def _read_cached(bare: LabelledScan, paths: dict[str, Path]) -> LabelledScan:
    # Copy on write: callers may change their arrays, and the files stay as they are.
    arrays: dict[str, Any] = {name: np.asarray(np.load(path, mmap_mode="c")) for name, path in paths.items()}
    return replace(bare, scan=replace(bare.scan, voxels=arrays.pop("voxels")), **arrays)
