"""MONAI's supervised trainer, with a trial before the first step and a plain word on any part that fails."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import SupervisedTrainer
from monai.handlers import LrScheduleHandler
from monai.inferers import Inferer
from torch import Tensor, nn

from medunet_monai.configs.failures import is_news, naming_failures
from medunet_monai.devices import choose_device, mixed_precision
from medunet_monai.errors import OptionError
from medunet_monai.training.batches import SliceBatches
from medunet_monai.training.forward import as_a_trial
from medunet_monai.training.step_loss import step_loss
from medunet_monai.training.validator import is_ours

_TRIAL_WINDOWS = 2
_NEEDED = ("schedule", "validation", "bundle")


class SliceTrainer(SupervisedTrainer):
    """`built_in` holds our handlers by name. `train_handlers` run after those, and before the bundle is written.

    Other arguments are `SupervisedTrainer`'s. Outputs are decollated as there if a part from elsewhere may read them:
    it makes the CPU wait for a GPU at each step.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        max_epochs: int,
        train_data_loader: SliceBatches,
        network: nn.Module,
        inferer: Inferer,
        loss_function: Callable[..., Tensor],
        optimizer: torch.optim.Optimizer,
        built_in: Mapping[str, Any],
        train_handlers: Sequence[Any] = (),
        epoch_length: int | None = None,
        postprocessing: Any = None,
        key_train_metric: dict[str, Any] | None = None,
        additional_metrics: dict[str, Any] | None = None,
        accumulation_steps: int = 1,
        optim_set_to_none: bool = True,
    ) -> None:
        if missing := [name for name in _NEEDED if name not in built_in]:
            raise OptionError(f"train::built_in::{missing[0]} cannot be turned off: a run needs it.")
        self.loss, self.built_in = loss_function, built_in
        metrics = [*(key_train_metric or {}).values(), *(additional_metrics or {}).values()]
        readers = [part for part in (*train_handlers, *metrics, postprocessing) if part is not None]
        self._parts = [network, inferer, loss_function, optimizer, *readers]
        for place, handler in enumerate(train_handlers):
            if isinstance(handler, LrScheduleHandler):
                built_in["schedule"].sets_rate = False
                if "checkpoints" in built_in:
                    built_in["checkpoints"].parts[f"scheduler {place}"] = handler.lr_scheduler
        super().__init__(
            device=choose_device(device),
            max_epochs=max_epochs,
            epoch_length=epoch_length or train_data_loader.epoch_length,
            train_data_loader=train_data_loader,
            network=network,
            inferer=inferer,
            loss_function=self._step_loss,
            optimizer=optimizer,
            postprocessing=postprocessing,
            key_train_metric=key_train_metric,
            additional_metrics=additional_metrics,
            decollate=bool(readers),
            accumulation_steps=accumulation_steps,
            optim_set_to_none=optim_set_to_none,
        )
        self.logger.addFilter(is_news)
        ours = [handler for name, handler in built_in.items() if name != "bundle"]
        for handler in (*ours, *train_handlers, built_in["bundle"]):
            if hasattr(handler, "set_trainer"):  # a config cannot give it the trainer, which refers to it in turn
                handler.set_trainer(self)
            handler.attach(self)

    def _step_loss(self, output: Any, label: Tensor) -> Tensor:
        return step_loss(self.loss, output, label, self.state.batch.get("unknown_classes"))

    def run(self) -> None:  # type: ignore[override]  # as MONAI's Trainer does
        validation, device = self.built_in["validation"], self.state.device
        foreign = [part for part in (*self._parts, *validation.validator.foreign_parts) if not is_ours(part)]
        # Each step seeds torch, and the caller's random numbers are not ours to change.
        with naming_failures(foreign), torch.random.fork_rng([device] if device.type == "cuda" else []):
            self._try_a_step()
            validation.try_out()
            super().run()

    def _try_a_step(self) -> None:
        batches: SliceBatches = self.data_loader  # type: ignore[assignment]
        canvases = batches.canvases(np.random.default_rng(0), _TRIAL_WINDOWS)
        batches.augmentation.try_out(canvases)
        self.state.batch = batch = batches.for_network(batches.augmentation(canvases))
        with as_a_trial(self.network.train()):
            with mixed_precision(self.state.device, getattr(self.inferer, "precision", "fp32"), training=True):
                output = self.network(batch["image"].to(memory_format=torch.channels_last))
            self._step_loss(output, batch["label"]).mean().backward()
