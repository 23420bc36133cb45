"""ISBI 2012: the two published multi-page files, or their 30 slices as `image/0.png` and `label/0.png` onward."""

from pathlib import Path

from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.files import image_files, subfolder
from medunet_monai.datasets.licences import NON_COMMERCIAL
from medunet_monai.datasets.pairs import page_cases, paired_case
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.io.read import read_scan

_CODING = Coding.binary("cell interior", background="membrane")
_SLICES = [f"{number}.png" for number in range(30)]
_SHAPE = (1, 512, 512, 1)


def open_isbi(folder: Path) -> LabelledSet | None:
    cases = _from_stacks(folder) or _from_slices(subfolder(folder, "train") or folder)
    if not cases:
        return None
    return LabelledSet(
        title="ISBI 2012",
        cases=cases,
        class_names=_CODING.class_names,
        coding=_CODING,
        licence=NON_COMMERCIAL,
        credit="Cardona et al., PLoS Biology, 2010; Arganda-Carreras et al., Frontiers in Neuroanatomy, 2015",
        limits="One electron-microscopy stack of a fruit fly larva's nerve cord. For non-commercial use only.",
        contiguous=True,
    )


def _from_stacks(folder: Path) -> tuple[Case, ...]:
    volume, labels = folder / "train-volume.tif", folder / "train-labels.tif"
    if not (volume.is_file() and labels.is_file()):
        return ()
    return page_cases(paired_case([volume], labels, _CODING, name="stack", patient="stack"))


def _from_slices(folder: Path) -> tuple[Case, ...]:
    """The names alone are anyone's, so the count and size must fit too before a model card credits ISBI."""
    images, labels = folder / "image", folder / "label"
    if not (images.is_dir() and labels.is_dir()) or [path.name for path in image_files(images)] != _SLICES:
        return ()
    if read_scan(images / _SLICES[0]).voxels.shape != _SHAPE:
        return ()
    return tuple(
        paired_case([images / name], labels / name, _CODING, name=f"slice {number}", patient=f"slice {number}")
        for number, name in enumerate(_SLICES)
    )
