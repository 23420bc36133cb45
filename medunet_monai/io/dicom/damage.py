"""Finds the series that an unreadable file belongs to. At either end of a series, such a file leaves no gap."""

import re
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path

from medunet_monai.io.archives import ZIP_ERRORS, file_stamp
from medunet_monai.io.dicom.grouping import Volume, grouped
from medunet_monai.io.dicom.headers import SeriesId, Slice
from medunet_monai.io.names import FORMATS, PAIR_IMAGES, image_extension
from medunet_monai.io.refusals import EXPORT_AGAIN, one_line
from medunet_monai.scan import Discovery, Format

_COUNTER = re.compile(r"[0-9a-f]*\d[0-9a-f]*(?:[.-][0-9a-f]*\d[0-9a-f]*)*")  # a number, a UID or a hash


@dataclass(frozen=True)
class Damaged:
    path: Path
    message: str
    series_uid: str = ""  # as much of it as could be read


def lost_slices(slices: list[Slice], found: Discovery) -> list[Damaged]:
    """Take from `found` the files that no longer look like DICOM, but have the name or size of the slices around."""
    neighbours = grouped(slices, lambda image: image.path.parent)
    lost = []
    for folder, strays in grouped((*found.skipped, *found.refused), lambda entry: entry[0].parent).items():
        patterns = {_pattern(image.path) for image in neighbours.get(folder, ())}
        sizes = {(image.path.suffix, image.storage.stamp[0] // 2**10) for image in neighbours.get(folder, ())}
        for path, reason in strays if patterns else ():
            extension = image_extension(path)
            if FORMATS.get(extension, Format.DICOM) is not Format.DICOM and extension not in PAIR_IMAGES:
                continue
            is_unopened = "cannot be opened" in reason or reason == "a broken link"
            is_named_alike = _pattern(path) in patterns or (is_unopened and FORMATS.get(extension) is Format.DICOM)
            if is_named_alike or (path.suffix, _kibibytes(path)) in sizes:
                fallback = f"{path}: looks like one of the slices around it, but cannot be read. {EXPORT_AGAIN}"
                lost.append(Damaged(path, reason if reason.startswith(str(path)) else fallback))
    paths = {file.path for file in lost}
    found.skipped = [entry for entry in found.skipped if entry[0] not in paths]
    found.refused = [entry for entry in found.refused if entry[0] not in paths]
    return lost


def _pattern(path: Path) -> str:
    return _COUNTER.sub("#", path.name.lower())


def _kibibytes(path: Path) -> int | None:
    try:
        return file_stamp(path)[0] // 2**10 or None
    except (OSError, *ZIP_ERRORS):
        return None


def without_incomplete(volumes: list[Volume], damaged: list[Damaged], found: Discovery) -> list[Volume]:
    """Refuse each damaged file, and leave out every volume that it may belong to."""
    if not damaged:
        return volumes
    holders: dict[Path, list[Volume]] = {}
    spread: dict[Path, list[Volume]] = {}
    for volume in volumes:
        folders = {image.path.parent for image in volume.slices}
        for folder in folders:
            holders.setdefault(folder, []).append(volume)
        if len(folders) > 1:
            spread.setdefault(volume.folder, []).append(volume)
    incomplete: set[Volume] = set()
    for folder, files in grouped(damaged, lambda file: file.path.parent).items():
        near = holders.get(folder) or [
            volume for above in (folder, *folder.parents) for volume in spread.get(above, ())
        ]
        series = grouped(near, lambda volume: volume.series)
        owners_of = _Owners(series, sum(not file.series_uid for file in files))
        for file in files:
            owners = owners_of(file)
            incomplete.update(volume for owner in owners for volume in series[owner])
            endings = ("", " Its series is not read without it.")
            unsure = f" It may belong to any of {len(owners)} series, which are not read until it is whole or gone."
            found.refused.append((file.path, one_line(file.message + (*endings, unsure)[min(len(owners), 2)])))
    return [volume for volume in volumes if volume not in incomplete]


class _Owners:
    """Narrows down which of some series a file can belong to: by its UID, their numbering, or its name."""

    def __init__(self, series: dict[SeriesId, list[Volume]], unknown_files: int) -> None:
        slices = {key: [image for part in parts for image in part.slices] for key, parts in series.items()}
        self.all = list(series)
        self.uids = {key: {image.series.uid for image in images} for key, images in slices.items()}
        lacking = {key: count for key, images in slices.items() if 0 < (count := _lacking(images)) <= unknown_files}
        self.lacking = list(lacking) if sum(lacking.values()) == unknown_files else []
        named = sorted(((_order(image.path), key) for key in slices for image in slices[key]), key=lambda pair: pair[0])
        self.names, self.by_name = [name for name, _ in named], [key for _, key in named]
        changes = sum(self.by_name[index] != self.by_name[index - 1] for index in range(1, len(named)))
        self.named_in_runs = changes < len(series)

    def __call__(self, file: Damaged) -> list[SeriesId]:
        if file.series_uid:
            exact = [key for key in self.all if file.series_uid in self.uids[key]]
            cut_off = [key for key in self.all if key.uid.startswith(file.series_uid)]
            return exact or cut_off or [key for key in self.all if len(self.uids[key]) > 1]
        if self.lacking or not self.named_in_runs:
            return self.lacking or self.all
        name = _order(file.path)
        place = bisect(self.names, name)
        beside = range(max(place - 1, 0), min(place + 1, len(self.names)))
        # Of the files before and after it, one may share all of its name but the last number.
        closest = [index for index in beside if self.names[index][:-2] == name[:-2]]
        return list(dict.fromkeys(self.by_name[index] for index in closest or beside))


def _lacking(slices: list[Slice]) -> int:
    """How many instance numbers are missing, between 1 and the highest."""
    numbers = {image.instance_number or 0 for image in slices}
    return max(numbers) - min(1, *numbers) + 1 - len(numbers)


def _order(path: Path) -> list[str]:
    return [part.zfill(32) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
