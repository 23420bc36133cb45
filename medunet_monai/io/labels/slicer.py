"""3D Slicer's segmentations: a NRRD whose header says which value, in which layer, is which segment."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from medunet_monai.io.labels.pieces import Piece, placed
from medunet_monai.io.labels.values import distinct, listed, mask_values, numbered
from medunet_monai.io.masks import read_mask
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.scan import Scan

_MAX_HEADER_BYTES = 2**22
_FIELD = re.compile(r"Segment(\d+)_(ID|Name|Layer|LabelValue):=(.*)")
_DEFAULT_NAME = re.compile(r"(?:Segment|Label)?[_ ]?(\d+)", re.IGNORECASE)


class Segment(NamedTuple):
    name: str
    layer: int
    value: int | None  # older files give each segment a layer of its own, and no value


def slicer_segments(path: Path, names: Mapping[int, str]) -> list[Segment]:
    """No segments for any other file. One that kept Slicer's default name, such as Segment_2, is `names[2]`."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return []
    fields: dict[int, dict[str, str]] = defaultdict(dict)
    with refusing(path, "a 3D Slicer segmentation"), path.open("rb") as file:
        while file.tell() < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES).strip()):
            if match := _FIELD.fullmatch(line.decode(errors="replace")):
                fields[int(match[1])][match[2]] = match[3].strip()
        return [_segment(number, own, names) for number, own in sorted(fields.items())]


def _segment(number: int, fields: dict[str, str], names: Mapping[int, str]) -> Segment:
    value = int(fields["LabelValue"]) if "LabelValue" in fields else None
    name = fields.get("Name") or str(value or number + 1)
    if default := _DEFAULT_NAME.fullmatch(name):
        name = names.get(int(default[1]), numbered(int(default[1])))
    return Segment(name, int(fields.get("Layer", number if value is None else 0)), value)


def slicer_pieces(path: Path, segments: list[Segment], scan: Scan, wanted: Callable[[str], bool]) -> Iterator[Piece]:
    mask = read_mask(path)
    if mask.voxels[0].size == 1:  # how Slicer saves segments that are all empty
        return
    if max(segment.layer for segment in segments) >= len(mask.voxels):
        raise refusal(path, "lists a segment in a layer that it does not hold. Save it again from 3D Slicer.")
    for layer in range(len(mask.voxels)):
        values = mask_values(replace(mask, voxels=mask.voxels[layer : layer + 1]), path)
        own = [segment for segment in segments if segment.layer == layer]
        declared = {segment.value for segment in own}
        if None not in declared and (strays := sorted(set(distinct(values)) - declared - {0})):
            raise refusal(path, f"holds {listed(strays)}, which no segment has. Save it again from 3D Slicer.")
        for segment in own:
            if wanted(segment.name):
                inside = values if segment.value is None else values == segment.value
                yield from placed(segment.name, inside, mask.affine, scan, path)
