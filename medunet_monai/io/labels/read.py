"""One entry to every form of label file."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from medunet_monai.io.labels.grid import on_grid
from medunet_monai.io.labels.pieces import IGNORE, NamedLabels, Piece, cropped, is_class, merged
from medunet_monai.io.labels.results import result_of
from medunet_monai.io.labels.slicer import slicer_pieces, slicer_segments
from medunet_monai.io.labels.values import distinct, listed, mask_values, numbered, palette_numbers
from medunet_monai.io.masks import read_mask
from medunet_monai.io.names import FORMATS, PAIR_IMAGES, image_extension, image_stem, is_junk
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.scan import Format, Scan

# Words in a file's name that say that it is a label, and not whose or of what.
LABEL_WORDS = (
    "segmentations?|annotations?|prediction|label[-_ ]?map|labels?|masks?|seg|pred|anno|gt|manual1?|rtstruct|truth"
)
_AROUND_AN_ORGAN = re.compile(rf"^(?:{LABEL_WORDS})(?:[-_. ]|$)|(?:[-_. ](?:{LABEL_WORDS}))+$", re.IGNORECASE)
_MOST_VALUES = 1024  # a file with more is a scan, not a label map

_Wanted = Callable[[str], bool]


class LabelFile(NamedTuple):
    path: Path
    organ: str | None = None  # the one class that it shows, unless it names its segments itself


class _Reader(NamedTuple):
    names: list[str] | None  # None where only the voxels can tell
    pieces: Callable[[Scan, _Wanted], Iterator[Piece]]


def read_labels(
    label: Path | Sequence[LabelFile],
    scan: Scan,
    *,
    names: Mapping[int, str] | None = None,
    wanted: _Wanted = lambda name: True,
) -> NamedLabels:
    """The classes in a label map, a 3D Slicer segmentation, a DICOM SEG, an RTSTRUCT, or a folder of organs' masks.

    A label map's values are named by the record beside it, or by `names`, or else as `class 1` and so on. Only `wanted`
    classes are read, so that no other hides a part of them. Nothing is resampled. Every failure is an InputError.
    """
    files = label_files(label) if isinstance(label, Path) else label
    pieces: list[Piece] = []
    class_names: list[str] = []
    for file in files:
        reader = _reader(file, names or {})
        found = list(reader.pieces(scan, lambda name: wanted(name) or name.casefold() == IGNORE))
        class_names += filter(wanted, reader.names or (names or {}).values() or [piece.name for piece in found])
        pieces += found
    result = merged(pieces, class_names, scan.voxels.shape[1:])
    if result.outside and not result.labels.any():
        raise refusal(files[0].path, "lies wholly outside its scan. Give the scan that it was drawn on.")
    return result


def segment_names(label: Path | Sequence[LabelFile], names: Mapping[int, str] | None = None) -> list[str] | None:
    """The classes that the files list, without reading any voxels. None for a label map, which only has numbers."""
    files = label_files(label) if isinstance(label, Path) else label
    lists = [_reader(file, names or {}).names for file in files]
    return (
        None if None in lists else list(dict.fromkeys(name for each in lists for name in each or () if is_class(name)))
    )


def label_files(path: Path) -> list[LabelFile]:
    """The file itself, or those in a folder, each with the organ that it is named after."""
    if not path.is_dir():
        return [LabelFile(path)]
    if (inner := path / "segmentations").is_dir():
        return label_files(inner)
    with refusing(path, "a folder"):
        files = sorted(file for file in path.iterdir() if not is_junk(Path(file.name)) and file.is_file())
    found = [LabelFile(file, organ_in(image_stem(file) or file.name)) for file in files if may_be_label(file)]
    if not found:
        raise refusal(path, "holds no label files. Give a label map, or a folder with a mask for each organ.")
    return found


def organ_in(stem: str) -> str | None:
    """`liver` for `liver_mask`; None for `segmentation`."""
    return _AROUND_AN_ORGAN.sub("", stem) or None


def may_be_label(path: Path) -> bool:
    extension = image_extension(path)
    return extension not in PAIR_IMAGES if extension else dicom_label_modality(path) is not None


def dicom_label_modality(path: Path) -> str | None:
    """`SEG`, `RTSTRUCT`, or None for any other file."""
    extension = image_extension(path)
    if FORMATS[extension] is not Format.DICOM if extension else path.suffix[1:].isalpha():
        return None
    from medunet_monai.io.labels.dicom_objects import label_modality  # pydicom is slow to import

    return label_modality(path)


def _reader(file: LabelFile, names: Mapping[int, str]) -> _Reader:
    path = file.path
    if (modality := dicom_label_modality(path)) == "SEG":
        from medunet_monai.io.labels.dicom_seg import seg_names, seg_pieces

        return _Reader(seg_names(path), partial(seg_pieces, path))
    if modality == "RTSTRUCT":
        from medunet_monai.io.labels.rtstruct import rtstruct_names, rtstruct_pieces

        return _Reader(rtstruct_names(path), partial(rtstruct_pieces, path))
    recorded = result.names if (result := result_of(path)) else {}
    if segments := slicer_segments(path, recorded or names):
        return _Reader([segment.name for segment in segments], partial(slicer_pieces, path, segments))
    if file.organ and not recorded:
        return _Reader([file.organ], partial(_organ_pieces, path, file.organ))
    return _Reader(list(recorded.values()) or None, partial(_map_pieces, path, recorded or names))


def _organ_pieces(path: Path, organ: str, scan: Scan, wanted: _Wanted) -> Iterator[Piece]:
    if not wanted(organ):
        return
    mask = read_mask(path)
    values = on_grid(mask_values(mask, path), mask, scan, path)
    for piece in cropped(organ, values):
        box = tuple(slice(start, start + size) for start, size in zip(piece.start, piece.mask.shape, strict=True))
        if len(present := [value for value in distinct(values[box]) if value]) > 1:
            raise refusal(path, f"is taken for the mask of one class, but holds {listed(present)}. Save it as 0 and 1.")
        yield piece


def _map_pieces(path: Path, names: Mapping[int, str], scan: Scan, wanted: _Wanted) -> Iterator[Piece]:
    mask = read_mask(path)
    values = mask_values(mask, path)
    present = [value for value in distinct(values) if value]
    if len(present) > max(_MOST_VALUES, len(names)):
        raise refusal(path, f"holds {len(present)} different values. Give a label map, not a scan.")
    name_of = dict(names) or {value: numbered(value) for value in present}
    if not set(present) <= set(name_of):
        by_colour = palette_numbers(mask, values)
        name_of = {colour: names[number] for colour, number in by_colour.items() if number in names} or name_of
    if len(names) == 1 and present == [255]:  # a paint program's white
        name_of = {255: next(iter(names.values()))}
    if strays := [value for value in present if value not in name_of]:
        raise refusal(path, f"holds {listed(strays)}, outside its classes ({listed(sorted(names))}). Correct it.")
    values = on_grid(values, mask, scan, path)
    for value in present:
        if wanted(name_of[value]):
            yield from cropped(name_of[value], values == value)
