"""Finds and reads what a person has changed in a result's labels."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medunet_monai.class_names import match_classes
from medunet_monai.errors import InputError
from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.labels.read import read_labels
from medunet_monai.io.masks import read_mask
from medunet_monai.io.refusals import refusal
from medunet_monai.prediction.records import Record, Seal
from medunet_monai.prediction.result import Result, seal_of, stamp_of
from medunet_monai.scan import Scan


@dataclass(frozen=True)
class Correction:
    path: Path
    seal: Seal  # from before it was read, so that a later save counts as a new correction
    labels: np.ndarray  # (frames, I, J, K) class indices, on the scan's grid
    notes: list[str]


def changed_files(result: Result, listed: Container[str] | None = None) -> list[Path]:
    """The label files that are new or differ from what the record sealed, the latest first.

    With `listed`, the names in its folder, this is the quick look that suits thousands of results: it trusts stamps.
    """
    changed = []
    for path in result.stem.label_files(listed):
        seal = result.record.seal(path.name)
        with suppress(OSError):  # one that cannot be read just now gets its turn in a later run
            if seal is None:
                is_changed = path.name not in result.record.files
            else:
                is_changed = not (listed and stamp_of(path) == seal.stamp) and seal_of(path).sha256 != seal.sha256
            if is_changed:
                changed.append((path.stat().st_mtime_ns, path))
    return [path for _, path in sorted(changed, reverse=True)]


def corrected_file(result: Result, changed: list[Path]) -> Path | None:
    """The file that holds a person's latest word on the labels, if any does."""
    record, label_map = result.record, result.files["labels"]
    followed = [result.stem.folder / record.correction, label_map] if record.correction else []
    for path in (*changed, *followed):
        if path.is_file() and path.stat().st_size and not (path == label_map and path in changed and _is_ruined(path)):
            return path
    return None


def _is_ruined(label_map: Path) -> bool:
    try:
        return not read_mask(label_map).voxels.any()
    except InputError:
        return True


def read_correction(path: Path, scan: Scan, record: Record) -> Correction:
    try:
        seal = seal_of(path)
    except OSError as error:
        raise refusal(path, f"cannot be opened ({error.strerror}). Check its rights.") from error
    labels, notes = read_classes(path, scan, record)
    return Correction(path, seal, labels, notes)


def read_classes(path: Path, scan: Scan, record: Record) -> tuple[np.ndarray, list[str]]:
    """One of a result's label files as the record's class indices, with notes on what had to be left out."""
    names = record.names
    values = record.label_values or tuple(range(len(names)))
    indices = np.arange(len(names), dtype=np.uint8 if len(names) <= 256 else np.uint16)
    if len(record.sizes) > 1:
        mask = read_mask(path)
        frames = on_grid(mask.voxels, mask, scan, path)
        if len(frames) != len(record.sizes) or not np.isin(frames, values).all():
            raise refusal(path, f"must hold {len(record.sizes)} frames of the values {values}. Correct or delete it.")
        order = np.argsort(values)
        return indices[order][np.searchsorted(values, frames, sorter=order)], []

    found = read_labels(path, scan, names=dict(zip(values[1:], names[1:], strict=True)))
    matches = match_classes(found.class_names, names)
    unknown = [
        name for place, name in enumerate(found.class_names) if matches[place] is None and (found.labels == place).any()
    ]
    if unknown and not any(matches):
        raise refusal(path, f"names none of the classes ({', '.join(names[1:])}). Rename its segments, or delete it.")
    notes = [f"Left out of the correction, as none of the classes: {', '.join(unknown)}."] if unknown else []
    return indices[[match or 0 for match in matches]][found.labels][None], [*found.notes, *notes]
