"""The folders that the rounds train on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from torch import nn

from weights.bodies import drawn_head, drawn_legs, drawn_trunks, real_body
from weights.contrasts import as_ct, as_mr
from weights.dixon import dixon_volumes
from weights.labelling import labelled, probabilities
from weights.published import coronal_slices, ct_slices, read_volume
from weights.sheets import write_sheet
from weights.synthesis import featureless_slices, synthetic_slices
from weights.volumes import IGNORE, KIDNEYS, LIVER, ORGANS, SPLEEN, Terms, Volume, write_set

Named = tuple[str, Volume]

CHAOS = Terms("CC BY-NC-SA 4.0", "Kavur et al., CHAOS Challenge, Medical Image Analysis 69, 2021")
TOTALSEGMENTATOR = Terms("CC BY 4.0", "Wasserthal et al., TotalSegmentator, Radiology: Artificial Intelligence, 2023")
TCIA_CT = Terms(
    "CC BY 4.0",
    "The Cancer Imaging Archive's Pancreatic-CT-CBCT-SEG, HCC-TACE-Seg and LIDC-IDRI, and a TotalSegmentator test CT",
)
TCIA_MR = Terms("CC BY 3.0", "The Cancer Imaging Archive's TCGA-LIHC")
CURVAS = Terms("CC BY-NC 4.0", "The CURVAS challenge")
KIDNEY_T2 = Terms("CC BY 4.0", "Daniel et al., T2-weighted kidney MRI, Zenodo 5153568")
NO_ABDOMEN = Terms("CC BY-NC 4.0", "niivue's demo images, and The Cancer Imaging Archive's PROSTATEx")

# Patients whose slices never train, so that a recipe can be judged on them.
LEFT_OUT = ("10005", "10011", "103000", "117000", "206000", "219000", "122000")
_NO_ABDOMEN = ("brain_t1", "prostate_t2_tra", "prostate_t2_cor", "prostate_t2_sag")
_PLANE_VOTES = {2: 0.55, 1: 0.3, 0: 0.15}  # by the axis that crosses each
# What the contact sheets showed of the model-made labels.
_RIGHT_CORONAL_SPLEENS = (
    *("106000/0", "108000/5", "108000/8", "121000/7", "202000/9"),
    *("204000/2", "208000/6", "211000/9", "221000/9", "224000/6"),
)
_WRONG_CT_SPLEENS = ("10007/567", "10007/575", "10008/675", "10008/684", "10010/587")
_LEFT_DOME = np.s_[38:100, 45:108, 8:30]
_CHEST, _CHEST_ABOVE_ORGANS, _EFFUSION_HU = "lidc_0314", 46, 30


def _for_training(slices: Iterable[Named]) -> Iterator[Named]:
    return ((name, volume) for name, volume in slices if not name.startswith(LEFT_OUT))


def write_fixed_sets(chaos: Path, abdomen: Path, folder: Path) -> None:
    """Those that need no weights."""
    rng = np.random.default_rng(0)
    write_set(folder / "dixon", dixon_volumes(chaos, rng), modality="MR", terms=CHAOS)
    others = ((f"{name.split('_')[0]}/{name}", read_volume(abdomen / f"no_abdomen/{name}.nii")) for name in _NO_ABDOMEN)
    write_set(folder / "no_abdomen", others, modality="MR", terms=NO_ABDOMEN, classes=())
    bodies = {path.stem: drawn_trunks(path, 3, rng) for path in sorted(abdomen.glob("label_maps/*.nii"))}
    bodies |= {"legs": [drawn_legs(rng) for _ in range(6)], "heads": [drawn_head(rng) for _ in range(4)]}
    for modality, contrast, counts in (("MR", as_mr, (300, 300, 90, 60)), ("CT", as_ct, (130, 130, 35, 35))):
        parts = zip(bodies.items(), counts, strict=True)
        slices = list(chain(*(synthetic_slices(*named, count, contrast, rng) for named, count in parts)))
        slices += featureless_slices(50 * (modality == "MR"), np.random.default_rng(0))
        write_set(folder / f"drawn_{modality.lower()}", slices, modality=modality, terms=TOTALSEGMENTATOR)
        write_sheet(folder / f"sheets/drawn_{modality.lower()}.png", slices[:: len(slices) // 36])


def chest_above_organs(abdomen: Path) -> Volume:
    volume = read_volume(abdomen / f"unlabelled/{_CHEST}.nii")
    return Volume(volume.image[..., _CHEST_ABOVE_ORGANS:], volume.labels[..., _CHEST_ABOVE_ORGANS:])


def _ignore_where_liver_meets_spleen(chest: Volume) -> None:
    """In this CT they touch and have one grey, and weights take the spleen's dome for liver."""
    chest.labels[_LEFT_DOME][chest.image[_LEFT_DOME] > 0] = IGNORE


