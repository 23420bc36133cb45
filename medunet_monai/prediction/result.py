"""One result on disk: a stem, and the files whose names start with it."""

import hashlib
import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from medunet_monai.prediction.records import Record, Seal, Status

RECORD = "_record.json"
PREVIEW = "_preview.png"
SEGMENTS = "_seg.seg.nrrd"
DICOM_SEG = "_seg.dcm"
RTSTRUCT = "_rtstruct.dcm"

# Anything after _seg counts, since viewers and people save copies as scan_seg.nii.seg.nrrd or scan_seg_final.nii.
_RESULT_FILE = re.compile(
    r"(.+)_(record\.json|preview\.png|prob\.nii\.gz|prob\.tif|rtstruct\.dcm|seg[ ._(-].*)", re.DOTALL
)
_SET_ASIDE = re.compile(r".+_(seg|prob|rtstruct)_(edited|earlier)\d+\..+", re.DOTALL)
# Where a viewer puts a correction by default, beside the files that we write.
_CORRECTIONS = (
    *("_seg.nii.gz", "_seg.nii", "_seg.nrrd", "_seg.mha", "_seg.png", "_seg.tif", DICOM_SEG, RTSTRUCT, SEGMENTS),
    *("_seg.nii.seg.nrrd", "_seg.nii.gz.seg.nrrd"),
)


def folded(name: object) -> str:
    """Equal for names that some file system treats as one."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def stem_of(file_name: str) -> str | None:
    """The stem of the result that a file of this name would belong to."""
    return found[1] if (found := _RESULT_FILE.fullmatch(file_name)) else None


def is_set_aside(file_name: str) -> bool:
    return bool(_SET_ASIDE.fullmatch(file_name))


def stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def seal_of(path: Path) -> Seal:
    stamp = stamp_of(path)  # first, so that an edit during the reading is noticed later
    with path.open("rb") as file:
        return Seal(sha256=hashlib.file_digest(file, "sha256").hexdigest(), stamp=stamp)


@dataclass(frozen=True)
class Stem:
    """A place for one result: its files are this path plus a suffix."""

    folder: Path
    name: str

    def path(self, suffix: str = "") -> Path:
        return self.folder / (self.name + suffix)

    def label_files(self, among: Container[str] | None = None) -> list[Path]:
        """The files that hold this result's labels: ours, and corrections beside them.

        `among`, the folder's names, spares asking the disk about each.
        """
        suffixes = (suffix for suffix in _CORRECTIONS if among is None or self.name + suffix in among)
        return list(filter(Path.is_file, map(self.path, suffixes)))


@dataclass(frozen=True)
class Result:
    stem: Stem
    record: Record

    @classmethod
    def read(cls, stem: Stem) -> Self | None:
        """None unless the record is sound, and lists only files of this stem."""
        record = Record.read(stem.path(RECORD))
        return (
            cls(stem, record)
            if record and all(stem_of(name) == stem.name and Path(name).name == name for name in record.files)
            else None
        )

    @property
    def files(self) -> dict[str, Path]:
        """By kind: labels, preview, segments, dicom_seg, rtstruct, probabilities."""
        return {kind: self.stem.folder / name for kind, name in self.record.outputs.items() if name}

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def doubts(self) -> list[str]:
        return [finding.message for finding in self.record.doubts]
