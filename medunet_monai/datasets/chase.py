"""CHASE_DB1, as published: `Image_01L.jpg` beside `Image_01L_1stHO.png` and `Image_01L_2ndHO.png`."""

import re
from pathlib import Path

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import IMAGE_FOLDERS, LABEL_FOLDERS, entries, subfolders
from medunet_monai.datasets.pairs import paired_case
from medunet_monai.datasets.records import LabelledSet

_CODING = Coding.binary("vessel")
_PHOTOGRAPH = re.compile(r"Image_(\d\d)[LR]")
_TRAINING_CHILDREN = 10  # both eyes of each: the first 20 pictures


def open_chase(folder: Path) -> LabelledSet | None:
    """Labels are the first observer's."""
    places = [folder, *subfolders(folder, IMAGE_FOLDERS + LABEL_FOLDERS)]
    files = {path.stem: path for place in places for path in entries(place)}
    photographs = [match for stem in files if (match := _PHOTOGRAPH.fullmatch(stem))]
    if not any(f"{match[0]}_1stHO" in files for match in photographs):
        return None
    return LabelledSet(
        title="CHASE_DB1",
        cases=tuple(
            paired_case(
                [files[match[0]]],
                files.get(f"{match[0]}_1stHO"),
                _CODING,
                name=match[0],
                patient=match[1],
                held_out=int(match[1]) > _TRAINING_CHILDREN,
            )
            for match in photographs
        ),
        class_names=_CODING.class_names,
        coding=_CODING,
        licence="cc-by-4.0",
        credit="Fraz et al., IEEE Transactions on Biomedical Engineering 59(9), 2012",
        limits="Colour fundus photographs of 14 children, from one camera, labelled by the first observer.",
    )
