"""Images in which organs look as they do in no ordinary scan."""

from collections.abc import Mapping

import numpy as np

from medunet_monai.class_names import organ_of
from medunet_monai.preprocessing.intensity import body_range
from medunet_monai.preprocessing.modality import modality_of
from medunet_monai.preprocessing.sampling import sample
from medunet_monai.scan import Scan

# By `SeriesFacts.kind`.
UNSUITED_IMAGES = {
    "fat": "a fat-only image",
    "fat_fraction": "a fat fraction map",
    "water_fraction": "a water fraction map",
    "phase_map": "a phase map",
    "r2_star": "an R2* map",
    "t2_star": "a T2* map",
}
_LEAN_ORGANS = ("spleen", "kidney")  # the liver can be fatty, or dark from iron
_DARK = 0.17  # on the body scale


def looks_like_fat(scan: Scan, image: np.ndarray, medians: Mapping[str, float]) -> bool:
    """For MR without a header to say so: only in a fat image are the spleen and the kidneys all nearly black."""
    lean = {name: value for name, value in medians.items() if organ_of(name) in _LEAN_ORGANS}
    if len(lean) < 2:
        return False
    air, bright = body_range(sample(image))
    return max(lean.values()) < air + _DARK * (bright - air) and modality_of(scan) in ("MR", None)
