"""The cases that a name in a user's file stands for."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from medunet_monai.datasets.files import folded, stem_of
from medunet_monai.datasets.records import Case


class CaseNames:
    """A case's own name, or else a patient's, or else the name of its image file, with or without the extension."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._indices: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(3)]
        for case in cases:
            files = {PurePosixPath(case.name).name, PurePosixPath(case.patient).name, *map(stem_of, case.images[:1])}
            files |= {name.removesuffix("_0000") for name in files}  # nnU-Net's mark of the first channel
            for index, names in zip(self._indices, ([case.name], [case.patient], files), strict=True):
                for name in names:
                    index[folded(name)].append(case.name)

    def meant_by(self, text: str) -> list[str]:
        path = PurePosixPath(text.strip().replace("\\", "/"))
        stem = stem_of(Path(path.name))
        spellings = (text.strip(), str(path.parent / stem), stem if stem != path.name else "")
        found = (index.get(folded(name)) for name in spellings for index in self._indices)
        return next(filter(None, found), [])
