"""What the record beside a label map from `medunet predict` says about its classes."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from medunet_monai.io.names import image_stem
from medunet_monai.io.refusals import refusing

RECORD_SUFFIX = "_record.json"
_MAX_RECORD_BYTES = 2**26


class _Seal(BaseModel):
    sha256: str


class Result(BaseModel):
    """The few fields of a record that matter to a label map's readers. Older records lack those with defaults."""

    generator: Literal["medunet_monai"]
    case: str
    input_folder: str
    input_path: str
    outputs: dict[str, str | None]
    sizes: list[dict[str, float]] = []
    labels_sha256: str | None = None
    class_names: list[str] = []
    label_values: list[int] = []
    origin: str = "predicted"
    licence: str | None = None
    seals: dict[str, _Seal] = {}

    @property
    def names(self) -> dict[int, str]:
        """The foreground classes, by the values that the label map stores."""
        class_names = self.class_names or ["background", *next(iter(self.sizes), ())]
        return dict(list(zip(self.label_values or range(len(class_names)), class_names, strict=False))[1:])

    def is_changed(self, file: Path) -> bool:
        """Whether someone has edited or added this label file since the record was written."""
        sealed = {self.outputs.get("labels"): self.labels_sha256} | {name: s.sha256 for name, s in self.seals.items()}
        if not sealed.get(file.name):
            return file.name not in self.outputs.values()
        with refusing(file, "a label file"), file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest() != sealed[file.name]


def read_result(record: Path) -> Result | None:
    """None for a file that is no record of ours."""
    try:
        return Result.model_validate_json(record.read_bytes()) if record.stat().st_size <= _MAX_RECORD_BYTES else None
    except (OSError, ValidationError):
        return None


def result_of(labels: Path) -> Result | None:
    """The record of `a_seg.nii.gz`, and of its copies such as `a_seg.seg.nrrd`, is `a_record.json`."""
    case, mark, _ = (image_stem(labels) or "").rpartition("_seg")
    return read_result(labels.with_name(case + RECORD_SUFFIX)) if mark else None
