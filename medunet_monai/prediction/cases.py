"""Writes one case's files, all or none, and tells whether an earlier run's still stand."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.errors import OutputError
from medunet_monai.figures.preview import write_preview
from medunet_monai.io.write import label_suffix, probability_suffix, write_labels, write_probabilities
from medunet_monai.measuring.extents import measure
from medunet_monai.measuring.findings import check_labels
from medunet_monai.measuring.sizes import class_sizes
from medunet_monai.plan import Plan
from medunet_monai.prediction.naming import Names
from medunet_monai.prediction.records import Record, Stem, content_digest
from medunet_monai.scan import Format, Scan, Source


@dataclass(frozen=True, kw_only=True)
class CaseWriter:
    plan: Plan
    provenance: dict[str, Any]
    dicom_seg: bool
    probabilities: bool

    @cached_property
    def plan_sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.plan.to_dict(), sort_keys=True).encode()).hexdigest()

    def suffixes(self, source: Source) -> dict[str, str]:
        """By kind of output."""
        suffixes = {"labels": label_suffix(source), "preview": "_preview.png"}
        if self.dicom_seg and source.format is Format.DICOM:
            suffixes["dicom_seg"] = "_seg.dcm"
        if self.probabilities:
            suffixes["probabilities"] = probability_suffix(source)
        return suffixes

    def made_alike(self, record: Record) -> bool:
        return record.plan_sha256 == self.plan_sha256 and all(
            record.provenance.get(key) == self.provenance.get(key) for key in ("weights_sha256", "settings")
        )

    def is_finished(self, source: Source, stem: Stem, record: Record) -> bool:
        return (
            self.made_alike(record)
            and self.suffixes(source).keys() <= record.outputs.keys()
            and all((stem.folder / name).is_file() for kind in self.suffixes(source) if (name := record.outputs[kind]))
            and record.input_sha256 is not None
            and record.input_sha256 == content_digest(source)
        )

    def write(
        self,
        source: Source,
        scan: Scan,
        labels: np.ndarray,
        probabilities: np.ndarray | None,
        *,
        names: Names,
        input_sha256: str | None,
    ) -> None:
        stem, plan, notes = names.stems[source], self.plan, list(scan.notes)
        frames = [measure(frame, plan.classes) for frame in labels]
        writers: dict[str, Callable[[Path], None]] = {
            "labels": lambda path: write_labels(labels, scan, path),
            "preview": lambda path: write_preview(scan, labels, plan, path, extents=frames[0]),
        }
        if probabilities is not None:
            writers["probabilities"] = lambda path: write_probabilities(probabilities, scan, path)
        elif self.probabilities:
            notes.append("No probabilities were written: there are none for this kind of input.")
        if self.dicom_seg and source.format is Format.DICOM and len(frames) == 1:
            from medunet_monai.io.dicom.seg import write_dicom_seg

            writers["dicom_seg"] = lambda path: write_dicom_seg(labels, scan, plan.class_names, path)
        elif self.dicom_seg:
            notes.append("No DICOM SEG was written: it needs a DICOM series of one volume to refer to.")
        if stem.name != source.name.name:
            notes.append(f"The outputs' names start with {stem.name}, not {source.name.name}.")
        outputs = {
            kind: stem.name + suffix if kind in writers else None for kind, suffix in self.suffixes(source).items()
        }
        unit, sizes = class_sizes(scan, frames, plan)
        record = Record(
            case=str(source.name),
            input_folder=names.root_name,
            input_folder_sha256=names.root_sha256,
            input_path=names.relative(source.path),
            input_file=names.relative(min(source.files)),
            input_sha256=input_sha256,
            outputs=outputs,
            provenance=self.provenance,
            plan_sha256=self.plan_sha256,
            written=datetime.now(UTC).isoformat(),
            unit=unit,
            sizes=sizes,
            findings=[asdict(finding) for finding in check_labels(scan, frames, plan)],
            notes=notes,
        )
        stem.begin(record)
        try:
            for kind, name in outputs.items():
                if name:
                    writers[kind](stem.folder / name)
            stem.complete(record)
        except BaseException:
            with suppress(OutputError):
                stem.discard()
            raise
