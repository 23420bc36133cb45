"""The slice-streaming inferer. Scores for a whole volume never exist at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.networks import eval_mode
from torch import Tensor, nn

from medunet_monai.devices import PRECISIONS, choose_device
from medunet_monai.errors import BundleError, InputError, OptionError
from medunet_monai.inference.blending import BlendedScores
from medunet_monai.inference.engines import ENGINES, Engine, make_engine
from medunet_monai.inference.upright import needs_reformat, reformat, resample
from medunet_monai.inference.windows import slice_probabilities
from medunet_monai.io.tensor import tensor_to_scan
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import Box, SliceAxes
from medunet_monai.preprocessing.planes import best_plane
from medunet_monai.preprocessing.slices import (
    box_shape,
    cut,
    overlap,
    planned_size,
    resize,
    with_neighbours,
    working_box,
)
from medunet_monai.scan import Scan

_SCORES_AT_ONCE = {"cpu": 2**23}
_SCORES_AT_ONCE_ON_GPU = 2**26
_TTA_ZOOMS = (1.0, 0.9, 1.12)
_ENSEMBLE_AGREES_ON = ("class_names", "channels", "modalities", "planes", "scaling", "intensity_range", "skip_air")


class SliceStreamInferer(Inferer):
    """Turns scaled scans (B, C, I, J[, K]) into label maps on the same grids, a channel for each frame.

    `tta` averages over zooms and the plan's flips. `ensemble` holds further (plan, network) pairs to average with.
    """

    def __init__(
        self,
        *,
        plan: Plan,
        device: str | torch.device = "auto",
        engine: str = "auto",
        precision: str = "auto",
        tta: bool = False,
        ensemble: Sequence[tuple[Plan, nn.Module]] = (),
    ) -> None:
        for name, value, allowed in (("engine", engine, ENGINES), ("precision", precision, PRECISIONS)):
            if value not in allowed:
                raise OptionError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        for (other, _), field in product(ensemble, _ENSEMBLE_AGREES_ON):
            if getattr(other, field) != getattr(plan, field):
                raise BundleError(f"An ensemble's plans must agree on {field}, but differ.")
        self.plan, self.device, self.ensemble = plan, choose_device(device), list(ensemble)
        self.engine, self.precision, self.tta = engine, precision, tta
        self._engines: dict[nn.Module, tuple[int, Engine]] = {}
        self._scores_at_once = _SCORES_AT_ONCE.get(self.device.type, _SCORES_AT_ONCE_ON_GPU)

    def __call__(  # type: ignore[override]
        self, inputs: Tensor, network: nn.Module, *, probabilities: np.ndarray | None = None, **_: Any
    ) -> MetaTensor:
        """`probabilities`, a zeroed uint8 array (classes, I, J, K), receives those of a one-frame scan."""
        images = [inputs[index] for index in range(len(inputs))]
        members = [(self.plan, network), *self.ensemble]
        with eval_mode(*(member for _, member in members)):
            engines = [(plan, self._engine(member, plan)) for plan, member in members]
            maps = [self._label_frames(tensor_to_scan(image), engines, probabilities) for image in images]
        labels = torch.from_numpy(maps[0][None] if len(maps) == 1 else np.stack(maps))
        return MetaTensor(labels.reshape(*labels.shape[:2], *inputs.shape[2:])).copy_meta_from(inputs)

    def _engine(self, network: nn.Module, plan: Plan) -> Engine:
        edits = sum(tensor._version for tensor in network.state_dict().values())  # a caller may load other weights
        if network not in self._engines or self._engines[network][0] != edits:
            engine = make_engine(
                network, plan.network_channels, device=self.device, name=self.engine, precision=self.precision
            )
            self._engines[network] = (edits, engine)
        return self._engines[network][1]

    def _label_frames(
        self, scan: Scan, engines: list[tuple[Plan, Engine]], probabilities: np.ndarray | None
    ) -> np.ndarray:
        step = self.plan.channels
        labels = np.zeros_like(scan.voxels[::step], dtype=self.plan.label_dtype)
        for frame in range(len(labels)):
            one = replace(scan, voxels=scan.voxels[frame * step : (frame + 1) * step])
            outputs = [labels[frame : frame + 1], *([] if probabilities is None else [probabilities])]
            plane = best_plane(one, self.plan)
            if needs_reformat(one, self.plan):
                upright = reformat(one, self.plan)
                results = [np.zeros((len(out), *upright.voxels.shape[1:]), out.dtype) for out in outputs]
                self._stream(upright, plane, engines, *results)
                for result, out in zip(results, outputs, strict=True):
                    resample(result, upright.affine, out, one.affine, order=0)
            else:
                self._stream(one, plane, engines, *outputs)
        return labels

    def _stream(
        self,
        scan: Scan,
        plane: str,
        engines: list[tuple[Plan, Engine]],
        labels: np.ndarray,
        probabilities: np.ndarray | None = None,
    ) -> None:
        axes = SliceAxes.of(scan, plane)
        view = axes.view(scan.voxels)
        if probabilities is not None:
            probabilities[0] = 255
        if (box := working_box(view, axes, self.plan)) is None:
            return
        inside, place = overlap(box[1:], view.shape[2:])
        size = box_shape(box[1:])
        per_slice = max(self.plan.classes, 4) * max(math.prod(size), math.prod(planned_size(size, axes, self.plan)))
        start, opinions = box[0].start, self._opinions(view, box, axes, engines)
        while start < box[0].stop:
            stop = min(box[0].stop, start + max(2, self._scores_at_once // per_slice // 2 * 2))
            try:
                scores = _mean_scores(opinions, np.arange(start, stop), size)[:, :, place[0], place[1]]
                # max() is many times faster than argmax() across channels.
                best = scores.max(1).indices.to(getattr(torch, self.plan.label_dtype)).cpu().numpy()
            except torch.OutOfMemoryError as error:
                if stop - start <= 2:
                    raise InputError("it does not fit in the GPU's memory. Pass --device cpu.") from error
                self._scores_at_once = (stop - start) // 2 * per_slice
                continue
            axes.view(labels)[0, start:stop, inside[0], inside[1]] = best
            if probabilities is not None:
                levels = (scores * 255).round().byte().transpose(0, 1).cpu().numpy()
                axes.view(probabilities)[:, start:stop, inside[0], inside[1]] = levels
            start = stop

    def _opinions(
        self, view: np.ndarray, box: Box, axes: SliceAxes, engines: list[tuple[Plan, Engine]]
    ) -> list[BlendedScores]:
        """A source of probabilities, on its network's pixels, for each member and each of its augmentations."""

        def score(plan: Plan, engine: Engine, zoom: float, flip: list[int], slices: np.ndarray) -> Tensor:
            wanted = with_neighbours(slices, box[0].start, box[0].stop - 1, axes.spacing[0], plan)
            needed, places = np.unique(wanted, return_inverse=True)
            resized = resize(cut(view, needed, box).to(self.device), planned_size(box_shape(box[1:]), axes, plan, zoom))
            inputs = resized[torch.from_numpy(places)].flatten(1, 2)
            return slice_probabilities(inputs.flip(flip), engine, plan).flip(flip)

        return [
            BlendedScores(partial(score, plan, engine, zoom, flip), box[0], plan.blend_mm / axes.spacing[0])
            for plan, engine in engines
            for zoom in (_TTA_ZOOMS if self.tta else _TTA_ZOOMS[:1])
            for flip in ([], *([axis + 2] for axis in plan.flips if self.tta))
        ]


def _mean_scores(opinions: list[BlendedScores], slices: np.ndarray, size: tuple[int, ...]) -> Tensor:
    total = resize(opinions[0](slices), size)
    for opinion in opinions[1:]:
        total.add_(resize(opinion(slices), size))
    return total if len(opinions) == 1 else total.div_(len(opinions))
