"""Small networks and scans with known answers."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor

from medunet_monai import Plan

TINY = {"network_def::features": [4, 4, 4, 4, 4]}
ORIENTATIONS = [np.array([order, signs]).T for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]


class Greys(torch.nn.Module):
    """Labels each pixel by the nearest of three grey levels, so that the right answer is known everywhere."""

    def __init__(self):
        super().__init__()
        levels = torch.tensor([0.0, 0.5, 1.0])
        self.score = torch.nn.Conv2d(1, 3, 1)
        self.score.load_state_dict({"weight": 40 * levels.view(3, 1, 1, 1), "bias": -20 * levels**2})

    def forward(self, x):
        return self.score(x[:, :1])


def greys_plan(**fields):
    return Plan(**{"class_names": ("air", "body", "organ"), "spacing": (2.0, 2.0), "window": (32, 32), **fields})


def tensor(voxels, affine):
    return MetaTensor(torch.from_numpy(np.array(voxels, dtype=np.float32))[None], affine=torch.tensor(affine))


def reoriented(voxels, affine, orientation):
    """The same anatomy in another storage order."""
    return (
        nib.orientations.apply_orientation(voxels, orientation),
        affine @ nib.orientations.inv_ornt_aff(orientation, voxels.shape),
    )


def dice(a, b):
    return 2 * np.sum(a & b) / (np.sum(a) + np.sum(b))
