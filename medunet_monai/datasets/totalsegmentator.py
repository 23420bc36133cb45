"""TotalSegmentator's CT and MRI sets, which have a folder for each case."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from medunet_monai.datasets.entries import Entry


class Release(NamedTuple):
    title: str
    class_names: tuple[str, ...]  # in the order of TotalSegmentator's own label maps
    licence: str
    credit: str
    limits: str


def _sides(*organs: str, sides: tuple[str, str] = ("left", "right")) -> list[str]:
    return [f"{organ}_{side}" for organ in organs for side in sides]


_RIGHT_FIRST = ("right", "left")
_UPPER_ABDOMEN = (
    *("spleen", *_sides("kidney", sides=_RIGHT_FIRST), "gallbladder", "liver", "stomach", "pancreas"),
    *_sides("adrenal_gland", sides=_RIGHT_FIRST),
)
_LOWER_ABDOMEN = ("small_bowel", "duodenum", "colon", "urinary_bladder", "prostate")
_VEINS_AND_BONES = (
    *("inferior_vena_cava", "portal_vein_and_splenic_vein"),
    *_sides("iliac_artery", "iliac_vena", "humerus", "scapula", "clavicula", "femur", "hip"),
)
_MUSCLES = _sides("gluteus_maximus", "gluteus_medius", "gluteus_minimus", "autochthon", "iliopsoas")
_SPINE = (("S", 1), ("L", 5), ("T", 12), ("C", 7))

RELEASES = {
    "CT": Release(
        "TotalSegmentator CT",
        (
            *_UPPER_ABDOMEN,
            *("lung_upper_lobe_left", "lung_lower_lobe_left"),
            *("lung_upper_lobe_right", "lung_middle_lobe_right", "lung_lower_lobe_right"),
            *("esophagus", "trachea", "thyroid_gland", *_LOWER_ABDOMEN, *_sides("kidney_cyst"), "sacrum"),
            *(f"vertebrae_{region}{level}" for region, count in _SPINE for level in range(count, 0, -1)),
            *("heart", "aorta", "pulmonary_vein", "brachiocephalic_trunk"),
            *_sides("subclavian_artery", "common_carotid_artery", sides=_RIGHT_FIRST),
            *(*_sides("brachiocephalic_vein"), "atrial_appendage_left", "superior_vena_cava"),
            *(*_VEINS_AND_BONES, "spinal_cord", *_MUSCLES, "brain", "skull"),
            *(f"{ribs}_{number}" for ribs in _sides("rib") for number in range(1, 13)),
            *("sternum", "costal_cartilages"),
        ),
        "cc-by-4.0",
        "Wasserthal et al., TotalSegmentator, Radiology: Artificial Intelligence, 2023",
        "Routine clinical CT of any part of the body. The labels were drawn by models and refined by people.",
    ),
    "MR": Release(
        "TotalSegmentator MRI",
        (
            *(*_UPPER_ABDOMEN, *_sides("lung"), "esophagus", *_LOWER_ABDOMEN),
            *("sacrum", "vertebrae", "intervertebral_discs", "spinal_cord", "heart", "aorta"),
            *(*_VEINS_AND_BONES, *_MUSCLES, "brain"),
        ),
        "cc-by-nc-sa-2.0",
        "Akinci D'Antonoli et al., TotalSegmentator MRI, Radiology, 2025",
        "Routine clinical MRI of any part of the body. The labels were drawn by models and refined by people.",
    ),
}


def release_of(entries: Sequence[Entry], modalities: Collection[str | None], *, has_table: bool) -> Release | None:
    """Anyone may use the layout, so the cases must be named as published too, and have the table or most classes."""
    release = RELEASES.get(next(iter(modalities)) or "") if len(modalities) == 1 else None
    if release is None or not all(re.fullmatch(r"s\d{4}", entry.name) for entry in entries):
        return None
    organs = {file.organ for entry in entries for file in entry.labels}.intersection(release.class_names)
    return release if (has_table and organs) or 2 * len(organs) > len(release.class_names) else None
