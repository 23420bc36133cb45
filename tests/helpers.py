"""Small networks and scans with known answers."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor

from medunet_monai import Plan
from medunet_monai.datasets.phantom import phantom
from medunet_monai.io.write import write_labels, write_scan

REPOSITORY = Path(__file__).parents[1]
TINY = {"network_def::features": [4, 4, 4, 4, 4]}
QUICK = {"epochs": 2, "batch_size": 4, "device": "cpu", **TINY}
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


def write_phantoms(folder, count=4, *, first=0, change=None, labels=True):
    """A small labelled set of volumes. `change` may alter each before it is written."""
    for seed in range(first, first + count):
        case = change(phantom(seed)) if change else phantom(seed)
        scan = replace(case.scan, voxels=case.scan.voxels[:, ::2, ::2, ::2], affine=case.scan.affine * (2, 2, 2, 1))
        write_scan(scan, folder / "images" / f"p{seed}.nii.gz")
        if labels:
            write_labels(case.labels[None, ::2, ::2, ::2], scan, folder / "labels" / f"p{seed}.nii.gz")
    return folder


def flags(options):
    return [text for key, value in options.items() for text in (f"--{key}", str(value))]


def python(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600, **settings)


def weights(bundle):
    return torch.load(bundle / "models/model.pt")


def labels_in(path):
    return np.asarray(nib.load(path).dataobj)
