"""Scanner files, against conversions by dcm2niix and dicom2nifti."""

import nibabel as nib
import numpy as np
import pytest

from medunet_monai.io.dicom.headers import read_dataset, read_slices
from medunet_monai.io.dicom.pixels import decode_frames
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.read import read_scan
from medunet_monai.scan import Format

REFERENCES = {
    "dcm_qa_me/In/2_me_FieldMap_GRE_echo1": "dcm_qa_me/Ref/me_FieldMap_GRE_2_e1.nii",
    "dcm_qa_me/In/2_me_FieldMap_GRE_echo2": "dcm_qa_me/Ref/me_FieldMap_GRE_2_e2.nii",
    "dcm_qa_sag/In/2_gre_field_mapping": "dcm_qa_sag/Ref/2_gre_field_mapping_PMUlog.nii",
    "dcm_qa_fmap/In/Philips/fmap_echo1": "dcm_qa_fmap/Ref/Ph_801_WIP_B0_NS_e2_fieldmaphz.nii",
    "dcm_qa_fmap/In/Philips/fmap_echo2": "dcm_qa_fmap/Ref/Ph_801_WIP_B0_NS_e1.nii",
    **{
        f"dicom2nifti/{name}": f"dicom2nifti/{name}_ground_truth.nii.gz"
        for name in (
            "generic/anatomical/001",
            "generic/anatomical/002_non_isotropic",
            "generic/compressed_j2k/001",
            "philips_enhanced/anatomical/001",
        )
    },
}


@pytest.fixture(scope="module")
def vendors(real_data):
    found = find_sources(real_data("dicom_vendors"))
    return {str(source.name): source for source in found.sources if source.format is Format.DICOM}, found.refused


@pytest.mark.parametrize("name", REFERENCES)
def test_series_match_their_reference(real_data, vendors, name):
    scan = read_scan(vendors[0][name])
    ours = nib.as_closest_canonical(nib.Nifti1Image(scan.voxels[0], scan.affine))
    reference = nib.as_closest_canonical(nib.load(real_data("dicom_vendors") / REFERENCES[name]))
    assert np.allclose(ours.affine, reference.affine, atol=1e-3)
    expected = reference.get_fdata().squeeze()
    if name.endswith("fmap_echo2"):  # dcm2niix applies Philips' private scale here, and we the standard rescale
        expected *= scan.voxels.max() / expected.max()
    assert np.allclose(ours.get_fdata(), expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


def test_the_rest_lie_at_their_positions_or_are_refused(vendors):
    sources, refusals = vendors
    rest = [read_scan(source) for name, source in sources.items() if name not in REFERENCES]
    assert [scan.modality for scan in rest] == ["CT", "CT", "CT", "MR", "MR", "CT"]
    for scan in rest:
        for index, file in enumerate(scan.source.files):
            position = np.multiply(read_dataset(file).ImagePositionPatient, [-1, -1, 1])
            assert np.allclose((scan.affine @ [0, 0, index, 1])[:3], position, atol=0.01)
    assert ["mosaic" in message for _, message in refusals] == [True] * 10


def test_every_transfer_syntax_gives_the_same_pixels(real_data):
    paths = sorted((real_data("dicom_vendors") / "dcm_qa_ts" / "In").iterdir())
    frames = [next(decode_frames(read_slices(path)[0], {0}))[1] for path in paths]
    assert len(frames) == 9 and frames[0].max() == 2362
    assert all(np.array_equal(frame, frames[0]) for frame in frames)


def test_chaos_t1_dual_is_two_cases(real_data, tmp_path):
    folder = next(real_data("chaos").rglob("T1DUAL")) / "DICOM_anon"
    assert [str(source.name) for source in find_sources(folder).sources] == ["InPhase", "OutPhase"]
    assert [source.series.kind for source in find_sources(folder).sources] == ["in_phase", "opposed_phase"]
    for file in folder.rglob("*.dcm"):
        (tmp_path / f"{file.parent.name}{file.name}").write_bytes(file.read_bytes())
    phases = [{file.name[:2] for file in source.files} for source in find_sources(tmp_path).sources]
    assert phases == [{"Ou"}, {"In"}]
