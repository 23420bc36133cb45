"""DRIVE, as published: `training/` and `test/`, each with `images/`, `1st_manual/` and `mask/`."""

from pathlib import Path

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import image_files, subfolder, subfolders
from medunet_monai.datasets.pairs import paired_case
from medunet_monai.datasets.records import LabelledSet

_CODING = Coding.binary("vessel")


def open_drive(folder: Path) -> LabelledSet | None:
    """Newer downloads have no labels under `test/`, which is then left out."""
    cases = []
    for part in subfolders(folder, ("training", "test")) or [folder]:
        images, manual, mask = (subfolder(part, name) for name in ("images", "1st_manual", "mask"))
        if not (images and manual):
            continue
        labels, fields = _by_number(manual), _by_number(mask)
        for number, image in _by_number(images).items():
            unbounded = fields and number not in fields
            cases.append(
                paired_case(
                    [image],
                    labels.get(number),
                    _CODING,
                    field_of_view=fields.get(number),
                    problem=f"{image}: has no field-of-view mask in {mask}. Restore it." if unbounded else None,
                    name=image.stem,
                    patient=image.stem,
                    test=part.name.lower() == "test",
                )
            )
    if not cases:
        return None
    return LabelledSet(
        title="DRIVE",
        cases=tuple(cases),
        class_names=_CODING.class_names,
        coding=_CODING,
        licence="other",
        credit="Staal et al., IEEE Transactions on Medical Imaging 23(4), 2004",
        limits="Colour fundus photographs from one diabetic retinopathy screening programme and one camera.",
    )


def _by_number(folder: Path | None) -> dict[str, Path]:
    return {path.stem.split("_")[0]: path for path in image_files(folder)} if folder else {}
