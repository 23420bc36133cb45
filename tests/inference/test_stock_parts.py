"""The contract for MONAI's own parts in an inference config: each has its documented effect, or is refused by name."""

import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SliceInferer, SlidingWindowInferer
from monai.transforms import Compose, Flipd, Orientationd, Spacingd, SpatialPadd

import medunet_monai
from medunet_monai import Segmenter
from medunet_monai.bundle.layout import PLAN, WEIGHTS, shipped_folder
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.errors import InputError, MedunetError, OptionError
from medunet_monai.inference import trial
from medunet_monai.inference.preparing import prepare_labelled
from medunet_monai.inference.stock_inferer import run_stock_inferer
from medunet_monai.scan import Scan
from tests.helpers import Greys, dice, greys_plan, labels_in, tensor
from tests.inference.pipelines import AFFINE, blocks, segmenter_for

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # Orientationd's, about its own default
VOXELS, LABELS = blocks()


def step(name, keys="image", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def post(name, **arguments):
    return step(name, "pred", **arguments)


LOAD = step("medunet_monai.LoadImageOrSeriesd")
CHECK, SCALE = (step(f"medunet_monai.{name}", plan="@plan") for name in ("CheckScand", "ScaleIntensityByPland"))
CLEAN = post("medunet_monai.CleanUpd", plan="@plan")
RAS, PLANNED = step("Orientationd", axcodes="RAS"), step("Spacingd", pixdim=[2.0, 2.0, -1])
INVERT = post("Invertd", transform="@preprocessing", orig_keys="image")
SLICES = {"_target_": "SliceInferer", "roi_size": [32, 32], "spatial_dim": 2}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """A shipped bundle's configs, around the network that labels grey levels."""
    root = shutil.copytree(shipped_folder("mu_net"), tmp_path_factory.mktemp("greys") / "bundle")
    shutil.rmtree(root / "models")
    (root / "models").mkdir()
    torch.save(Greys().state_dict(), root / WEIGHTS)
    (root / PLAN).write_text(json.dumps(greys_plan(blend_mm=0.1).to_dict()))
    nib.save(nib.Nifti1Image(VOXELS.astype(np.uint16), AFFINE), root.parent / "scan.nii.gz")
    return root


def options(before=(LOAD, CHECK, SCALE), after=(CLEAN,), inferer=None):
    return {
        "network_def": {"_target_": "tests.helpers.Greys"},
        "preprocessing": {"_target_": "Compose", "transforms": list(before)},
        "postprocessing": {"_target_": "Compose", "transforms": list(after)},
        **({"inferer": inferer} if inferer else {"engine": "torch", "precision": "fp32"}),
    }


def segmented(bundle, *parts, **named):
    result = Segmenter(bundle, **options(*parts, **named))(bundle.parent / "scan.nii.gz", probabilities=True)
    for image in (result.labels, result.probabilities):
        assert image.shape[1:] == LABELS.shape and np.array_equal(image.affine, AFFINE)
    assert np.allclose(result.probabilities.sum(0), 1, atol=0.01)
    return result.labels[0].numpy(), result.probabilities.numpy().argmax(0)


def names(steps):
    return "-".join(one["_target_"].rpartition(".")[2] for one in steps) if isinstance(steps, list) else None


@pytest.mark.parametrize("first", [True, False], ids=["before ours", "after ours"])
@pytest.mark.parametrize(
    "steps",
    [
        [RAS],
        [step("Orientationd", ["image", "label"], axcodes="SLP")],
        [step("Flipd", spatial_axis=[0, 2])],
        [step("Rotate90d", k=1)],
        [step("CropForegroundd", source_key="image", margin=2)],
        [step("SpatialPadd", spatial_size=[60, 50, 13]), step("DivisiblePadd", k=16)],
        [step("Resized", spatial_size=[88, 72, -1], mode="nearest")],
        [step("Spacingd", ["image", "label"], pixdim=[1.0, 1.0, -1], mode=["nearest", "nearest"], lazy=True), RAS],
        [step("EnsureTyped"), step("ToNumpyd"), step("Spacingd", "label", pixdim=[9, 9, 9])],
    ],
    ids=names,
)
def test_labels_and_probabilities_come_back_to_the_grid(bundle, steps, first):
    order = [LOAD, *steps, CHECK, SCALE] if first else [LOAD, CHECK, SCALE, *steps]
    for found in segmented(bundle, order):
        assert np.mean(found == LABELS) > (0.97 if steps[0].get("lazy") else 0.9999)


def test_what_is_cropped_away_is_background(bundle):
    expected = LABELS.copy()
    expected[20:] = 0
    for found in segmented(bundle, [LOAD, SCALE, step("SpatialCropd", roi_start=[0, 0, 0], roi_end=[20, 99, 99])]):
        assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("scaling", "classes"),
    [
        (step("ScaleIntensityRanged", a_min=0, a_max=400, b_min=0, b_max=0.9), [0, 0, 1]),
        (step("NormalizeIntensityd", subtrahend=[-100], divisor=[200], channel_wise=True), [1, 2, 2]),
        (step("ScaleIntensityd", minv=1, maxv=0), [2, 1, 0]),
    ],
)
def test_the_network_sees_what_the_config_s_scaling_gives(bundle, scaling, classes):
    stock = [step("LoadImaged", ["image", "label"]), step("EnsureChannelFirstd", channel_dim="no_channel"), scaling]
    assert np.array_equal(segmented(bundle, stock)[0], np.array(classes)[LABELS])
    image = tensor(VOXELS, AFFINE)
    medunet_monai.segment(image, bundle, **options(stock))
    assert np.array_equal(image[0], VOXELS)


