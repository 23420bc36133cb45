"""SNOMED CT codes for class names, by which viewers know an organ in any language."""

from typing import NamedTuple

from medunet_monai.class_names import organ_of, side_of


class Code(NamedTuple):
    value: str
    meaning: str
    scheme: str = "SCT"


TISSUE = Code("85756007", "Tissue")
_SIDES = {"left": Code("7771000", "Left"), "right": Code("24028007", "Right")}
# Listed here because pydicom's dictionary of codes is slow to import.
ORGANS = {
    organ_of(code.meaning): code
    for code in (
        Code("10200004", "Liver"),
        Code("64033007", "Kidney"),
        Code("78961009", "Spleen"),
        Code("15776009", "Pancreas"),
        Code("28231008", "Gallbladder"),
        Code("69695003", "Stomach"),
        Code("32849002", "Esophagus"),
        Code("38848004", "Duodenum"),
        Code("71854001", "Colon"),
        Code("34402009", "Rectum"),
        Code("30315005", "Small intestine"),
        Code("15825003", "Aorta"),
        Code("64131007", "Inferior vena cava"),
        Code("32764006", "Portal vein"),
        Code("23451007", "Adrenal gland"),
        Code("89837001", "Bladder"),
        Code("41216001", "Prostate"),
        Code("35039007", "Uterus"),
        Code("80891009", "Heart"),
        Code("39607008", "Lung"),
        Code("44567001", "Trachea"),
        Code("69748006", "Thyroid"),
        Code("12738006", "Brain"),
        Code("5366008", "Hippocampus"),
        Code("2748008", "Spinal cord"),
        Code("71341001", "Femur"),
    )
}


def anatomy_of(class_name: str) -> tuple[Code, Code | None]:
    """The organ and its side, if it has one. A class that is no known organ is tissue."""
    if (organ := ORGANS.get(organ_of(class_name))) is None:
        return TISSUE, None
    return organ, _SIDES.get(side_of(class_name) or "")
