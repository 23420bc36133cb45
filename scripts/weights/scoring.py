"""The scans that no weights train on, and their scores as `predict` segments by default."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.read import read_scan
from medunet_monai.metrics.overlap import confusion
from medunet_monai.scan import Scan
from weights.published import FROM_TOTALSEGMENTATOR, coronal_slices, ct_slices
from weights.sets import LEFT_OUT
from weights.volumes import IGNORE, KIDNEYS, LIVER, ORGANS, SPLEEN, Volume

Tests = dict[tuple[str, str], list[LabelledScan]]  # by title and size


def _pair(folder: Path, name: str, modality: str) -> LabelledScan:
    scan, labels = (read_scan(folder / kind / name) for kind in ("images", "labels"))
    return LabelledScan(scan=replace(scan, modality=modality), labels=labels.voxels[0].astype(np.uint8))


def _left_out_slices(slices: Iterable[tuple[str, Volume]], modality: str, unknown: set[int]) -> list[LabelledScan]:
    return [
        LabelledScan(
            scan=Scan(voxels=volume.image[None], affine=np.diag([*volume.spacing, 1.0]), modality=modality),
            labels=volume.labels * (volume.labels != IGNORE),
            known=volume.labels != IGNORE,
            unknown_classes=frozenset(unknown),
        )
        for name, volume in slices
        if name.startswith(LEFT_OUT)
    ]


def recipe_tests(abdomen: Path) -> Tests:
    """Left out of training, but consulted while the recipe was chosen."""
    ct = _pair(abdomen / "chaos_ct", "chaos_ct.nii", "CT")
    ct = replace(ct, labels=LIVER * (ct.labels > 0).astype(np.uint8), unknown_classes=frozenset({*KIDNEYS, SPLEEN}))
    axial = _left_out_slices(ct_slices(abdomen / "ct_slices"), "CT", {SPLEEN})
    coronal = _left_out_slices(coronal_slices(abdomen / "coronal_t2_slices"), "MR", {LIVER, SPLEEN})
    return {
        ("Contrast CT (CHAOS)", "1 scan"): [ct],
        ("Single CT slices (CURVAS)", f"{len(axial)} slices of 2 patients"): axial,
        ("Single coronal T2 slices", f"{len(coronal)} slices of 5 patients"): coronal,
    }


def unseen_chaos(data: Path) -> list[LabelledScan]:
    return [case.read() for case in open_dataset(data / "chaos_unseen").cases]


def final_tests(data: Path) -> Tests:
    """For finished weights only."""
    folder, chaos, slabs = data / "abdomen/test_only", unseen_chaos(data), []
    outside = _pair(folder, "totalseg_mr.nii.gz", "MR")
    for path in sorted(folder.glob("labels/ukrin_*")):
        slab = _pair(folder, path.name, "MR")
        labelled_slice = np.broadcast_to(slab.labels.any((0, 1)), slab.labels.shape)
        slabs.append(replace(slab, known=labelled_slice, unknown_classes=frozenset({LIVER, SPLEEN})))
    return {
        ("Axial MR (CHAOS)", f"{len(chaos)} scans of 2 patients"): chaos,
        ("Axial MR from another hospital", "1 scan"): [replace(outside, labels=FROM_TOTALSEGMENTATOR[outside.labels])],
        ("Coronal kidney MR (UKRIN)", f"1 slice in each of {len(slabs)} scans"): slabs,
    }


def _counts(segmenter: Segmenter, case: LabelledScan) -> np.ndarray:
    """For each organ: shared, found and true voxels. NaN where the case does not label it."""
    table = confusion(segmenter.label_scan(case.scan), case.labels, 1 + len(ORGANS), case.known)
    counts = np.stack([table.diagonal(), table.sum(0), table.sum(1)]).astype(float)
    counts[:, list(case.unknown_classes)] = np.nan
    return counts[:, 1:]


def scores(segmenter: Segmenter, cases: Sequence[LabelledScan]) -> dict[str, list[float | None]]:
    """Each organ's Dice and signed volume error, as means over the scans that show it. Single slices are pooled."""
    counts = np.array([_counts(segmenter, case) for case in cases])
    shared, found, true = np.moveaxis(counts.sum(0, keepdims=True) if 1 in cases[0].labels.shape else counts, 1, 0)
    true = np.ma.masked_where(~(true > 0), true)
    means = {"dice": (2 * shared / (found + true)).mean(0), "volume_error": (found / true - 1).mean(0)}
    return {name: values.round(4).tolist() for name, values in means.items()}


def benchmark_rows(segmenter: Segmenter, tests: Tests) -> list[dict[str, Any]]:
    return [{"title": title, "size": size, **scores(segmenter, cases)} for (title, size), cases in tests.items()]