def changed(where, value):
    labels = LABELS.copy()
    labels[where] = value
    return labels


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([post("KeepLargestConnectedComponentd", applied_labels=[2])], changed(np.s_[28:32, 26:30, 3:5], 0)),
        ([post("FillHolesd", applied_labels=[1], connectivity=1)], changed(np.s_[8:32, 9:30, 2:8], 1)),
        ([post("LabelFilterd", applied_labels=[2]), CLEAN], LABELS * (LABELS == 2)),
        ([step("AsDiscreted", ["pred", "label"], to_onehot=3)], LABELS),
        ([INVERT, CLEAN], LABELS),
    ],
    ids=names,
)
def test_postprocessing(bundle, steps, expected):
    before = [LOAD, CHECK, RAS, SCALE, step("SpatialPadd", spatial_size=[50, 50, 12])]
    assert np.array_equal(segmented(bundle, before, steps)[0], expected)


def test_predict_and_save_imaged_write_the_same_labels_and_the_trial_none(bundle, tmp_path):
    save = post("SaveImaged", output_dir=str(tmp_path / "saved"), separate_folder=False, print_log=False)
    parts = options([LOAD, CHECK, SCALE, RAS, step("Flipd", spatial_axis=0)], [INVERT, save])
    medunet_monai.predict(bundle.parent / "scan.nii.gz", tmp_path / "out", bundle, **parts)
    (saved,), (ours,) = (tmp_path / "saved").iterdir(), (tmp_path / "out").rglob("scan*.nii.gz")
    for path in (saved, ours):
        assert np.array_equal(labels_in(path), LABELS) and np.allclose(nib.load(path).affine, AFFINE)


