"""Carrying labels and scores between a scan's own grid and the one that pre-processing leaves."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from monai.data import MetaTensor

from medunet_monai.inference.upright import resample
from medunet_monai.io.geometry import with_slice_axis
from medunet_monai.io.tensor import ras_affine
from medunet_monai.scan import Scan


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]  # (I, J, K)
    affine: np.ndarray

    @classmethod
    def of(cls, image: Scan | MetaTensor) -> Self:
        """Of a scan, or of a channel-first tensor."""
        if isinstance(image, Scan):
            return cls(image.voxels.shape[1:], image.affine)
        return cls((*image.shape[1:], 1)[:3], with_slice_axis(ras_affine(image, dims=image.ndim - 1)))

    def matches(self, other: "Grid") -> bool:
        """To a hundredth of a voxel, everywhere."""
        drift = np.abs(np.linalg.solve(self.affine, other.affine) - np.eye(4)) @ (*self.shape, 1)
        return self.shape == other.shape and drift.max() < 0.01

    def onto(self, target: "Grid", array: np.ndarray) -> np.ndarray:
        """(C, I, J[, K]) on this grid as (C, I, J, K) on `target`: the nearest voxel's value, or 0 outside."""
        array = array.reshape(len(array), *self.shape)
        if self.matches(target):
            return array
        result = np.empty((len(array), *target.shape), array.dtype)
        resample(array, self.affine, result, target.affine, order=0)
        return result
