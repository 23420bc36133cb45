from dataclasses import replace

import numpy as np

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.phantom import phantom, phantom_set
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.scan import Scan
from medunet_monai.training.planning import make_plan


def planned(dataset, **overrides):
    return make_plan(dataset.cases, dataset.class_names, overrides)


def set_of(case, names, **fields):
    cases = tuple(Case(name=name, patient=name, read=lambda: case) for name in "ab")
    return LabelledSet(title="made up", cases=cases, class_names=names, **fields)


def test_an_abdomen_is_scaled_by_its_body_and_never_mirrored():
    plan = planned(phantom_set(3))
    assert (plan.scaling, plan.spacing, plan.plane, plan.flips) == ("body", (4, 4), "axial", ())
    assert (plan.right_classes, plan.left_classes, plan.single_piece) == ((1, 2), (3, 4), (1, 2, 3, 4))


def test_an_override_steers_the_fields_that_depend_on_it():
    coarse, fine = planned(phantom_set(2)), planned(phantom_set(2), spacing=[2, 2])
    assert fine.spacing == (2, 2) and fine.window[0] > coarse.window[0]


def test_ct_keeps_its_units():
    case = phantom(0)
    voxels = np.where(case.scan.voxels > 100, case.scan.voxels / 10, -1000)
    plan = planned(set_of(replace(case, scan=replace(case.scan, voxels=voxels, modality=None)), tuple("01234")))
    assert (plan.modality, plan.scaling, plan.vary_contrast) == ("CT", "range", False)


def test_pictures_are_shrunk_and_cleaned_up_for_thick_structures_only():
    plans = []
    for thickness in (2, 300):
        labels = np.zeros((600, 800, 1), np.uint8)
        labels[100 : 100 + thickness, 100:700] = 1
        scan = Scan(voxels=labels[None] * 200, affine=np.eye(4), spatial_dims=2, calibrated=False)
        plans.append(planned(set_of(LabelledScan(scan=scan, labels=labels), ("background", "thing"))))
    assert [(plan.longest_side, plan.single_piece) for plan in plans] == [(None, ()), (64, (1,))]
    assert plans[0].window == (64, 64)
    assert plans[0].flips == (0, 1)


def box_in_slices(slice_mm, depth_mm, *, speck=False):
    labels = np.zeros((64, 64, round(120 / slice_mm)), np.uint8)
    labels[12:52, 12:52, 2 : 2 + round(depth_mm / slice_mm)] = 1
    labels[2:4, 2:4, ::4] = 2 * speck
    scan = Scan(voxels=labels[None] * 50.0 + 10, affine=np.diag([1, 1, slice_mm, 1]))
    return set_of(LabelledScan(scan=scan, labels=labels), ("background", "box", "speck")[: 2 + speck])


def test_thin_slices_get_their_neighbours_and_thick_ones_are_blended():
    thin, thick = (planned(box_in_slices(slice_mm, 80)) for slice_mm in (1, 4))
    assert (thin.context_mm, thin.blend_mm) == ((-2, -1, 1, 2), 0)
    assert (thick.context_mm, thick.blend_mm) == ((), 7)
    assert planned(box_in_slices(1, 80), context_mm=[]).context_mm == ()


def test_blending_spares_flat_and_scattered_classes():
    assert planned(box_in_slices(4, 8)).blend_mm == 1
    assert planned(box_in_slices(4, 80, speck=True)).blend_mm == 0


def test_chaos_is_planned_as_axial_mr_with_sides(real_data):
    dataset = open_dataset(real_data("chaos"))
    plan = make_plan(dataset.cases[:9], dataset.class_names, {})
    assert (plan.modality, plan.plane, plan.right_classes, plan.left_classes) == ("MR", "axial", (1, 2), (3, 4))
    assert plan.single_piece == (1, 2, 3, 4)
