"""Brings together the slices of a volume that an export has scattered, over series UIDs or over folders."""

import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np

from medunet_monai.io.dicom.grouping import Volume, grouped
from medunet_monai.io.dicom.headers import Slice
from medunet_monai.io.dicom.stack import by_position, gaps, is_even, is_placed, same_plane
from medunet_monai.scan import Discovery


def gather_series(slices: list[Slice]) -> list[Volume]:
    """Each series of each folder. Slices that each have a series UID of their own become one series."""
    spans = {
        series: len({image.position for image in images})
        for series, images in grouped(slices, lambda image: image.series).items()
    }
    by_folder = grouped(slices, lambda image: (image.path.parent, image.series))
    whole: list[Volume] = []
    lone: list[Volume] = []
    for (folder, series), images in by_folder.items():
        (lone if spans[series] == 1 and all(map(is_placed, images)) else whole).append(Volume(folder, series, images))
    lone = _join_to_series(lone, whole)
    # Exports that name folders by series UID put each such slice in a folder of its own.
    for reach in (lambda part: part.folder, lambda part: part.folder.parent):
        for identity, belong_together in ((_same_series, _is_stack), (_same_protocol, _fill_a_grid)):
            lone = _join_lone(lone, whole, reach, identity, belong_together)
    return sorted(whole + lone, key=lambda volume: volume.slices[0].path.parts)


def _join_to_series(lone: list[Volume], whole: list[Volume]) -> list[Volume]:
    """A slice that was sent again can come under a new UID. Give those that complete no series in their folder."""
    series = {(part.folder, _same_series(part.slices[0])): part for part in whole if is_placed(part.slices[0])}
    rest = []
    for key, parts in grouped(lone, lambda part: (part.folder, _same_series(part.slices[0]))).items():
        slices = [image for part in parts for image in part.slices]
        if key in series and all(map(is_placed, series[key].slices)) and is_even(series[key].slices + slices):
            series[key].slices += slices
        else:
            rest += parts
    return rest


def _join_lone(
    lone: list[Volume],
    whole: list[Volume],
    reach: Callable[[Volume], Path],
    identity: Callable[[Slice], Hashable],
    belong_together: Callable[[list[Slice]], bool],
) -> list[Volume]:
    """Add to `whole` the series that these form, and give those that stay alone."""
    rest = []
    for parts in grouped(lone, lambda part: (reach(part), identity(part.slices[0]))).values():
        slices = [image for part in parts for image in part.slices]
        if len(parts) > 1 and belong_together(slices):
            whole.append(Volume(_common_folder(parts), parts[0].series, slices))
        else:
            rest += parts
    return rest


def _same_protocol(image: Slice) -> Hashable:
    """What is left to go by where an anonymiser gave each file new UIDs throughout."""
    plane = tuple(round(number, 2) for number in (*image.orientation, *image.pixel_spacing))
    return image.series.patient, image.modality, image.description, image.shape, plane


def _same_series(image: Slice) -> Hashable:
    return _same_protocol(image), image.series.study_uid, image.series.number, image.frame_uid


def _is_stack(slices: list[Slice]) -> bool:
    positions = len(gaps(slices)) + 1
    return positions > 2 or (positions == len(slices) and slices[0].series.number is not None)


def _fill_a_grid(slices: list[Slice]) -> bool:
    """A few may be missing, which is then refused."""
    distances = gaps(slices)
    if len(distances) < 2 or len(distances) < len(slices) - 1:
        return False
    steps = distances / np.quantile(distances, 0.5, method="lower")
    return bool(np.allclose(steps, np.maximum(steps.round(), 1), atol=0.05, rtol=0))


def join_folders(volumes: list[Volume], found: Discovery) -> list[Volume]:
    """Join a series that is spread over folders. Folders that repeat positions stay cases of their own."""
    joined = []
    for parts in grouped(volumes, lambda volume: (volume.series, volume.slices[0].variant.contrast)).values():
        parts = _without_copies_below(parts, found)
        slices = [image for part in parts for image in part.slices]
        if (
            len({part.folder for part in parts}) == len(parts) > 1
            and parts[0].series.uid
            and all(is_placed(image) and same_plane(slices[0], image) for image in slices)
            and len(by_position(slices)) == len(slices)
        ):
            largest = max(parts, key=lambda part: len(part.slices))
            parts = [Volume(_common_folder(parts), largest.series, slices, largest.tags)]
        joined += parts
    return joined


def _without_copies_below(parts: list[Volume], found: Discovery) -> list[Volume]:
    """Leave out subfolders that only repeat some files of the largest part."""
    whole = max(parts, key=lambda part: len(part.slices))
    uids = {(image.instance_uid, image.position) for image in whole.slices}
    rest = []
    for part in parts:
        is_inside = len(part.slices) < len(whole.slices) and whole.folder in part.folder.parents
        if is_inside and all((image.instance_uid, image.position) in uids for image in part.slices):
            found.skipped += [(image.path, f"a copy of a file in {whole.folder.name}") for image in part.slices]
        else:
            rest.append(part)
    return rest


def _common_folder(parts: Iterable[Volume]) -> Path:
    return Path(os.path.commonpath([part.folder for part in parts]))
