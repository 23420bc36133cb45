"""Copies from an image what files a new object under the same patient and study."""

from pydicom import config
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.valuerep import validate_value

from medunet_monai.io.dicom.tags import Tags

# These must be present, if only empty.
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_OPTIONAL = (
    *("IssuerOfPatientID", "TypeOfPatientID", "OtherPatientNames", "PatientBirthTime", "PatientAge", "PatientSize"),
    *("PatientWeight", "StudyDescription", "AdmissionID", "DeidentificationMethod"),
)
_ISSUER = ("LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType")
_CODE = ("CodeValue", "CodingSchemeDesignator", "CodingSchemeVersion", "CodeMeaning")
_SEQUENCES = {
    "IssuerOfPatientIDQualifiersSequence": ("UniversalEntityID", "UniversalEntityIDType", "IdentifierTypeCode"),
    "OtherPatientIDsSequence": ("PatientID", "IssuerOfPatientID", "TypeOfPatientID"),
    "IssuerOfAccessionNumberSequence": _ISSUER,
    "IssuerOfAdmissionIDSequence": _ISSUER,
    "ProcedureCodeSequence": _CODE,
    "DeidentificationMethodCodeSequence": _CODE,
}
_CHECKED = ("DA", "TM", "AS", "DS", "CS")  # anonymisers fill these with nonsense; names and IDs must match as they are


def item(**values: object) -> Dataset:
    """A data set of these values, unchecked: pydicom's warnings about a copied value would quote it."""
    dataset = Dataset()
    for keyword, value in values.items():
        tag = keyword_dict[keyword]
        dataset.add(DataElement(tag, dictionary_VR(tag), value, validation_mode=config.IGNORE))
    return dataset


def patient_and_study(original: Tags) -> Dataset:
    values: dict[str, object] = {**dict.fromkeys(_REQUIRED, ""), **_copied(original, (*_REQUIRED, *_OPTIONAL))}
    if values["PatientSex"] not in ("M", "F", "O"):
        values["PatientSex"] = ""
    for keyword, inner in _SEQUENCES.items():
        if items := [item(**copied) for entry in original.items(keyword) if (copied := _copied(entry, inner))]:
            values[keyword] = items
    has_method = values.keys() & {"DeidentificationMethod", "DeidentificationMethodCodeSequence"}
    if has_method and original.text("PatientIdentityRemoved") == "YES":
        values["PatientIdentityRemoved"] = "YES"
    return item(**values)


def _copied(tags: Tags, keywords: tuple[str, ...]) -> dict[str, str]:
    return {keyword: text for keyword in keywords if (text := tags.text(keyword)) and _is_valid(keyword, text)}


def _is_valid(keyword: str, text: str) -> bool:
    if (vr := dictionary_VR(keyword)) in _CHECKED:
        try:
            validate_value(vr, text, config.RAISE)
        except ValueError:
            return False
    return True
