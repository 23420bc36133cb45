"""Pre-processing as MONAI dictionary transforms."""

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import Compose, MapTransform

from medunet_monai.io.read import read_scan
from medunet_monai.io.tensor import channel_first, scan_to_tensor, tensor_to_scan, with_voxels
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.intensity import scale_intensity
from medunet_monai.preprocessing.suitability import check_scan, fit_channels
from medunet_monai.scan import Scan

SCAN = "scan"
UNSCALED = "unscaled"  # set in the meta of an image whose scaling is left to the inferer


class LoadImageOrSeriesd(MapTransform):
    """Reads a file or a DICOM series, and keeps the decoded `Scan` under "scan" for the writers.

    A channel-first MetaTensor passes through. MONAI Deploy leaves out transforms with LoadImage in their name.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            if not isinstance(result[key], torch.Tensor):
                result[SCAN] = result[key] if isinstance(result[key], Scan) else read_scan(result[key])
                result[key] = scan_to_tensor(result[SCAN])
        return result


class _PlanTransform(MapTransform):
    def __init__(self, keys: KeysCollection, plan: Plan) -> None:
        super().__init__(keys)
        self.plan = plan

    def voxels(self, scan: Scan) -> Any:
        raise NotImplementedError

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = with_voxels(result[key], self.voxels(tensor_to_scan(result[key], self.plan.channels)))
        return result


class CheckScand(_PlanTransform):
    """Refuses a scan that the plan does not suit, and gives a picture the plan's channels."""

    def voxels(self, scan: Scan) -> Any:
        check_scan(scan, self.plan)
        return fit_channels(scan, self.plan)


class ScaleIntensityByPland(_PlanTransform):
    """Scales each channel as the plan says for the scan's modality, to float32."""

    def voxels(self, scan: Scan) -> Any:
        return scale_intensity(scan, self.plan)


class _DeferScalingd(MapTransform):
    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = with_voxels(result[key], channel_first(result[key]))
            result[key].meta[UNSCALED] = True
        return result


def deferring_scaling(preprocessing: Any) -> Any:
    """The pre-processing, with a last step that is our scaling left to `SliceStreamInferer`.

    The inferer then scales only the slices that it reads, and no float copy of the volume is made.
    """
    steps = preprocessing.transforms if type(preprocessing) is Compose else ()
    if not steps or type(steps[-1]) is not ScaleIntensityByPland:
        return preprocessing
    deferring = copy(preprocessing)
    deferring.transforms = (*steps[:-1], _DeferScalingd(steps[-1].keys))
    return deferring
