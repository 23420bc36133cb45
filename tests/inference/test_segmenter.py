import multiprocessing
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import LoadImage
from PIL import Image

import medunet_monai
from medunet_monai import Segmenter
from medunet_monai.errors import InputError, OptionError
from tests.helpers import REPOSITORY, Greys, greys_plan, python, tensor
from tests.inference.pipelines import AFFINE, blocks, segmenter_for

VOXELS, LABELS = blocks()
STORED = REPOSITORY / "tests/bundle/stored/format_1"
pytestmark = pytest.mark.filterwarnings("ignore:.*__module__:DeprecationWarning")  # SWIG's


@pytest.fixture(scope="module")
def segmenter():
    return segmenter_for(greys_plan(left_classes=(2,)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.set_data_dtype(">i2")  # scaled, as nibabel then must
    image.to_filename(path := tmp_path_factory.mktemp("scan") / "scan.nii")
    return path


def test_a_path_gives_tensors_and_volumes(segmenter, path):
    result = segmenter(path)
    assert np.array_equal(result.labels[0], LABELS) and np.array_equal(result.labels.affine, AFFINE)
    assert result.volumes_ml == pytest.approx({"body": np.sum(LABELS == 1) / 50, "organ": np.sum(LABELS == 2) / 50})
    assert result.probabilities is None and result.confidence
    assert np.array_equal(segmenter(path, probabilities=True).probabilities.argmax(0), LABELS)
    assert [finding.kind for finding in segmenter(tensor(VOXELS * 0, AFFINE)).findings] == ["empty"]


@pytest.mark.parametrize("kind", [None, nib.Nifti2Image, nib.MGHImage])
def test_nibabel(segmenter, path, tmp_path, kind):
    image = kind(VOXELS, AFFINE) if kind else nib.load(path)
    result = segmenter(image, probabilities=True)
    assert type(result.labels) is type(image) and result.probabilities.shape == (*LABELS.shape, 3)
    nib.save(result.labels, tmp_path / "labels.nii")
    saved = nib.load(tmp_path / "labels.nii")
    assert np.array_equal(saved.dataobj, LABELS) and saved.get_data_dtype() == np.uint8
    assert np.allclose(saved.affine, AFFINE)


def test_simpleitk(segmenter, path):
    sitk = pytest.importorskip("SimpleITK")
    image = sitk.ReadImage(path)
    result = segmenter(image, probabilities=True)
    assert np.array_equal(sitk.GetArrayFromImage(result.labels).T, LABELS)
    assert np.array_equal(sitk.GetArrayFromImage(result.probabilities).T.argmax(0), LABELS)
    assert result.labels.IsSameImageGeometryAs(image)
    assert np.allclose(segmenter.prepare({"image": image})["scan"].affine, AFFINE)
    frames = segmenter(sitk.JoinSeries(image, image)).labels
    assert np.array_equal(sitk.GetArrayFromImage(frames), [LABELS.T] * 2)


def test_itk(segmenter):
    itk = import_module("itk")
    image = itk.image_from_array(np.ascontiguousarray(VOXELS.T))
    image.SetSpacing((2, 2, 5))
    image.SetOrigin((-31, -17, -9))
    image.SetDirection(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 1]]))
    result = segmenter(image, probabilities=True)
    assert np.array_equal(itk.array_from_image(result.labels).T, LABELS)
    assert np.array_equal(itk.array_from_image(result.probabilities).T.argmax(0), LABELS)
    assert result.labels.TransformIndexToPhysicalPoint((3, 2, 1)) == image.TransformIndexToPhysicalPoint((3, 2, 1))
    assert np.allclose(segmenter.prepare({"image": image})["scan"].affine, AFFINE)


