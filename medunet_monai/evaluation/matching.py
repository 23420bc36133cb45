"""Which prediction belongs to which case, whatever level of the tree the predictions mirror."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.files import (
    folded,
    image_files,
    is_image,
    natural_order,
    stem_of,
    without_last_role,
    without_role,
)
from medunet_monai.datasets.records import Case
from medunet_monai.datasets.results import Results
from medunet_monai.io.labels.read import dicom_label_modality, organ_in
from medunet_monai.io.labels.results import result_of
from medunet_monai.io.names import FORMATS, image_extension
from medunet_monai.scan import Format

_Rank = tuple[int, int, bool]


def label_files(folder: Path, *, with_corrections: bool = False) -> list[Path]:
    """The label files in a tree, without the previews, probabilities and copies that `predict` puts beside them."""
    results = Results(folder)
    others = [path for path in image_files(folder, accept=_is_label) if not results.owns(path)]
    maps = {path.with_name(stem_of(path)) for path in others if image_extension(path) != ".dcm"}
    others = [path for path in others if not (path.name.endswith("_seg.dcm") and path.with_suffix("") in maps)]
    return sorted([*others, *results.label_maps(with_corrections=with_corrections)], key=natural_order)


def _is_label(path: Path) -> bool:
    if FORMATS.get(image_extension(path), Format.DICOM) is Format.DICOM:
        return dicom_label_modality(path) is not None
    return is_image(path) and not stem_of(path).endswith(("_preview", "_prob"))


def is_sliced(path: Path) -> bool:
    """Whether this is a folder with a picture for each slice of one volume."""
    stems = [stem_of(file) for file in image_files(path) if is_picture_file(file)] if path.is_dir() else []
    return bool(stems) and all(any(map(str.isdecimal, stem)) for stem in stems)


def is_picture_file(path: Path) -> bool:
    return FORMATS.get(image_extension(path)) is Format.PICTURE


def with_organ_folders(files: Sequence[Path], is_class: Callable[[str], bool]) -> list[Path]:
    """The files, with those of a folder that holds masks named after the classes replaced by that folder."""
    named = (path for path in files if (organ := organ_in(stem_of(path))) and is_class(organ) and not result_of(path))
    folders = dict.fromkeys(path.parent for path in named)
    cases = [folder.parent if folder.name == "segmentations" else folder for folder in folders]
    return [path for path in files if path.parent not in folders] + cases


def anchor(case: Case) -> Path:
    """The file or series that a prediction is named after."""
    return case.images[0] if case.images else case.label or Path(case.name)


def match_predictions(cases: Sequence[Case], files: Sequence[Path], predictions: Path) -> dict[str, list[Path]]:
    """A reference of one case needs no name to be matched with one file, or one folder of slices or organs."""
    matches = _by_name(cases, files, predictions if predictions.is_dir() else predictions.parent)
    if len({case.label for case in cases}) == 1:
        sliced = cases[0].label is not None and cases[0].label.is_dir()
        whole = len(files) == 1 and predictions.is_relative_to(files[0])
        if (whole or sliced) and not any(matches.values()):
            only = files[0] if len(files) == 1 else predictions
            matches |= {case.name: [only] for case in cases if anchor(case) == anchor(cases[0])}
    return matches


def _by_name(cases: Sequence[Case], files: Sequence[Path], root: Path) -> dict[str, list[Path]]:
    """Each case's best-fitting files, by its name: none, one, or several that fit equally well."""
    top = len(Path(os.path.commonpath([anchor(case).absolute().parent for case in cases])).parts)
    by_name = defaultdict(list)
    for path in files:
        # A second result for one input has a longer name, and is that case's prediction no less than the first.
        stem = f"{PurePosixPath(result.case).name}_seg" if (result := result_of(path)) else stem_of(path)
        folders = _folded(path.parent.relative_to(root).parts) if root in path.parents else ()
        for name in {folded(stem), without_last_role(stem), without_role(stem)}:
            # Indexed by the innermost folder too, or a tree of namesakes would take quadratic time.
            for key in {(name, folders[-1:]), (name, None)}:
                by_name[key].append((path, folded(stem), folders))

    ranks: dict[str, dict[Path, _Rank]] = {}
    best_claim: dict[Path, _Rank] = {}
    for case in cases:
        place = _folded(anchor(case).absolute().parent.parts)
        found = ranks.setdefault(case.name, {})
        for closeness, name in enumerate(_names(case)):
            keys = [(name, place[-1:]), (name, ())] if place[top:] else [(name, None)]
            for path, stem, folders in (entry for key in keys for entry in by_name.get(key, ())):
                mirrored = _ends_with(place, folders)
                if (mirrored or _ends_with(folders, place[top:])) and not _made_from_label(case, stem, folders):
                    rank = (closeness, -len(folders) if mirrored else 1, folders != place[top:])
                    found[path] = min(rank, found.get(path, rank))
                    best_claim[path] = min(rank, best_claim.get(path, rank))

    matches = {}
    for name, found in ranks.items():
        own = {path: rank for path, rank in found.items() if rank == best_claim[path]}
        matches[name] = [path for path, rank in own.items() if rank == min(own.values())]
    return matches


def _names(case: Case) -> list[str]:
    """What a prediction may be called, the surest first."""
    image = folded(stem_of(anchor(case)))
    label = folded(stem_of(case.label)) if case.label and case.label.is_file() else image
    own = folded(PurePosixPath(case.name).name) if case.page is None and not case.sequence else image
    return [f"{image}_seg", f"{own}_seg", image, own, label, without_last_role(label), without_role(label)]


def _made_from_label(case: Case, stem: str, folders: tuple[str, ...]) -> bool:
    """Pointed at a whole set, `predict` takes the masks for pictures too."""
    if not case.images or not case.label or stem != f"{folded(stem_of(case.label))}_seg":
        return False
    if folded(stem_of(case.label)) != folded(stem_of(case.images[0])):
        return True
    among_labels, among_images = (
        _ends_with(_folded(path.absolute().parent.parts), folders) for path in (case.label, case.images[0])
    )
    return among_labels and not among_images


def _folded(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(folded, parts))


def _ends_with(parts: tuple[str, ...], ending: tuple[str, ...]) -> bool:
    return not ending or parts[-len(ending) :] == ending
