"""Saving a run at the end of an epoch and after its last step, and resuming it from there."""

import logging
from collections.abc import Mapping
from typing import Any

from ignite.engine import Engine, Events

from medunet_monai.errors import OptionError
from medunet_monai.io.weights import read_tensors, write_tensors
from medunet_monai.plan import FORMAT_VERSION
from medunet_monai.ranks import join_ranks
from medunet_monai.training.run import TrainingRun
from medunet_monai.training.schedule import Occasionally
from medunet_monai.training.settings import as_stored, changed_settings

logger = logging.getLogger(__name__)


class Checkpoints:
    """`parts` have `state_dict` and `load_state_dict`. A run resumes only with the settings that it began with."""

    def __init__(
        self, *, run: TrainingRun, parts: Mapping[str, Any], batch_size: int, time_share: float = 0.02
    ) -> None:
        self.path, self.parts = run.folder.checkpoint, dict(parts)
        self.settings = as_stored(run.settings() | {"batch_size": batch_size})
        self.chore = Occasionally(time_share)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED | Events.TERMINATE, self._save)

    def _resume(self, engine: Engine) -> None:
        if not self.path.exists():
            return
        saved = read_tensors(self.path)
        if changed := changed_settings(saved["settings"], self.settings):
            raise OptionError(
                f"{self.path.parents[1]} holds an unfinished run with other settings: {', '.join(changed)}. "
                "Repeat its command to resume it, or choose another output_dir."
            )
        for name, part in self.parts.items():
            if name in saved["parts"]:
                part.load_state_dict(saved["parts"][name])
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
        logger.info("Resuming after epoch %d.", saved["epoch"])
        if saved.get("stopped"):
            engine.terminate()

    def _save(self, engine: Engine) -> None:
        is_last = engine.should_terminate or engine.state.epoch == engine.state.max_epochs
        if (self.chore.due() or is_last) and join_ranks()[0] == 0:
            with self.chore:
                content = {
                    "format_version": FORMAT_VERSION,
                    "settings": self.settings,
                    "epoch": engine.state.epoch,
                    "iteration": engine.state.iteration,
                    "stopped": engine.should_terminate,
                    "parts": {name: part.state_dict() for name, part in self.parts.items()},
                }
                write_tensors(content, self.path)