def _labelled_volumes(abdomen: Path, networks: Sequence[nn.Module], first_round: bool) -> dict[str, Volume]:
    volumes = {}
    for path in sorted(abdomen.glob("unlabelled/*.nii")):
        volume = read_volume(path)
        scores = probabilities(volume.image, networks, {2: 1} if first_round else _PLANE_VOTES)
        if path.stem != _CHEST:
            volumes[path.stem] = labelled(volume, scores)
        elif first_round:  # the first weights take its effusion for liver
            volumes[path.stem] = chest_above_organs(abdomen)
        else:
            scores[..., _CHEST_ABOVE_ORGANS:] = scores[KIDNEYS[0]] = 0
            volumes[path.stem] = labelled(volume, scores, surely_outside_hu=_EFFUSION_HU)
            _ignore_where_liver_meets_spleen(volumes[path.stem])
    return volumes


def _ignore_doubtful_spleen(name: str, volume: Volume) -> None:
    """Leaves open the whole quarter of the slice in which a spleen would lie."""
    labels, is_coronal = volume.labels.squeeze(), volume.labels.shape[1] == 1
    if name not in _RIGHT_CORONAL_SPLEENS if is_coronal else name in _WRONG_CT_SPLEENS:
        labels[labels == SPLEEN] = 0
        side = len(labels)
        quarter = labels[: side * 45 // 100, slice(side * 42 // 100, None) if is_coronal else slice(side * 55 // 100)]
        quarter[quarter == 0] = IGNORE


def _completed(slices: Iterable[Named], network: nn.Module, organs: Sequence[int]) -> Iterator[Named]:
    for name, volume in slices:
        complete = labelled(volume, probabilities(volume.image, [network], {volume.image.shape.index(1): 1}), organs)
        _ignore_doubtful_spleen(name, complete)
        yield name, complete


def write_labelled_sets(abdomen: Path, folder: Path, networks: Sequence[nn.Module], *, round_number: int) -> None:
    """Those whose labels come from `networks`. In the first round these know only axial MR."""
    rng, first_round = np.random.default_rng(round_number), round_number == 1
    volumes = _labelled_volumes(abdomen, networks, first_round)
    for name, volume in volumes.items():
        if volume.labels.any():
            write_sheet(folder / f"sheets/{name}.png", [(name, volume)])
    mr = {name: volumes.pop(name) for name in list(volumes) if name.endswith("_mr")}
    volumes["example_ct"] = read_volume(
        *(abdomen / f"totalseg_ct/{kind}/example_ct.nii" for kind in ("images", "labels"))
    )
    write_set(folder / "mr", mr.items(), modality="MR", terms=TCIA_MR, model_labelled=True)
    write_set(folder / "ct", volumes.items(), modality="CT", terms=TCIA_CT, model_labelled=True)

    for modality, contrast, count in (("MR", as_mr, 280), ("CT", as_ct, 110)):
        slices = [
            named
            for name, volume in volumes.items()
            for named in synthetic_slices(name, [real_body(volume)], count // (1 + (name == _CHEST)), contrast, rng)
        ]
        name = f"restyled_{modality.lower()}"
        write_set(folder / name, slices, modality=modality, terms=TCIA_CT, model_labelled=True)
        write_sheet(folder / f"sheets/{name}.png", slices[:: len(slices) // 36])

    for name, read, modality, terms, missing in (
        ("ct_slices", ct_slices, "CT", CURVAS, [SPLEEN]),
        ("coronal_t2_slices", coronal_slices, "MR", KIDNEY_T2, [LIVER, SPLEEN]),
    ):
        slices = list(_for_training(read(abdomen / name)))
        classes = [organ for organ in ORGANS if not (first_round and organ in missing)]
        slices = slices if first_round else list(_completed(slices, networks[0], missing))
        write_set(
            folder / name, slices, modality=modality, terms=terms, classes=classes, model_labelled=not first_round
        )
        write_sheet(folder / f"sheets/{name}.png", slices)
