"""Which files in a folder of labels belong to which image."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.files import LABEL_FOLDERS, folded, image_files, stem_of, without_last_role, without_role
from medunet_monai.datasets.results import Results
from medunet_monai.io.labels.read import LabelFile, may_be_label, organ_in

_SPELLINGS = (folded, without_last_role, without_role)
_Claim = tuple[PurePosixPath, str | None]  # the case that a file may belong to, and the organ that it would show


class LabelSearch:
    def __init__(self, folder: Path) -> None:
        self.folder, self.results = folder, Results(folder)
        self.files = [path for path in image_files(folder, accept=may_be_label) if not self.results.owns(path)]
        self.unused = dict.fromkeys(self.files)

    def labels_of(self, cases: Sequence[Sequence[str | PurePosixPath]]) -> list[list[LabelFile]]:
        """The label files of each case, which is given as the names that it may go by, the surest first.

        A label is named after its image, or lies in a folder that is. Only where no image has such a label are the
        looser forms tried, in which a file's name or folder holds the organ too.
        """
        names = [[PurePosixPath(name) for name in case] for case in cases]
        found = self._by(_as_file, names)
        found = [own or other for own, other in zip(found, self._by(_in_case_folder, names), strict=True)]
        for claims in (_in_organ_folder, _with_organ_in_name):
            found = found if any(found) else self._by(claims, names)
        for file in (file for own in found for file in own):
            self.unused.pop(file.path, None)
        predicted = (next(filter(None, (self.results.labels_of(str(name)) for name in case)), []) for case in names)
        return [own or other for own, other in zip(found, predicted, strict=True)]

    def _by(
        self, claims: Callable[[PurePosixPath], Iterator[_Claim]], names: list[list[PurePosixPath]]
    ) -> list[list[LabelFile]]:
        """The label of `a/x` is `a/x`, or else `a/x_mask` and the like, or else `a/mask_1` for `a/image_1`."""
        keys = [[key for name in case for key in _keys(name, folded)] for case in names]
        sought = {key for own in keys for key in own}
        index = defaultdict(list)
        for path in self.files:
            for case, organ in claims(PurePosixPath(*path.parent.relative_to(self.folder).parts, stem_of(path))):
                if fitting := sought.intersection(_keys(case)):
                    for key in fitting:
                        index[key].append(LabelFile(path, organ))
                    break
        return [next((index[key] for key in own if key in index), []) for own in keys]


def _keys(name: PurePosixPath, *others: Callable[[str], str]) -> list[tuple[object, str, str]]:
    folder = folded(str(name.parent))
    return [(spell, folder, how(name.name)) for spell in _SPELLINGS for how in (*others, spell)]


def _as_file(place: PurePosixPath) -> Iterator[_Claim]:
    yield place, None


def _in_case_folder(place: PurePosixPath) -> Iterator[_Claim]:
    """`p1/liver`, `p1/p1_liver`, `p1/segmentation` or `p1/segmentations/liver`."""
    case = place.parent.parent if place.parent.name.lower() in LABEL_FOLDERS else place.parent
    if case.name:
        yield case, organ_in(re.sub(rf"^{re.escape(case.name)}(?:[-_. ]+|$)", "", place.name))


def _in_organ_folder(place: PurePosixPath) -> Iterator[_Claim]:
    """`liver/p1`."""
    if len(place.parts) > 1:
        yield PurePosixPath(*place.parts[1:]), organ_in(place.parts[0])


def _with_organ_in_name(place: PurePosixPath) -> Iterator[_Claim]:
    """`p1_left_kidney` or `left_kidney_p1`, with the longest name of a case first."""
    cuts = [match.span() for match in re.finditer(r"(?<=[^-_. ])[-_. ]+(?=[^-_. ])", place.name)]
    for start, end in cuts[::-1]:
        yield place.with_name(place.name[:start]), organ_in(place.name[end:])
    for start, end in cuts:
        yield place.with_name(place.name[end:]), organ_in(place.name[:start])
