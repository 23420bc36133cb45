"""Which prediction belongs to which case, whatever level of the tree the predictions mirror."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.files import folded, image_files, stem_of, without_last_role, without_role
from medunet_monai.datasets.records import Case

_Rank = tuple[int, int, bool]


def label_files(folder: Path) -> list[Path]:
    """The label maps in a tree, without the previews, probabilities and DICOM SEG that `predict` puts beside them."""
    files = (path for path in image_files(folder) if not path.name.endswith("_seg.dcm"))
    return [path for path in files if not stem_of(path).endswith(("_preview", "_prob"))]


def anchor(case: Case) -> Path:
    """The file or series that a prediction is named after."""
    return case.images[0] if case.images else case.label or Path(case.name)


def match_predictions(cases: Sequence[Case], files: Sequence[Path], root: Path) -> dict[str, list[Path]]:
    """Each case's best-fitting files, by its name: none, one, or several that fit equally well."""
    top = len(Path(os.path.commonpath([anchor(case).absolute().parent for case in cases])).parts)
    by_name = defaultdict(list)
    for path in files:
        stem, folders = stem_of(path), _folded(path.parent.relative_to(root).parts)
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
