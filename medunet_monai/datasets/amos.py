"""AMOS 2022, as published: the Decathlon's layout, with MR among what its dataset.json calls CT."""

import re
from dataclasses import replace

from medunet_monai.datasets.manifest import CaseFacts, Manifest
from medunet_monai.datasets.records import LabelledSet
from medunet_monai.errors import DatasetError

_CASE = re.compile(r"amos_(\d{4})")
_LAST_CT = 500
_NAMES = {"arota": "aorta", "postcava": "inferior vena cava"}


def as_amos(dataset: LabelledSet, manifest: Manifest, modality: str | None) -> LabelledSet:
    """The set with AMOS's facts, if it is AMOS. `modality` picks its CT or its MR.

    Each case's modality is added to the manifest's `cases`.
    """
    numbers = {case.name: match[1] for case in dataset.cases if (match := _CASE.fullmatch(case.name))}
    if len(numbers) < len(dataset.cases):
        return dataset
    kinds = {name: "CT" if int(number) <= _LAST_CT else "MR" for name, number in numbers.items()}
    if not (cases := tuple(case for case in dataset.cases if modality in (None, kinds[case.name]))):
        raise DatasetError(f"{manifest.folder}: holds no AMOS {modality}. Leave out the modality.")
    for name in kinds.keys() - {case.name for case in cases}:
        manifest.cases.pop(name, None)
    for case in cases:
        manifest.declare(case.name, CaseFacts(modality=kinds[case.name]))
    return replace(
        dataset,
        title=f"AMOS {modality or 2022}",
        cases=cases,
        class_names=tuple(_NAMES.get(name, name) for name in dataset.class_names),
        licence="cc-by-sa-4.0",  # as its dataset.json states; its download page gives the milder CC BY 4.0
        credit="Ji et al., AMOS, NeurIPS Datasets and Benchmarks, 2022",
        limits="Abdominal CT and MRI of patients, with five CT scans for each MRI.",
    )
