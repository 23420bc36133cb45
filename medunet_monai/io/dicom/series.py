"""Sorts DICOM files into cases: one for each series, stack, echo and phase."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from medunet_monai.errors import InputError
from medunet_monai.io.dicom.facts import series_facts
from medunet_monai.io.dicom.headers import VARIANTS, DamagedError, NotAScanError, Slice, read_dataset, read_slices
from medunet_monai.io.dicom.stack import by_position, check_slices, same_plane, stack
from medunet_monai.io.names import mirrored_name
from medunet_monai.io.refusals import EXPORT_AGAIN, one_line, refusing
from medunet_monai.scan import Discovery, Format, Source

MAX_STACKS = 64  # of one series; more directions than this are a rotating projection
_LARGEST_LOCALIZER = 15  # images


@dataclass
class _Volume:
    folder: Path
    slices: list[Slice]
    tags: tuple[str, ...] = ()  # what tells it from the others of its series, such as "echo2"


def add_series(files: list[Path], root: Path, found: Discovery) -> None:
    """Add to `found` what these DICOM files hold. `root` is the searched folder, or the one file."""
    volumes = []
    for folder, paths in _grouped(files, lambda path: path.parent).items():
        for slices in _read_folder(paths, found):
            try:
                with refusing(folder, "a DICOM series"):
                    volumes += _volumes(folder, slices, found)
            except InputError as error:
                found.refused.append((folder, str(error)))
    for folder, neighbours in _grouped(_join_folders(volumes, found), lambda volume: volume.folder).items():
        series = {key: rank for rank, key in enumerate(_grouped(neighbours, lambda volume: volume.slices[0].series), 1)}
        for volume in neighbours:
            tags, first = volume.tags, volume.slices[0]
            if len(series) > 1:
                tags = (f"series{series[first.series] if first.series_number is None else first.series_number}", *tags)
            path = root if root in files[:1] else folder
            try:
                ordered, affine = stack(volume.slices, path)
            except InputError as error:
                found.refused.append((path, str(error)))
                continue
            numbers = {file: number for number, file in enumerate(dict.fromkeys(image.path for image in ordered))}
            name = mirrored_name(path, root, *tags)
            places = tuple((numbers[image.path], image.frame) for image in ordered)
            found.sources.append(
                Source(
                    path=path,
                    files=tuple(numbers),
                    format=Format.DICOM,
                    name=name,
                    slices=places,
                    series=series_facts(ordered, affine),
                )
            )


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _read_folder(paths: list[Path], found: Discovery) -> list[list[Slice]]:
    """Each series in one folder, except those that a damaged file leaves incomplete."""
    slices, damaged = [], {}
    for path in paths:
        try:
            slices += read_slices(path)
        except NotAScanError as error:
            found.skipped.append((path, str(error)))
        except DamagedError as error:
            damaged[path] = (error.series_uid, f"{path}: is a damaged or truncated DICOM file. {EXPORT_AGAIN}")
        except OSError as error:
            damaged[path] = ("", f"{path}: cannot be opened ({error.strerror}). Check its rights.")
        except InputError as error:
            damaged[path] = ("", str(error))
    series = _grouped(slices, lambda image: image.series)
    incomplete = set()
    for path, (uid, message) in damaged.items():
        # A file cut off before the end of its series UID belongs to the folder's series, if there is only one.
        owners = [key for key in series if key[0].startswith(uid)]
        if len(owners) == 1:
            incomplete.add(owners[0])
            message += " Its series is not read without it."
        found.refused.append((path, one_line(message)))
    return [images for key, images in series.items() if key not in incomplete]


def _volumes(folder: Path, slices: list[Slice], found: Discovery) -> list[_Volume]:
    def skip(images: list[Slice], reason: str) -> None:
        found.skipped += [(path, reason) for path in dict.fromkeys(image.path for image in images)]

    check_slices(slices)
    slices = _without_copies(slices, found)
    stacks: list[list[Slice]] = []
    for image in slices:
        if (home := next((group for group in stacks if same_plane(group[0], image)), None)) is not None:
            home.append(image)
        elif len(stacks) < MAX_STACKS:
            stacks.append([image])
        else:
            return [_Volume(folder, slices)]
    if slices[0].named_as_localizer and (len(stacks) > 1 or len(slices) <= _LARGEST_LOCALIZER):
        skip(slices, "a localizer")
        return []
    if len(stacks) > 1:
        lone = [group[0] for group in stacks if len(group) == 1]
        if 2 * len(lone) >= len(slices):
            return [_Volume(folder, slices)]  # no stack to speak of, which stack() will say
        skip(lone, "a lone image in another plane or size than its series")
        stacks = sorted((group for group in stacks if len(group) > 1), key=lambda group: group[0].orientation)
    return [
        _Volume(folder, part, (f"stack{rank}", *tags) if len(stacks) > 1 else tags)
        for rank, group in enumerate(stacks, 1)
        for tags, part in _split(group)
    ]


def _without_copies(slices: list[Slice], found: Discovery) -> list[Slice]:
    kept, copies = [], {}
    is_copy = cache(_is_copy)  # the frames of a multi-frame file all ask about the same two files
    alike = _grouped(slices, lambda image: (image.position, image.orientation, image.variants, image.instance_number))
    for group in alike.values():
        first = min(group, key=lambda image: len(image.path.name))  # "1.dcm" rather than "1 (copy).dcm"
        for image in group:
            if image.path != first.path and image.frame == first.frame and is_copy(first.path, image.path):
                copies[image.path] = f"a copy of {first.path.name}"
            else:
                kept.append(image)
    found.skipped += copies.items()
    return kept


def _is_copy(first: Path, second: Path) -> bool:
    """By the pixels, since anonymisers both reuse and renew UIDs; by the UID only for a recompressed copy."""
    one, other = (read_dataset(path, pixels=True) for path in (first, second))
    if one.file_meta.get("TransferSyntaxUID") != other.file_meta.get("TransferSyntaxUID"):
        return bool(one.get("SOPInstanceUID")) and one.SOPInstanceUID == other.get("SOPInstanceUID")
    return one.get("PixelData") == other.get("PixelData")


def _split(slices: list[Slice]) -> list[tuple[tuple[str, ...], list[Slice]]]:
    """Part parallel slices into volumes that visit each position once, where their tags allow it."""
    positions = by_position(slices)
    if len(positions) == len(slices):
        return [((), slices)]
    for index, (word, _) in enumerate(VARIANTS):
        parts = _grouped(slices, lambda image, index=index: image.variants[index])  # type: ignore[misc]
        # A tag that changes along the stack, as acquisition numbers and times can, would cut volumes into pieces.
        if len(parts) > 1 and all(2 * len(by_position(part)) > len(positions) for part in parts.values()):
            return [
                ((f"{word}{rank}", *tags), volume)
                for rank, key in enumerate(sorted(parts), 1)
                for tags, volume in _split(parts[key])
            ]
    if len({len(group) for group in positions}) == 1 and all(image.instance_number is not None for image in slices):
        # Repeats that only their numbering tells apart. That is trusted if it is regular.
        def number(image: Slice) -> tuple[int, int]:
            return image.instance_number or 0, image.frame

        repeats = list(zip(*(sorted(group, key=number) for group in positions), strict=True))
        strides = {(number(b)[0] - number(a)[0], b.frame - a.frame) for part in repeats for a, b in pairwise(part)}
        if len(strides) <= 1 and len({number(image) for image in slices}) == len(slices):
            return [((f"phase{rank}",), list(part)) for rank, part in enumerate(repeats, 1)]
    return [((), slices)]


def _join_folders(volumes: list[_Volume], found: Discovery) -> list[_Volume]:
    """Join a series that is spread over folders. Folders that repeat positions stay cases of their own."""
    joined = []
    for parts in _grouped(volumes, lambda volume: (volume.slices[0].series, volume.slices[0].variants[:4])).values():
        whole = max(parts, key=lambda part: len(part.slices))
        uids = {(image.instance_uid, image.position) for image in whole.slices}
        rest = []
        for part in parts:
            is_inside = whole.folder in part.folder.parents and len(part.slices) < len(whole.slices)
            if is_inside and all((image.instance_uid, image.position) in uids for image in part.slices):
                found.skipped += [(image.path, f"a copy of a file in {whole.folder.name}") for image in part.slices]
            else:
                rest.append(part)
        slices = [image for part in rest for image in part.slices]
        if (
            len({part.folder for part in rest}) == len(rest) > 1
            and slices[0].series[0]
            and all(same_plane(slices[0], image) for image in slices)
            and len(by_position(slices)) == len(slices)
        ):
            rest = [_Volume(Path(os.path.commonpath([part.folder for part in rest])), slices, whole.tags)]
        joined += rest
    return joined
