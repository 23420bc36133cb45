"""The one warm object that turns scans into label maps."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from monai.data import MetaTensor
from torch import nn

from medunet_monai.configs.failures import plain_errors
from medunet_monai.configs.opening import open_config
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.devices import choose_device
from medunet_monai.errors import InputError, OptionError
from medunet_monai.inference.finishing import postprocess, restored_probabilities
from medunet_monai.inference.forking import LockPerProcess, avoid_inherited_threads
from medunet_monai.inference.grids import Grid
from medunet_monai.inference.inferer import SliceStreamInferer
from medunet_monai.inference.memory import refusing_when_memory_ends
from medunet_monai.inference.preparing import prepare_labelled, preprocess
from medunet_monai.inference.steps import Item, Step, foreign_steps, name_of
from medunet_monai.inference.stock_inferer import run_stock_inferer
from medunet_monai.inference.trial import try_pipeline
from medunet_monai.io.in_memory import open_image
from medunet_monai.io.tensor import with_voxels
from medunet_monai.measuring.findings import Finding
from medunet_monai.measuring.measurement import measure_labels
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.transforms import SCAN, deferring_scaling
from medunet_monai.scan import Scan

__all__ = ["Item", "Segmentation", "Segmenter", "label_array"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Segmentation:
    """`labels` and `probabilities` are the same kind of image as the input, on its grid. A path gives MetaTensors."""

    labels: Any
    volumes_ml: dict[str, float]  # by class name; empty for a picture or a single slice
    findings: list[Finding]  # signs that the labels are wrong, the gravest first
    probabilities: Any = None  # float32 in steps of 1/255, a channel for each class, before any postprocessing
    confidence: Any = None  # what the inferer says of each class


class Segmenter:
    """Loads a bundle once. `options` override the top-level values of its inference config.

    Threads may share one, and take turns at the network. It may be pickled, or inherited by a forked process.
    """

    plan: Plan
    network: nn.Module
    preprocessing: Step
    inferer: SliceStreamInferer | Callable[..., Any]
    postprocessing: Step | None
    probabilities: bool
    provenance: dict[str, Any] | None
    _turn: LockPerProcess

    def __init__(self, bundle: str | Path = "mu_net", *, trust: bool = False, **options: Any) -> None:
        avoid_inherited_threads()
        # A new network draws random weights before it gets the bundle's.
        with plain_errors(), torch.random.fork_rng(devices=[]):
            parser = open_config(bundle, "inference", trust=trust, options=options)
            vars(self).update(vars(parser.get_parsed_content("segmenter")))  # the config calls `from_parts`
        read = {name.partition("::")[0] for name in parser.ref_resolver.resolved_content}
        for option in options:
            if parser.get().get(option) and option not in read:
                raise OptionError(f"{option} has no effect on this Segmenter. For files, use `predict`.")

    @classmethod
    def from_parts(
        cls,
        *,
        plan: Plan,
        network: nn.Module,
        preprocessing: Step,
        inferer: SliceStreamInferer | Callable[..., Any],
        postprocessing: Step | None = None,
        probabilities: bool = False,
        device: str | torch.device | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> Self:
        """As the configs build it: around a network that is loaded, or still learning.

        `device` is for a stock inferer; ours has its own.
        """
        self = cls.__new__(cls)
        self.plan, self.network, self.inferer, self.probabilities = plan, network, inferer, probabilities
        self.preprocessing, self.postprocessing = preprocessing, postprocessing
        self.provenance, self._turn = provenance, LockPerProcess()
        stock = None if isinstance(inferer, SliceStreamInferer) else inferer
        if stock and device is not None:
            network.to(choose_device(device))
        try_pipeline(plan, preprocessing, postprocessing, stock_inferer=stock, network=network)
        return self

    def __call__(self, image: Any, *, probabilities: bool | None = None) -> Segmentation:
        """Segments a path, a MetaTensor, or a nibabel, ITK or SimpleITK image."""
        with refusing_when_memory_ends():
            scan, like_image = open_image(image, self.plan.channels)
            item = self.segment(self.prepare({"image": scan}), probabilities=probabilities)
            labels, levels = label_array(item), item.get("probabilities")
            measured = measure_labels(scan, labels, self.plan, signals=item["confidence"])
            return Segmentation(
                labels=like_image(labels),
                volumes_ml=measured.volumes_ml,
                findings=measured.findings,
                probabilities=None if levels is None else like_image(levels / np.float32(255)),
                confidence=item["confidence"],
            )

    def label_image(self, image: Any) -> Any:
        """The labels that a call gives, without the time that measuring them takes."""
        with refusing_when_memory_ends():
            scan, like_image = open_image(image, self.plan.channels)
            return like_image(label_array(self.segment(self.prepare({"image": scan}), probabilities=False)))

    def label_scan(self, scan: Scan) -> np.ndarray:
        """(I, J, K) class indices, of the first frame."""
        return label_array(self.segment(self.prepare({"image": scan}), probabilities=False))[0]

    def warm_up(self) -> None:
        """Compiles the network now, and not for the first scan."""
        if isinstance(self.inferer, SliceStreamInferer):
            with self._turn:
                self.inferer.warm_up(self.network)

    def prepare(self, item: Item) -> Item:
        """Reads and pre-processes `item["image"]`. Another thread may do this while one segments."""
        avoid_inherited_threads()
        with refusing_when_memory_ends():
            scan, _ = open_image(item["image"], self.plan.channels)
            # Our inferer can scale slices as it reads them, unless another step will look at the image.
            defer = isinstance(self.inferer, SliceStreamInferer) and not foreign_steps(self.postprocessing)
            with self._turn if foreign_steps(self.preprocessing) else nullcontext():  # MONAI's steps keep state
                return preprocess(deferring_scaling(self.preprocessing) if defer else self.preprocessing, scan, item)

    def prepare_labelled(self, case: LabelledScan) -> LabelledScan:
        """The scan as the inferer gets it, with its labels on that grid: what training learns from."""
        with self._turn:
            return prepare_labelled(self.preprocessing, case)

    def segment(self, item: Item, *, probabilities: bool | None = None) -> Item:
        """A prepared item with "pred", "confidence" and, if asked for, "probabilities", all on the scan's grid."""
        avoid_inherited_threads()
        image, wanted = item["image"], self.probabilities if probabilities is None else probabilities
        self._check_frames(image, wanted)
        with self._turn, refusing_when_memory_ends():
            levels = np.zeros((self.plan.classes, *Grid.of(image).shape), np.uint8, order="F") if wanted else None
            pred, confidence = self._infer(image, levels)
            result = postprocess(self.postprocessing, item | {"pred": pred, "confidence": confidence}, self.plan)
            return result if levels is None else result | {"probabilities": restored_probabilities(levels, item)}

    def _infer(self, image: MetaTensor, levels: np.ndarray | None) -> tuple[MetaTensor, Any]:
        if isinstance(self.inferer, SliceStreamInferer):
            labels = self.inferer(image[None], self.network, probabilities=levels)
            return with_voxels(image, labels.as_tensor()[0]), labels.meta.get("confidence")
        return run_stock_inferer(self.inferer, image, self.network, self.plan, levels), None

    def _check_frames(self, image: MetaTensor, probabilities: bool) -> None:
        if len(image) == self.plan.channels:
            return
        if probabilities:
            raise InputError("it has several frames, and probabilities are written for one. Split it first.")
        stock = [] if isinstance(self.inferer, SliceStreamInferer) else [self.inferer]
        for part in (*stock, *foreign_steps(self.preprocessing, self.postprocessing)):
            raise InputError(f"it has several frames, which {name_of(part)} would take for channels. Split it first.")


def label_array(item: Item) -> np.ndarray:
    """A segmented item's labels as (frames, I, J, K)."""
    return item["pred"].numpy().reshape(-1, *item[SCAN].voxels.shape[1:])
