"""ISIC 2017, as published: `ISIC-2017_<part>_Data/` beside `ISIC-2017_<part>_Part1_GroundTruth/`."""

import re
from pathlib import Path

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import image_files, subfolders
from medunet_monai.datasets.pairs import paired_case
from medunet_monai.datasets.records import LabelledSet

_CODING = Coding.binary("lesion")


def open_isic(folder: Path) -> LabelledSet | None:
    """Every part that has its masks. Training, Validation and Test_v2 are the published split."""
    folders = {path.name: path for path in subfolders(folder)}
    cases = []
    for name, images in folders.items():
        part = re.fullmatch(r"(ISIC-2017_(\w+))_Data", name)
        if part and (truth := folders.get(f"{part[1]}_Part1_GroundTruth")):
            labels = {path.stem.removesuffix("_segmentation"): path for path in image_files(truth)}
            cases += [
                paired_case(
                    [image],
                    labels.get(image.stem),
                    _CODING,
                    name=image.stem,
                    patient=image.stem,
                    held_out=part[2] == "Validation",
                    test=part[2].startswith("Test"),
                )
                for image in image_files(images)
                if not image.stem.endswith("_superpixels")
            ]
    if not cases:
        return None
    return LabelledSet(
        title="ISIC 2017",
        cases=tuple(cases),
        class_names=_CODING.class_names,
        coding=_CODING,
        licence="cc0-1.0",
        credit="Codella et al., arXiv:1710.05006",
        limits="Dermoscopy pictures with one lesion each. The set does not say which pictures share a patient.",
    )