def test_a_picture_from_simpleitk_is_seen_as_its_file_is(tmp_path):
    sitk, segmenter = pytest.importorskip("SimpleITK"), segmenter_for(greys_plan(spacing=None))
    Image.fromarray(VOXELS[..., 4].astype(np.uint8)).convert("RGB").save(tmp_path / "a.png", dpi=(96, 96))
    image = sitk.ReadImage(tmp_path / "a.png")
    assert np.array_equal(*(segmenter.prepare({"image": one})["image"] for one in (image, tmp_path / "a.png")))
    assert np.array_equal(sitk.GetArrayFromImage(segmenter(image).labels), LABELS[..., 4])


def test_a_tensor_needs_no_channel_axis(segmenter, path):
    for image in (MetaTensor(VOXELS, affine=AFFINE), LoadImage()(path)):
        labels = segmenter(image).labels
        assert np.array_equal(labels, LABELS) and np.array_equal(labels.affine, AFFINE)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (MetaTensor(VOXELS[None]), "no pixel size or orientation"),
        (VOXELS, "no affine"),
        (torch.from_numpy(VOXELS), "no affine"),
        (nib.Nifti1Image(VOXELS, None), "left and right"),
        (nib.AnalyzeImage(VOXELS, AFFINE), "left and right"),
    ],
)
def test_an_image_without_a_place_is_refused(segmenter, image, words):
    with pytest.raises(InputError, match=words):
        segmenter(image)


def test_options_that_would_do_nothing_are_refused(path):
    with pytest.raises(OptionError, match=r"Segmenter\(bundle, probabilities=True\)"):
        medunet_monai.segment(path, probabilities=True)
    with pytest.raises(OptionError, match="dicom_seg has no effect"):
        Segmenter(dicom_seg=True)
    assert Segmenter(STORED, probabilities=True, engine="torch")(path).probabilities.shape == (5, *LABELS.shape)


@pytest.mark.parametrize(
    "fail", [lambda: np.empty(2**50, np.uint8), lambda: torch.empty(2**50)], ids=["numpy", "torch"]
)
def test_lack_of_memory_is_one_line(path, fail):
    network = Greys()
    network.register_forward_hook(lambda *_: fail())
    with pytest.raises(InputError, match=r"^it does not fit in memory[^\n]*$"):
        segmenter_for(greys_plan(), network=network)(path)


def test_loading_leaves_random_state_alone():
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = state()
    Segmenter(STORED, ensemble=[STORED])
    assert state() == before


def test_threads_share_one_and_a_copy_has_its_own(segmenter):
    images = [tensor(np.roll(VOXELS, shift, 0), AFFINE) for shift in range(6)]
    copy = pickle.loads(pickle.dumps(segmenter))
    with ThreadPoolExecutor(3) as pool:
        for shift, result in enumerate([*pool.map(segmenter, images), copy(images[0])]):
            assert np.array_equal(result.labels[0], np.roll(LABELS, shift % 6, 0))


FORKING = """
import multiprocessing, sys, threading, torch, medunet_monai as m
torch.set_num_threads(2)
torch.rand(2**20).sum()
path, bundle = sys.argv[1:]
segmenter, expected = m.Segmenter(bundle), m.segment(path, bundle)
segmenter(path)
holder = threading.Thread(target=segmenter._turn.__enter__)
holder.start(), holder.join()

def inherited(_):
    results = [m.segment(path, bundle), segmenter(path).labels]
    return [labels.numpy() for labels in results]

with multiprocessing.get_context("fork").Pool(1) as pool:
    found = pool.map_async(inherited, [0]).get(120)[0] + [pool.map_async(segmenter, [path]).get(120)[0].labels.numpy()]
assert all((labels == expected.numpy()).mean() > 0.99 for labels in found)
print("all agree")
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods() or sys.platform == "darwin", reason="no fork")
def test_a_pool_forked_after_the_first_scan_and_under_pdb(path, tmp_path):
    (tmp_path / "pool.py").write_text(FORKING)
    done = python("-m", "pdb", "-c", "continue", "-c", "quit", tmp_path / "pool.py", path, STORED, input="")
    assert "all agree" in done.stdout, done.stdout + done.stderr