@pytest.mark.parametrize(
    "after", [[CLEAN], [post("Activationsd", softmax=True), INVERT, post("AsDiscreted", argmax=True)]], ids=names
)
def test_a_stock_inferer(bundle, after):
    for found in segmented(bundle, [LOAD, SCALE, RAS, PLANNED], after, SLICES):
        assert np.array_equal(found, LABELS)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"before": [LOAD, SCALE, step("Transposed", indices=[0, 2, 1, 3])]}, "Transposed moves voxels"),
        ({"before": [LOAD, step("Lambdad", func="$lambda x: x.roll(3, 1)"), SCALE]}, "Lambdad moves voxels"),
        ({"before": [LOAD, step("Lambdad", func="$lambda x: x.flip(3) / 200")]}, "Lambdad moves voxels"),
        ({"before": [LOAD, step("Lambdad", func="$lambda x: x.log()")]}, "Lambdad gives NaN"),
        ({"before": [LOAD, step("RandFlipd")]}, "RandFlipd in preprocessing is random"),
        ({"before": [LOAD, step("CropForegroundd", source_key="label")]}, "CropForegroundd fails"),
        ({"before": [LOAD, step("NormalizeIntensityd", "img")]}, "NormalizeIntensityd fails"),
        ({"before": [LOAD, step("RepeatChanneld", repeats=3)]}, "RepeatChanneld changes the number of channels"),
        ({"before": [LOAD, step("SqueezeDimd")]}, "SqueezeDimd"),
        ({"before": [LOAD, step("LabelFilterd", "label", applied_labels=[1])]}, "LabelFilterd in preprocessing"),
        ({"before": [step("LoadImaged", reader="NibabelReader")]}, "LoadImaged in preprocessing names a reader"),
        ({"after": [post("Activationsd", softmax=True)]}, "Activationsd needs class scores"),
        ({"after": [CLEAN, post("AsDiscreted", argmax=True)]}, "AsDiscreted needs class scores"),
        ({"before": [LOAD, PLANNED], "after": [INVERT | {"nearest_interp": False}]}, "Invertd gives values"),
        ({"inferer": SLICES}, "SliceInferer does not orient"),
        ({"before": [LOAD, RAS], "inferer": SLICES}, "SliceInferer does not resample"),
        ({"before": [LOAD, RAS, PLANNED], "inferer": SLICES | {"spatial_dim": 0}}, "spatial_dim to 2"),
        (
            {"inferer": {"_target_": "SlidingWindowInferer", "roi_size": [32, 32]}},
            "SlidingWindowInferer hands a volume",
        ),
        (
            {"before": [LOAD, RAS, PLANNED], "after": [post("FillHolesd")], "inferer": SLICES},
            "FillHolesd needs labels",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_named_before_any_work(bundle, tmp_path, parts, words):
    with pytest.raises(OptionError, match=words) as refusal:
        medunet_monai.predict(bundle.parent / "scan.nii.gz", tmp_path / "out", bundle, **options(**parts))
    assert "\n" not in str(refusal.value) and not list(tmp_path.rglob("*.nii.gz"))


def test_our_own_parts_need_no_trial(monkeypatch):
    monkeypatch.setattr(trial, "_made_up_scans", lambda plan: pytest.fail("a trial ran"))
    segmenter_for(greys_plan())


def test_pictures_take_2d_parts():
    plan, picture = greys_plan(spacing=None), Scan(voxels=VOXELS[None, ..., 4:5] / 200, affine=np.eye(4))
    parts = {"preprocessing": Compose([Flipd("image", 0), SpatialPadd("image", (48, 48))])}
    for inferer in ({}, {"inferer": SlidingWindowInferer((32, 32))}):
        found = segmenter_for(plan, **parts, **inferer).label_scan(replace(picture, spatial_dims=2, calibrated=False))
        assert np.array_equal(found, LABELS[..., 4:5])


def test_frames_are_never_taken_for_channels():
    segmenter = segmenter_for(greys_plan(), postprocessing=Flipd("pred", 0))
    with pytest.raises(InputError, match="several frames, which Flipd"):
        segmenter(Scan(voxels=np.stack([VOXELS] * 3), affine=AFFINE))


def test_scores_that_are_not_numbers_are_no_labels():
    network, ready = Greys(), Compose([Orientationd("image", "RAS"), Spacingd("image", (2, 2, -1))])
    stock = segmenter_for(greys_plan(), network=network, preprocessing=ready, inferer=SliceInferer(2, (32, 32)))
    network.score.bias.data[1] = torch.nan
    for segmenter in (stock, segmenter_for(greys_plan(), network=network)):
        with pytest.raises(InputError, match="NaN"):
            segmenter(tensor(VOXELS, AFFINE))


def test_training_s_labels_follow_the_image():
    known = np.indices(LABELS.shape)[0] < 20
    case = LabelledScan(scan=Scan(voxels=VOXELS[None], affine=AFFINE, modality="MR"), labels=LABELS, known=known)
    steps = [Orientationd(["image", "label"], "RAS"), Spacingd("image", (1.3, 1.3, -1), mode="nearest")]
    prepared = prepare_labelled(Compose([*segmenter_for(greys_plan()).preprocessing.transforms, *steps]), case)
    assert prepared.scan.modality == "MR" and np.allclose(prepared.scan.spacing, (1.3, 1.3, 5))
    assert dice(prepared.labels == 2, prepared.scan.voxels[0] > 0.75) > 0.97
    assert prepared.known.dtype == bool and prepared.known[:, -5].all() and not prepared.known[:, :30].any()


def test_a_stock_inferer_is_refused_for_a_plan_with_neighbouring_slices():
    image = MetaTensor(torch.ones(1, 8, 8, 4))
    with pytest.raises(MedunetError, match=r"SliceInferer does not add the neighbouring slices"):
        run_stock_inferer(SliceInferer(roi_size=(8, 8), spatial_dim=2), image, Greys(), greys_plan(context_mm=(-1, 1)))
