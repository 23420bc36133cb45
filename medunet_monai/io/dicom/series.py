"""Sorts DICOM files into cases: one for each series, stack, kind of image, time point and block."""

import hashlib
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from medunet_monai.errors import InputError
from medunet_monai.io.archives import archive_of
from medunet_monai.io.dicom.blocks import split_blocks
from medunet_monai.io.dicom.damage import Damaged, lost_slices, without_incomplete
from medunet_monai.io.dicom.facts import series_facts
from medunet_monai.io.dicom.grouping import Volume, grouped
from medunet_monai.io.dicom.headers import DamagedError, NotAScanError, Slice, read_slices
from medunet_monai.io.dicom.joining import gather_series, join_folders
from medunet_monai.io.dicom.pixels import check_whole, stored_frames
from medunet_monai.io.dicom.repeats import split_repeats
from medunet_monai.io.dicom.stack import is_placed, same_plane, stack
from medunet_monai.io.names import mirrored_name
from medunet_monai.io.refusals import EXPORT_AGAIN, refusing
from medunet_monai.scan import Discovery, Format, Source

MAX_STACKS = 64  # of one series; more directions than this are a rotating projection
_LARGEST_LOCALIZER = 15  # images
_LOCALIZER_WORDS = re.compile(r"locali[sz]er|scout|survey|topogram|3.?pl(ane)?.?loc", re.IGNORECASE)


def add_series(files: list[Path], root: Path, found: Discovery) -> None:
    """Add to `found` what these DICOM files hold. `root` is the searched folder, or the one file."""
    slices, others, damaged = _read_headers(files)
    damaged += lost_slices(slices, found)
    found.skipped += others
    volumes = [volume for series in gather_series(slices) for volume in _volumes(series, found)]
    volumes = [part for volume in join_folders(volumes, found) for part in _passes_and_blocks(volume)]
    volumes = without_incomplete(volumes, damaged, found)
    for folder, neighbours in grouped(volumes, lambda volume: volume.folder).items():
        path = root if root in files[:1] else folder
        series = grouped(neighbours, lambda volume: volume.series)
        for rank, (key, parts) in enumerate(series.items(), 1):
            prefix = f"series{rank if key.number is None else key.number}" if len(series) > 1 else ""
            for part, volume in enumerate(parts, int(len(parts) > 1)):
                try:
                    with refusing(path, "a DICOM series"):
                        found.sources.append(_source(volume, part, prefix, path, root))
                except InputError as error:
                    found.refused.append((path, str(error)))


def _read_headers(files: list[Path]) -> tuple[list[Slice], list[tuple[Path, str]], list[Damaged]]:
    """The slices, the files that are no scans, and those that cannot be read."""
    slices, others, damaged = [], [], []
    for path in files:
        try:
            slices += read_slices(path)
        except NotAScanError as error:
            others.append((path, str(error)))
        except DamagedError as error:
            message = f"{path}: is a damaged or truncated DICOM file. {EXPORT_AGAIN}"
            damaged.append(Damaged(path, message, error.series_uid))
        except OSError as error:
            damaged.append(Damaged(path, f"{path}: cannot be opened ({error.strerror}). Check its rights."))
        except InputError as error:
            damaged.append(Damaged(path, str(error)))
    return slices, others, damaged


def _source(volume: Volume, part: int, prefix: str, path: Path, root: Path) -> Source:
    """`prefix` tells the series from others in its folder, if there are any."""
    ordered, affine, _ = stack(volume.slices, path)
    facts = series_facts(ordered, affine, volume.tags, part)
    words = (prefix, *(volume.tags or [facts.kind])) if prefix else volume.tags
    numbers = {file: number for number, file in enumerate(dict.fromkeys(image.path for image in ordered))}
    return Source(
        path=path,
        files=tuple(numbers),
        format=Format.DICOM,
        name=mirrored_name(path, root, *filter(None, words)),
        slices=tuple((numbers[image.path], image.frame) for image in ordered),
        archive=archive_of(ordered[0].path),
        series=facts,
        headers=tuple(ordered),
    )


