"""What a person watches: the progress bar, TensorBoard and the picture of the curves."""

import math
import sys
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import Tensor
from tqdm import tqdm

from medunet_monai.errors import DivergedError
from medunet_monai.figures.curves import write_curves
from medunet_monai.training.run import TrainingRun
from medunet_monai.training.schedule import Occasionally, Schedule

_BAR_STEPS = 10**6
_STEPS_PER_POINT = {"cpu": 5, "cuda": 50}  # reading a loss makes the CPU wait for a GPU


class History:
    """The loss and each class's validation Dice, by step."""

    def __init__(self) -> None:
        self.losses: list[tuple[int, float]] = []
        self.dice: list[tuple[int, dict[str, float]]] = []

    def state_dict(self) -> dict[str, Any]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.losses, self.dice = state["losses"], state["dice"]


class Monitor:
    def __init__(self, *, run: TrainingRun, history: History, schedule: Schedule) -> None:
        self.folder, self.leads = run.folder.private, run.rank == 0
        self.history, self.schedule = history, schedule
        self._recent: list[Tensor] = []
        self._drawing = Occasionally(0.01)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._epoch)
        engine.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, engine: Engine) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        self._logged = sum(0 < step < engine.state.iteration for step, _ in self.history.dice)
        self._board = SummaryWriter(str(self.folder / "tensorboard"), purge_step=engine.state.iteration, flush_secs=10)
        self._bar = tqdm(
            total=_BAR_STEPS,
            initial=round(_BAR_STEPS * self.schedule.progress),
            bar_format="Training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}",
            smoothing=0.02,
            miniters=0,
            mininterval=0.5 if sys.stderr.isatty() else 15,
        )

    def _step(self, engine: Engine) -> None:
        if self.leads and not hasattr(self, "_bar"):
            self._open(engine)
        output: Any = engine.state.output
        self._recent.append(torch.as_tensor((output[0] if isinstance(output, list) else output)["loss"]).detach())
        if len(self._recent) >= _STEPS_PER_POINT.get(self._recent[0].device.type, 50):
            self._log(engine)

    def _log(self, engine: Engine) -> None:
        step = engine.state.iteration
        if self._recent:
            loss = torch.stack(self._recent).mean().item()
            self._recent = []
            if not math.isfinite(loss):
                raise DivergedError(f"The loss became {loss} at step {step}. Start again with a lower learning_rate.")
            self.history.losses.append((step, loss))
        if not hasattr(self, "_bar"):
            return
        self._board.add_scalar("train/loss", self.history.losses[-1][1], step)
        self._board.add_scalar("train/learning_rate", self.schedule.optimizer.param_groups[0]["lr"], step)
        for when, dice in self.history.dice[self._logged :]:
            for name, value in dice.items():
                self._board.add_scalar(f"validation_dice/{name}", value, when)
        self._logged = len(self.history.dice)
        status = f"epoch {engine.state.epoch}, loss {self.history.losses[-1][1]:.3f}"
        if self.history.dice and (dice := self.history.dice[-1][1]):
            status += f", Dice {sum(dice.values()) / len(dice):.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(round(_BAR_STEPS * self.schedule.progress) - self._bar.n)

    def _epoch(self, engine: Engine) -> None:
        if self._drawing.due() and self.leads and self.history.losses:
            with self._drawing:
                write_curves(self.history.losses, self.history.dice, self.folder / "curves.png")

    def _close(self, engine: Engine) -> None:
        self._log(engine)
        if hasattr(self, "_bar"):
            self._bar.close()
            self._board.close()
        if self.leads:
            write_curves(self.history.losses, self.history.dice, self.folder / "curves.png")
