"""The slice-streaming inferer. Scores for a whole volume never exist at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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

from medunet_monai.devices import choose_device
from medunet_monai.errors import BundleError, InputError
from medunet_monai.inference.backends.choice import Backend, check_options, make_backend
from medunet_monai.inference.certainty import Measures
from medunet_monai.inference.roll import label_any_roll
from medunet_monai.inference.streaming import Member, StreamSettings, stream_labels
from medunet_monai.inference.upright import carry_back, needs_reformat, reformat
from medunet_monai.io.tensor import tensor_to_scan
from medunet_monai.io.zeros import lazy_zeros_like
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.axes import SliceAxes
from medunet_monai.preprocessing.intensity import ScaledView, View, scale_intensity
from medunet_monai.preprocessing.planes import best_axes
from medunet_monai.preprocessing.transforms import UNSCALED
from medunet_monai.scan import Scan

CONFIDENCE = "confidence"  # in a label map's meta: each of `Certainty`'s measures, as (frames, classes)
_SCORES_AT_ONCE = {"cpu": 2**22}
_SCORES_AT_ONCE_ON_GPU = 2**26
_FEWEST_SCORES_AT_ONCE = 2**16
_ENSEMBLE_AGREES_ON = ("class_names", "channels", "modalities", "planes", "scaling", "intensity_range", "skip_air")


class SliceStreamInferer(Inferer):
    """Turns scaled scans (B, C, I, J[, K]) into label maps on the same grids, a channel for each frame.

    `tta` averages over zooms and the plan's flips. `ensemble` holds further (plan, network) pairs to average with.
    `every_slice` also scores the thin slices and the empty stretches that the plan lets it pass over.
    """

    def __init__(
        self,
        *,
        plan: Plan,
        device: str | torch.device = "auto",
        engine: str = "auto",
        precision: str = "auto",
        tta: bool = False,
        every_slice: bool = False,
        ensemble: Sequence[tuple[Plan, nn.Module]] = (),
    ) -> None:
        self.plan, self.device, self.ensemble = plan, choose_device(device), list(ensemble)
        check_options(device=self.device, engine=engine, precision=precision)
        for (other, _), field in product(ensemble, _ENSEMBLE_AGREES_ON):
            if getattr(other, field) != getattr(plan, field):
                values = f"{getattr(plan, field)} and {getattr(other, field)}"
                raise BundleError(f"An ensemble's plans must agree on {field}, but have {values}.")
        self.engine, self.precision, self.tta, self.every_slice = engine, precision, tta, every_slice
        self._backends: dict[nn.Module, tuple[int, Backend]] = {}
        self._scores_at_once = _SCORES_AT_ONCE.get(self.device.type, _SCORES_AT_ONCE_ON_GPU)

    def __call__(  # type: ignore[override]
        self, inputs: Tensor, network: nn.Module, *, probabilities: np.ndarray | None = None, **_: Any
    ) -> MetaTensor:
        """`probabilities`, a zeroed uint8 array (classes, I, J, K), receives those of a one-frame scan."""
        scans = [tensor_to_scan(inputs[index], self.plan.channels) for index in range(len(inputs))]
        unscaled = isinstance(inputs, MetaTensor) and UNSCALED in inputs.meta
        with self._members(network) as members:
            maps, measures = zip(*(self._label(scan, unscaled, members, probabilities) for scan in scans), strict=True)
        labels = torch.from_numpy(maps[0][None] if len(maps) == 1 else np.stack(maps))
        result = MetaTensor(labels.reshape(*labels.shape[:2], *inputs.shape[2:])).copy_meta_from(inputs)
        result.meta.pop(UNSCALED, None)
        result.meta[CONFIDENCE] = _stacked(measures) if result.is_batch else measures[0]
        return result

    def warm_up(self, network: nn.Module) -> None:
        """Compiles the networks now, say while the first scan is being read, and not at the first call."""
        with self._members(network):
            pass

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backends": {}}  # compiled networks can be neither copied nor pickled

    @contextmanager
    def _members(self, network: nn.Module) -> Iterator[list[Member]]:
        networks = [(self.plan, getattr(network, "predictor", network)), *self.ensemble]  # MONAI Deploy wraps it
        with eval_mode(*(member for _, member in networks)):
            yield [(plan, self._backend(member, plan)) for plan, member in networks]

    def _backend(self, network: nn.Module, plan: Plan) -> Backend:
        edits = sum(tensor._version for tensor in network.state_dict().values())  # a caller may load other weights
        if network not in self._backends or self._backends[network][0] != edits:
            backend = make_backend(network, plan, device=self.device, engine=self.engine, precision=self.precision)
            self._backends[network] = (edits, backend)
        return self._backends[network][1]

    def _label(
        self, scan: Scan, unscaled: bool, members: list[Member], probabilities: np.ndarray | None
    ) -> tuple[np.ndarray, Measures]:
        step, axes, measures = self.plan.channels, best_axes(scan, self.plan), []
        labels = lazy_zeros_like(scan.voxels[::step], self.plan.label_dtype)
        for frame in range(len(labels)):
            one = replace(scan, voxels=scan.voxels[frame * step : (frame + 1) * step])
            outputs = [labels[frame : frame + 1], *([] if probabilities is None else [probabilities])]
            if needs_reformat(axes, self.plan):
                scaled = replace(one, voxels=scale_intensity(one, self.plan)) if unscaled else one
                measures.append(self._label_upright(scaled, axes.plane, members, outputs))
            else:
                view = ScaledView(one, self.plan, axes) if unscaled else axes.view(one.voxels)
                measures.append(self._label_view(view, axes, members, outputs))
        return labels, _stacked(measures)

    def _label_upright(self, scan: Scan, plane: str, members: list[Member], outputs: list[np.ndarray]) -> Measures:
        upright = reformat(scan, plane, self.plan)
        axes = SliceAxes.of(upright, plane)
        results = [np.zeros((len(out), *upright.voxels.shape[1:]), out.dtype) for out in outputs]
        measures = self._label_view(axes.view(upright.voxels), axes, members, results)
        for result, out in zip(results, outputs, strict=True):
            carry_back(result, upright.affine, out, scan.affine)
        return measures

    def _label_view(self, view: View, axes: SliceAxes, members: list[Member], outputs: list[np.ndarray]) -> Measures:
        outputs = [axes.view(output) for output in outputs]
        return label_any_roll(partial(self._stream, view, axes, outputs), members, outputs[0][0], axes)

    def _stream(self, view: View, axes: SliceAxes, outputs: list[np.ndarray], members: list[Member]) -> Measures:
        """Starts again with fewer slices at once whenever the device's memory runs out."""
        while True:
            settings = StreamSettings(self.device, self._scores_at_once, self.tta, self.every_slice)
            try:
                return stream_labels(view, axes, members, settings, *outputs)
            except torch.OutOfMemoryError as error:
                if self._scores_at_once <= _FEWEST_SCORES_AT_ONCE:
                    raise InputError("it does not fit in the GPU's memory. Pass --device cpu.") from error
                self._scores_at_once //= 4
                outputs[0].fill(0)


def _stacked(measures: Sequence[Measures]) -> Measures:
    return {name: np.stack([one[name] for one in measures]) for name in measures[0]}
