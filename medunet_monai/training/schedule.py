"""How far a run has come, in steps or in time, and the learning rate that follows from it."""

import math
import time
from typing import Any

from ignite.engine import Engine, Events
from torch.optim import Optimizer

from medunet_monai.errors import OptionError
from medunet_monai.ranks import from_all_ranks

UNLIMITED_EPOCHS = 10**7
_SHAPES = {
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda progress: 1.0,
    "tenths": lambda progress: 0.1 ** min(int(3 * progress), 2),
}


class Schedule:
    """Ends the run at the first of `epochs`, `steps` and `max_minutes`, with the rate's whole course behind it.

    The minutes count from `started`, a `time.monotonic()`, and leave `reserve` seconds for the last validation.
    """

    def __init__(
        self,
        *,
        optimizer: Optimizer,
        epochs: int | None,
        steps: int | None = None,
        max_minutes: float | None = None,
        started: float | None = None,
        shape: str = "cosine",
        warmup: float = 0.03,
    ) -> None:
        if shape not in _SHAPES:
            raise OptionError(f"The schedule's shape must be one of {', '.join(_SHAPES)}, not {shape!r}.")
        self.optimizer, self.shape, self.warmup = optimizer, shape, warmup
        self.max_epochs, self.steps = epochs or UNLIMITED_EPOCHS, steps
        self.seconds = None if max_minutes is None else 60 * max_minutes
        self.started = time.monotonic() if started is None else started
        self.peak_rates = [group["lr"] for group in optimizer.param_groups]
        self.sets_rate = True  # unless a scheduler from elsewhere does
        self.progress = self.time_progress = self.reserve = self._last_step = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def state_dict(self) -> dict[str, Any]:
        return {"elapsed": self.elapsed, "progress": self.progress, "time_progress": self.time_progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.started = time.monotonic() - state["elapsed"]
        self.progress, self.time_progress = state["progress"], state["time_progress"]

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self.set_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.advance)

    def set_rate(self) -> None:
        if not self.sets_rate:
            return
        warmth = min(1.0, 0.1 + 0.9 * self.progress / self.warmup) if self.warmup else 1.0
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * warmth * _SHAPES[self.shape](self.progress)

    def advance(self, engine: Engine) -> None:
        if self.seconds is not None:
            # Each step takes its share of the time that is left, so loading and compiling skip none of the course.
            now = self.elapsed
            step = now - self._last_step if self._last_step else 0.0
            left = self.seconds - min(self.reserve, self.seconds / 4) - now
            share = 1.0 if left <= 0 else step / (step + left)
            self.time_progress = max(from_all_ranks(1 - (1 - self.time_progress) * (1 - share)))
            self._last_step = now
        steps = (engine.state.max_epochs or self.max_epochs) * (engine.state.epoch_length or 1)
        self.progress = min(1.0, max(engine.state.iteration / min(steps, self.steps or steps), self.time_progress))
        if self.progress >= 1 and engine.state.iteration < steps:
            engine.terminate()


class Occasionally:
    """Says when a chore is due again, so that it takes no more than `share` of the time. All ranks agree."""

    def __init__(self, share: float) -> None:
        self.share, self.cost, self._due = share, 0.0, 0.0

    def due(self) -> bool:
        return from_all_ranks(time.monotonic() >= self._due)[0]

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.cost = time.monotonic() - self._began
        self._due = self._began + self.cost / self.share if self.share else math.inf
