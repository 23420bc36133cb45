"""The one warm object that turns scans into label maps."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from monai.inferers import Inferer
from torch import nn

from medunet_monai.configs.opening import open_config, plain_errors
from medunet_monai.errors import InputError
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.transforms import SCAN
from medunet_monai.scan import Scan

Item = dict[str, Any]


class Segmenter:
    """Loads a bundle once. `options` override the top-level values of its inference config."""

    plan: Plan
    network: nn.Module
    preprocessing: Callable[[Item], Item]
    inferer: Inferer
    postprocessing: Callable[[Item], Item] | None
    probabilities: bool

    def __init__(self, bundle: str | Path = "mu_net", *, trust: bool = False, **options: Any) -> None:
        with plain_errors():
            vars(self).update(vars(open_config(bundle, "inference", trust=trust, options=options).segmenter))

    @classmethod
    def from_parts(
        cls,
        *,
        plan: Plan,
        network: nn.Module,
        preprocessing: Callable[[Item], Item],
        inferer: Inferer,
        postprocessing: Callable[[Item], Item] | None = None,
        probabilities: bool = False,
    ) -> Self:
        """As the configs build it: around a network that is loaded, or still learning."""
        self = cls.__new__(cls)
        self.plan, self.network, self.inferer, self.probabilities = plan, network, inferer, probabilities
        self.preprocessing, self.postprocessing = preprocessing, postprocessing
        return self

    def prepare(self, item: Item) -> Item:
        """Reads and pre-processes `item["image"]`. Another thread may do this while one segments."""
        with plain_errors():
            return self.preprocessing(item)

    def segment(self, item: Item) -> Item:
        """A prepared item, with its label map under "pred"."""
        options = {}
        if self.probabilities:
            if len(item["image"]) != self.plan.channels:
                raise InputError("it has several frames, and probabilities are written for one. Split it first.")
            options["probabilities"] = np.zeros((self.plan.classes, *item[SCAN].voxels.shape[1:]), np.uint8, order="F")
        with plain_errors():
            result = {**item, **options, "pred": self.inferer(item["image"][None], self.network, **options)[0]}
            return self.postprocessing(result) if self.postprocessing else result

    def label_scan(self, scan: Scan) -> np.ndarray:
        """(I, J, K) class indices, of the first frame."""
        return label_array(self.segment(self.prepare({"image": scan})))[0]


def label_array(item: Item) -> np.ndarray:
    """A segmented item's labels as (frames, I, J, K)."""
    return item["pred"].numpy().reshape(-1, *item[SCAN].voxels.shape[1:])
