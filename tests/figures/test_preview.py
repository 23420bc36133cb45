from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from PIL import Image

from medunet_monai.figures import preview
from medunet_monai.figures.preview import write_preview
from medunet_monai.figures.views import choose_slices, cross_view, own_view
from medunet_monai.io.colours import class_colours
from medunet_monai.measuring.extents import find_extents
from medunet_monai.plan import Plan
from medunet_monai.scan import Scan

PLAN = Plan(class_names=("background", "one\nline", "two"))
LEGEND_HEIGHT = 22


@pytest.fixture
def draw(tmp_path):
    def pixels(scan, labels, plan=PLAN):
        write_preview(scan, labels, plan, tmp_path / "preview.png")
        return np.asarray(Image.open(tmp_path / "preview.png"))

    return pixels


def outline(pixels, index):
    return np.argwhere((pixels[:-LEGEND_HEIGHT] == class_colours(9)[index]).all(axis=-1))


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize(("across", "up", "left"), [(2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_slices_are_radiological_and_true_to_scale_however_stored(draw, seed, across, up, left):
    spacing, shape = np.ones(3), np.ones(3, int)
    spacing[up], shape[up], shape[left] = 3, 20, 60
    labels = np.zeros(shape, np.uint8)
    plane = labels.transpose(across, up, left)[0]
    plane[14:18, 42:54], plane[2:6, 6:18] = 1, 2  # two 12 mm squares
    random = np.random.default_rng(seed)
    orientation = np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
    affine = np.diag([*spacing, 1]) @ inv_ornt_aff(orientation, shape)
    labels = apply_orientation(labels, orientation)
    pixels = draw(Scan(voxels=labels[None], affine=affine), labels)
    assert (outline(pixels, 1).max(axis=0) < outline(pixels, 2).min(axis=0)).all()
    height, width = np.ptp(outline(pixels, 1), axis=0)
    assert height == pytest.approx(width, abs=2)


def test_sides_are_marked_only_when_known(draw, abdomen, abdomen_plan):
    assert own_view(abdomen.scan).sides == "RLAP"
    marked, plain = (
        draw(replace(abdomen.scan, oriented=known), abdomen.labels, abdomen_plan) for known in (True, False)
    )
    assert (marked[40:, :20] == 255).any()
    assert not (plain[40:-LEGEND_HEIGHT, :20] == 255).any()
    assert all(len(outline(marked, index)) for index in range(1, 5))


def test_the_acquired_plane_is_across_the_coarsest_axis():
    scan = Scan(voxels=np.zeros((1, 4, 4, 4)), affine=np.diag([5.0, 1, 1, 1]))
    assert own_view(scan).plane == "sagittal"


def test_a_picture_keeps_its_colours_and_its_way_up(draw):
    voxels, labels = np.zeros((3, 20, 40, 1), np.uint8), np.zeros((20, 40, 1), np.uint8)
    voxels[0, :10, :20], voxels[2, 10:] = 120, 90
    labels[2:8, 30:38] = 1
    pixels = draw(Scan(voxels=voxels, affine=np.eye(4), calibrated=False, oriented=False, spatial_dims=2), labels)
    assert (pixels[50, 50].tolist(), pixels[250, 50].tolist()) == ([120, 0, 0], [0, 0, 90])
    assert outline(pixels, 1).min(axis=0).tolist() == [4 + 2 * 16, 4 + 30 * 16]


def test_a_tiny_class_gets_a_slice():
    labels = np.zeros((30, 30, 40), np.uint8)
    labels[..., 5:25], labels[3, 3, 37] = 1, 2
    chosen = choose_slices(find_extents(labels, 3), 2, 3)
    assert len(set(chosen)) == 3
    assert chosen[-1] == 37


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("dtype", [np.uint8, ">i2", np.float32, np.int64])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 1, 3000, 1), (2, 2, 2, 2), (3, 5, 1, 7)])
def test_blank_scans_of_any_shape_are_drawn(draw, shape, dtype, calibrated):
    scan = Scan(voxels=np.zeros(shape, dtype), affine=np.eye(4), calibrated=calibrated)
    assert max(draw(scan, np.zeros(shape, np.uint8)).shape) < 1200


def test_hundreds_of_classes_keep_the_legend_short(draw):
    labels = np.arange(400, dtype=np.uint16).reshape(20, 20, 1)
    plan = Plan(class_names=tuple(f"class {index}" for index in range(400)))
    assert len(draw(Scan(voxels=labels[None], affine=np.eye(4)), labels, plan)) < 800


def test_a_scan_is_shown_in_its_own_plane_whatever_the_plan_says():
    scan = Scan(voxels=np.zeros((1, 40, 6, 40)), affine=np.diag([1.0, 8, 1, 1]))
    assert (own_view(scan).plane, cross_view(scan, own_view(scan)).plane) == ("coronal", "axial")


@pytest.mark.parametrize("seed", range(4))
def test_every_stray_voxel_is_ringed_where_it_lies(draw, monkeypatch, seed):
    labels = np.zeros((60, 60, 40), np.uint8)
    labels[20:40, 20:40, 2:12] = 1
    for number in range(7):
        labels[5 + 7 * number, 50, 18 + 3 * number] = 1
    random = np.random.default_rng(seed)
    orientation = np.column_stack([random.permutation(3), random.choice([-1, 1], 3)])
    affine, labels = inv_ornt_aff(orientation, labels.shape), apply_orientation(labels, orientation)
    rings = []
    monkeypatch.setattr(preview, "mark_stray", lambda image, place, colour: rings.append((image, place)))
    draw(Scan(voxels=np.ones((1, *labels.shape)), affine=affine), labels, replace(PLAN, single_piece=(1,)))
    by_panel = Counter(id(image) for image, _ in rings)
    assert sorted(by_panel.values()) == [1, 1, 1, 1, 7]
    for image, (x, y) in rings:
        if by_panel[id(image)] == 1:
            assert (
                np.linalg.norm(
                    outline(np.pad(image, [(0, 22), (0, 0), (0, 0)]), 1).mean(0) - (y * image.height, x * image.width)
                )
                < 2
            )
