"""Segmenters around a network whose right answer is known."""

import numpy as np
from monai.transforms import Compose

from medunet_monai import CheckScand, CleanUpd, LoadImageOrSeriesd, ScaleIntensityByPland, Segmenter, SliceStreamInferer
from tests.helpers import Greys

AFFINE = np.array([[0, -2.0, 0, 31], [-2.0, 0, 0, 17], [0, 0, 5.0, -9], [0, 0, 0, 1]])


def blocks():
    """Voxels, and their labels: air, a body with a hole, and an organ with a stray piece. Nothing is symmetric."""
    labels = np.zeros((44, 36, 10), np.uint8)
    labels[4:36, 6:33, 1:10] = 1
    labels[8:22, 9:20, 2:8] = 2
    labels[28:32, 26:30, 3:5] = 2
    labels[26:30, 10:14, 4:6] = labels[4:8, 6:9] = 0
    return labels * np.float32(100), labels


def segmenter_for(plan, *, network=None, **parts):
    steps = [LoadImageOrSeriesd("image"), CheckScand("image", plan), ScaleIntensityByPland("image", plan)]
    defaults = {
        "preprocessing": Compose(steps),
        "inferer": SliceStreamInferer(plan=plan, device="cpu", engine="torch", precision="fp32"),
        "postprocessing": Compose([CleanUpd("pred", plan)]),
    }
    return Segmenter.from_parts(plan=plan, network=network or Greys(), **defaults | parts)