def _volumes(series: Volume, found: Discovery) -> list[Volume]:
    """The stacks and passes of one series. What forms none is left whole, for `stack` to say why."""

    def skip(images: list[Slice], reason: str) -> None:
        found.skipped += [(path, reason) for path in dict.fromkeys(image.path for image in images)]

    if not all(map(is_placed, series.slices)):
        return [series]
    slices = _without_copies(series.slices, found)
    stacks: list[list[Slice]] = []
    for image in slices:
        if (home := next((group for group in stacks if same_plane(group[0], image)), None)) is not None:
            home.append(image)
        elif len(stacks) < MAX_STACKS:
            stacks.append([image])
        else:
            return [replace(series, slices=slices)]
    if _LOCALIZER_WORDS.search(slices[0].description) and (len(stacks) > 1 or len(slices) <= _LARGEST_LOCALIZER):
        skip(slices, "a localizer")
        return []
    if len(stacks) > 1:
        lone = [group[0] for group in stacks if len(group) == 1]
        # A slice whose stated size is damaged is no stray.
        if 2 * len(lone) >= len(slices) or not all(map(_is_whole, lone)):
            return [replace(series, slices=slices)]
        skip(lone, "a lone image in another plane or size than its series")
        stacks = sorted((group for group in stacks if len(group) > 1), key=lambda group: group[0].orientation)
    return [
        replace(series, slices=part, tags=(f"stack{rank}", *tags) if len(stacks) > 1 else tags)
        for rank, group in enumerate(stacks, 1)
        for tags, part in split_repeats(group)
    ]


def _passes_and_blocks(volume: Volume) -> list[Volume]:
    """Only once folders are joined can it be seen whether the slices fit one grid."""
    slices = volume.slices
    if not all(is_placed(image) and same_plane(slices[0], image) for image in slices):
        return [volume]
    is_joined = any(image.path.parent != volume.folder for image in (slices[0], slices[-1]))
    parts = []
    for tags, images in split_repeats(slices) if is_joined else [((), slices)]:
        blocks = split_blocks(images)
        for rank, block in enumerate(blocks, 1):
            own = (f"block{rank}",) if len(blocks) > 1 else ()
            parts.append(replace(volume, slices=block, tags=(*volume.tags, *tags, *own)))
    return parts


def _is_whole(image: Slice) -> bool:
    try:
        check_whole(image.path)
    except InputError:
        return False
    return True


def _without_copies(slices: list[Slice], found: Discovery) -> list[Slice]:
    kept, copies = [], {}
    by_path = {image.path: image for image in slices}
    digest = cache(lambda path: _pixel_digest(by_path[path]))  # the frames of a multi-frame file all ask for it

    def is_copy(one: Slice, other: Slice) -> bool:
        """By the pixels, since anonymisers both reuse and renew UIDs; by the UID only for a recompressed copy."""
        if (one.storage.syntax, one.storage.deflated) != (other.storage.syntax, other.storage.deflated):
            return one.instance_uid == other.instance_uid != ""
        return digest(one.path) == digest(other.path) != b""

    alike = grouped(slices, lambda image: (image.position, image.orientation, image.variant, image.instance_number))
    for group in alike.values():
        first = min(group, key=lambda image: len(image.path.name))  # "1.dcm" rather than "1 (copy).dcm"
        for image in group:
            if image.path != first.path and image.frame == first.frame and is_copy(first, image):
                copies[image.path] = f"a copy of {first.path.name}"
            else:
                kept.append(image)
    found.skipped += copies.items()
    return kept


def _pixel_digest(image: Slice) -> bytes:
    """Empty where the pixels cannot be read."""
    digest = hashlib.sha256()
    try:
        with refusing(image.path, "a DICOM image"):
            for frame in stored_frames(image):
                digest.update(frame)
    except InputError:
        return b""
    return digest.digest()
