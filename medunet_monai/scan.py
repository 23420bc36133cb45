"""An array and its geometry, as one object."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np


class Format(StrEnum):
    NIFTI = "nifti"
    ITK = "itk"  # NRRD and MetaImage
    DICOM = "dicom"
    PICTURE = "picture"


@dataclass(frozen=True, kw_only=True)
class SeriesFacts:
    """What the headers of a DICOM case say about it. The keys are digests, which show nothing of the patient."""

    number: int | None = None
    part: int = 0  # counts from 1 where the series gives several cases
    description: str = ""  # free text from the scanner, on one line
    sequence: str = ""
    modality: str | None = None
    kind: str = ""  # water, fat, in_phase, opposed_phase, fat_fraction, adc, b800 and the like; empty if not stated
    series_key: str = ""  # shared by the echoes and phases of a series; each key is empty where its UID is missing
    study_key: str = ""
    frame_key: str = ""  # equal where positions in the patient can be compared
    dixon_key: str = ""  # equal for the water and fat images of one acquisition, which share a grid


@dataclass(frozen=True, kw_only=True)
class Source:
    """One case's input: found, but not yet decoded.

    Inside a zip file, paths go on past the archive's name, as in export.zip/DICOM/IM1. io/archives.py opens them.
    """

    path: Path  # what messages name: the file, or a series' folder
    files: tuple[Path, ...]  # every file that decoding reads
    format: Format
    name: PurePosixPath  # place under the searched folder, without an extension
    # DICOM only: each slice as (index into `files`, frame in that file). Empty means every frame of every file.
    slices: tuple[tuple[int, int], ...] = ()
    archive: Path | None = None  # the zip file that holds `files`
    series: SeriesFacts | None = field(default=None, compare=False)  # DICOM only
    headers: tuple[Any, ...] = field(default=(), compare=False, repr=False)  # of `slices`, as the search parsed them


@dataclass
class Discovery:
    """What a search found."""

    sources: list[Source] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)  # not scans, each with what it is
    refused: list[tuple[Path, str]] = field(default_factory=list)  # scans that form no case, each with a full message


@dataclass(kw_only=True, eq=False)
class Scan:
    """A decoded input. `voxels` is always (channels or frames, I, J, K) in the file's own order and number type.

    Pictures are (channels, rows, columns, pages) as displayed. All voxels are finite.
    """

    voxels: np.ndarray
    affine: np.ndarray  # voxel indices to RAS, in mm; the identity for pictures
    spatial_dims: int = 3  # 2 when K is only a placeholder
    calibrated: bool = True  # whether the affine gives real distances
    oriented: bool = True  # whether it can be trusted for left and right
    modality: str | None = None  # as DICOM spells it, where a header states one
    notes: list[str] = field(default_factory=list)  # anything unusual, free of patient details
    source: Source | None = None
    header: Any = None  # what the format's writer needs to put a result on this grid
    palette_indices: np.ndarray | None = None  # (1, I, J, K), for a mask stored with a palette

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000
