import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pydicom import uid

from medunet_monai.errors import InputError
from medunet_monai.io.labels.read import read_labels, segment_names
from medunet_monai.io.labels.rtstruct import filled
from medunet_monai.io.read import read_scan
from tests.datasets import label_forms as forms
from tests.datasets import writers as write
from tests.datasets.label_forms import NAMES

LABELS = forms.anatomy()
DRAWN = dict(reversed(forms.masks(LABELS).items()))
FORMS = {
    "slicer": lambda to, drawn, _: forms.slicer(to / "a.seg.nrrd", drawn),
    "slicer, cropped": lambda to, drawn, _: forms.slicer(to / "a.seg.nrrd", drawn, crop=True),
    "slicer, layers": lambda to, drawn, _: forms.slicer(to / "a.seg.nrrd", drawn, crop=True, layers=True),
    "old slicer": lambda to, drawn, _: forms.slicer(to / "a.seg.nrrd", drawn, layers=True, values=False),
    "organ files": lambda to, drawn, _: forms.organ_files(to / "a", drawn, "{}_mask"),
    "minimal SEG": lambda to, *rest: forms.minimal_seg(to / "1.2.3", *rest),
    "binary SEG": lambda to, *rest: forms.highdicom_seg(to / "a.dcm", *rest),
    "fractional SEG": lambda to, *rest: forms.highdicom_seg(to / "a.dcm", *rest, "FRACTIONAL"),
    "label map SEG": lambda to, *rest: forms.highdicom_seg(
        to / "a.dcm", *rest, "LABELMAP", transfer_syntax_uid=uid.JPEGLSLossless
    ),
    "RTSTRUCT": lambda to, *rest: forms.rtstruct(to / "a.dcm", *rest),
}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    return forms.series(folder, forms.image(LABELS)), read_scan(folder)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_anatomy_on_any_axis_order(tmp_path, series, form):
    slices, scan = series
    path = FORMS[form](tmp_path, DRAWN | {"aorta": LABELS > 9}, slices)
    assert sorted(segment_names(path)) == sorted([*NAMES[1:], "aorta"])
    found = read_labels(path, scan)
    np.testing.assert_array_equal(found.numbered_as(NAMES), LABELS)
    assert not found.notes

    turn = np.array([[0, -1, 0, 20], [0, 0, 1, 0], [-1, 0, 0, 4], [0, 0, 0, 1]])
    turned = LABELS.transpose(2, 0, 1)[::-1, ::-1]
    other = read_scan(write.volume(tmp_path / "turned.nii", turned.copy(), forms.AFFINE @ turn))
    np.testing.assert_array_equal(read_labels(path, other).numbered_as(NAMES), turned)


@pytest.mark.parametrize("form", ["slicer, layers", "organ files", "minimal SEG", "RTSTRUCT"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_smaller_of_two_overlapping_segments_wins_unless_it_is_not_wanted(tmp_path, series, form, order):
    liver, lesion = LABELS == 1, np.zeros(LABELS.shape, bool)
    lesion[3:5, 9:11, 3] = True
    path = FORMS[form](tmp_path, dict([("liver", liver), ("lesion", lesion)][::order]), series[0])
    both = read_labels(path, series[1])
    np.testing.assert_array_equal(both.numbered_as(["", "liver", "lesion"]), liver * 1 + lesion)
    assert both.overlapping == 4
    np.testing.assert_array_equal(read_labels(path, series[1], wanted="liver".__eq__).labels, liver)


@pytest.mark.parametrize("form", ["slicer, cropped", "minimal SEG", "RTSTRUCT"])
def test_labels_are_never_moved_or_resampled(tmp_path, series, form):
    path = FORMS[form](tmp_path, DRAWN, series[0])

    def moved(slices):
        affine = forms.AFFINE @ (np.eye(4) + slices * np.eye(4, k=1) * [0, 0, 0, 1])
        return read_scan(write.volume(tmp_path / "moved.nii", LABELS, affine))

    with pytest.raises(InputError, match=r"another grid|no slice"):
        read_labels(path, moved(0.5))
    with pytest.raises(InputError, match="wholly outside"):
        read_labels(path, moved(9))
    part = read_labels(path, moved(2))
    np.testing.assert_array_equal(part.numbered_as(NAMES)[..., :3], LABELS[..., 2:])
    assert part.outside == np.count_nonzero(LABELS[..., :2])


def test_a_label_map_is_named_by_its_record_then_by_the_caller(tmp_path, series):
    scan = series[1]
    path = write.volume(tmp_path / "plain.nii.gz", LABELS, forms.AFFINE)
    assert segment_names(path) is None
    assert read_labels(path, scan).class_names[1:] == ("class 1", "class 2", "class 3", "class 4")
    with pytest.raises(InputError, match="holds 3, 4, outside"):
        read_labels(path, scan, names={1: "a", 2: "b"})
    sparse = forms.result(tmp_path, "a", LABELS * np.int16(200), label_values=[0, 200, 400, 600, 800])
    for path in (sparse, forms.result(tmp_path, "b", LABELS, released=True)):
        np.testing.assert_array_equal(read_labels(path, scan, names={1: "a"}).numbered_as(NAMES), LABELS)


def test_slicer_s_default_names_are_numbers(tmp_path, series):
    path = forms.slicer(tmp_path / "a.seg.nrrd", {"Segment_4": LABELS == 4, "ignore": LABELS == 2})
    found = read_labels(path, series[1], names=dict(enumerate(NAMES)))
    assert found.class_names == ("background", "spleen")
    np.testing.assert_array_equal(found.known, LABELS != 2)


def test_a_seg_may_state_sides_only_as_codes(tmp_path, series):
    def code_sides(dataset):
        for segment, side in zip(dataset.SegmentSequence, ("Right", "Left"), strict=True):
            modifiers = [forms.item(CodeMeaning=side)]
            segment.SegmentLabel = "Kidney"
            segment.SegmentedPropertyTypeCodeSequence = [
                forms.item(SegmentedPropertyTypeModifierCodeSequence=modifiers)
            ]

    path = forms.minimal_seg(tmp_path / "a.dcm", {"a": LABELS == 2, "b": LABELS == 3}, series[0], code_sides)
    np.testing.assert_array_equal(read_labels(path, series[1]).numbered_as(NAMES), LABELS * np.isin(LABELS, (2, 3)))


@pytest.mark.parametrize("form", ["slicer", "minimal SEG", "label map SEG"])
def test_a_truncated_file_is_refused(tmp_path, series, form):
    path = FORMS[form](tmp_path, DRAWN, series[0])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        read_labels(path, series[1])


def test_an_organ_s_file_holds_one_value(tmp_path, series):
    write.volume(tmp_path / "liver.nii", LABELS, forms.AFFINE)
    with pytest.raises(InputError, match="mask of one class, but holds 1, 2, 3, 4"):
        read_labels(tmp_path, series[1])


def test_any_polygon_fills_the_pixels_whose_centres_it_encloses():
    random, centres = np.random.default_rng(0), np.argwhere(np.ones((40, 30)))
    for _ in range(200):
        polygon = random.uniform(0, (39, 29), (random.integers(3, 12), 2))
        np.testing.assert_array_equal(filled([polygon], (40, 30)).ravel(), Polygon(polygon).contains_points(centres))


def test_contours_through_the_outermost_pixels_keep_those():
    square = np.array([(0.0, 0), (0, 1), (1, 1), (1, 0)])
    expected = np.ones((7, 7), bool)
    expected[3, 3] = False
    np.testing.assert_array_equal(filled([6 * square, 2 + 2 * square], (7, 7)), expected)
