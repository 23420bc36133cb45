import hashlib
import warnings

import pytest

from medunet_monai.errors import OptionError
from medunet_monai.io.dicom.facts import read_tags
from medunet_monai.io.dicom.kinds import split_description
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.identity import change_stamp, content_digest
from medunet_monai.io.read import read_scan
from tests.io.files import enhanced, save, slices, write_nifti


def only(path):
    (source,) = find_sources(path).sources
    return source


def test_facts_and_keys_show_nothing_of_the_patient(tmp_path):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Léber\tT1", "SequenceName": "*fl3d2"}
    save(tmp_path, slices(**tags) + slices(series=2) + slices(series=3, PatientID="OTHER"))
    first, second, other = (source.series for source in find_sources(tmp_path).sources)
    assert (first.number, first.description, first.sequence, first.modality) == (1, "Léber T1", "*fl3d2", "MR")
    assert (first.study_key, first.frame_key) == (second.study_key, second.frame_key)
    assert first.series_key != second.series_key and first.study_key != other.study_key
    assert not any(secret in repr(find_sources(tmp_path).sources[0].series) for secret in ("SECRET", "1.2.3", "1.2.4"))


@pytest.mark.parametrize("timed", [True, False])
def test_water_pairs_with_the_fat_of_its_own_acquisition(tmp_path, timed):
    for series, (phase, kind) in enumerate([(1, "W"), (1, "F"), (2, "W"), (2, "F")]):
        tags = {
            "SeriesDescription": f"vibe_dixon{'' if timed else phase}_{kind}",
            "AcquisitionTime": f"1{phase}" * timed,
        }
        save(tmp_path / str(series), slices(series=series, **tags))
    facts = [source.series for source in find_sources(tmp_path).sources]
    assert [fact.kind for fact in facts] == ["water", "fat"] * 2
    assert facts[0].dixon_key == facts[1].dixon_key != facts[2].dixon_key == facts[3].dixon_key


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ("FAT: Ax LAVA-Flex", "fat"),
        ("OutPhase: Ax LAVA-Flex", "opposed_phase"),
        ("t1_vibe_dixon_tra_in", "in_phase"),
        ("t1_vibe_q-dixon_FF", "fat_fraction"),
        ("T2 FAT SAT", ""),
        ("Ax T1 no fat", ""),
        ("t1_vibe_fs_tra", ""),
    ],
)
def test_kinds_in_descriptions(description, kind):
    assert split_description(description)[0] == kind


def test_named_tags(tmp_path):
    source = only(save(tmp_path / "series", [enhanced(slices(EchoTime=2.5))]))
    names = {"patientid": "SECRET", "0010,0010": "Secret^Name", "EffectiveEchoTime": "2.5", "StudyDate": ""}
    assert read_tags(source, list(names)) == names
    assert read_tags(only(write_nifti(tmp_path / "a.nii")), ["PatientID"]) == {"PatientID": ""}
    for name, words in (("PatientsID", "mean PatientID"), ("PixelData", "binary")):
        with pytest.raises(OptionError, match=words):
            read_tags(source, [name])


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_odd_patient_values_are_never_quoted(tmp_path, caplog):
    save(tmp_path, slices(PatientID="SECRET" * 20, SeriesInstanceUID="SECRET", PatientBirthDate="SECRET"))
    caplog.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        read_tags(read_scan(tmp_path).source, ["PatientID", "PatientBirthDate"])
    assert not caught and not caplog.records


def test_digests_are_those_that_records_hold(tmp_path):
    path = write_nifti(tmp_path / "a.nii")
    assert content_digest(only(path)) == hashlib.sha256(path.read_bytes()).hexdigest()
    source = only(save(tmp_path / "series", slices()[1::-1]))
    content = b"((0, 0), (1, 0))" + b"".join((tmp_path / "series" / name).read_bytes() for name in ("0.dcm", "1.dcm"))
    assert content_digest(source) == hashlib.sha256(content).hexdigest()
    stamp = change_stamp(source)
    source.files[0].write_bytes(b"")
    assert change_stamp(source) != stamp
    source.files[0].unlink()
    assert content_digest(source) is change_stamp(source) is None
