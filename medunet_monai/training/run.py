"""One training run: its checked options, its data and its plan."""

import hashlib
import logging
import math
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.phantom import phantom_set
from medunet_monai.datasets.split import resolve_fold, split
from medunet_monai.errors import OptionError
from medunet_monai.plan import Plan
from medunet_monai.ranks import from_all_ranks, join_ranks
from medunet_monai.training.folder import RunFolder, fresh_folder
from medunet_monai.training.planning import make_plan

DEFAULT_EPOCHS = 300
PHANTOM_EPOCHS = 20
MAY_CHANGE_ON_RESUME = ("bundle_root", "dataset_dir", "output_dir", "device", "compile", "cuda_graphs")
logger = logging.getLogger(__name__)


def _check_number(name: str, value: Any, *, whole: bool = True, zero: bool = False) -> None:
    number = type(value) in ((int,) if whole else (int, float)) and math.isfinite(value)
    if value is not None and not (number and (value > 0 or (zero and value == 0))):
        kind = "a whole number" if whole else "a number"
        raise OptionError(f"{name} must be {kind} {'from' if zero else 'above'} 0, not {value!r}.")


class TrainingRun:
    """Checks the options and the folders first; only then reads the data, checks it and makes the plan."""

    def __init__(
        self,
        *,
        config: Mapping[str, Any],
        bundle_root: str | Path,
        dataset_dir: str | Path | None = None,
        output_dir: str | Path | None = None,
        epochs: int | None = None,
        max_minutes: float | None = None,
        fold: int | str | None = None,
        folds: int = 5,
        hold_out: str | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        plan_overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.started = time.monotonic()
        _check_number("epochs", epochs)
        _check_number("max_minutes", max_minutes, whole=False)
        _check_number("seed", seed, zero=True)
        _check_number("batch_size", batch_size)
        if not isinstance(overrides := plan_overrides or {}, Mapping):
            raise OptionError(f"plan_overrides must map fields to values, not {overrides!r}.")
        Plan.check_names(overrides)
        if "" in (dataset_dir, output_dir):
            raise OptionError("dataset_dir and output_dir must name folders, but one is empty text.")
        self.config, self.bundle_root, self.seed = config, Path(bundle_root), seed
        self.rank, self.ranks = join_ranks()
        if self.rank:
            logging.getLogger("medunet_monai").setLevel(logging.WARNING)
        if output_dir is not None and self.rank == 0:
            RunFolder(Path(output_dir)).check_free()

        self.on_phantom = dataset_dir is None
        if dataset_dir is None:
            logger.info("No dataset_dir was given, so this run learns from a generated phantom, not from real scans.")
        dataset = phantom_set() if dataset_dir is None else open_dataset(Path(dataset_dir))
        self.fold, self.folds = resolve_fold(dataset, fold), folds
        split(dataset, fold=self.fold, folds=folds)  # a bad fold is named before any work
        sequences = sorted({case.sequence for case in dataset.cases} - {""})
        if hold_out is not None and (hold_out not in sequences or len(sequences) < 2):
            raise OptionError(
                f"hold_out must be one of several sequences. This set has: {', '.join(sequences) or 'none'}."
            )
        self.epochs = epochs or (None if max_minutes else PHANTOM_EPOCHS if self.on_phantom else DEFAULT_EPOCHS)

        self._open_folder(output_dir)
        self.dataset = check_dataset(dataset, self.cache_dir / "scans")
        self.training_cases, self.validation_cases = split(self.dataset, fold=self.fold, folds=folds)
        self.training_cases = [case for case in self.training_cases if case.sequence != hold_out]
        self.plan = make_plan(self.dataset, self.training_cases, overrides)
        self.dataset = replace(self.dataset, class_names=self.plan.class_names)
        logger.info(
            "%s: %d cases to train on and %d to validate on (fold %s).\nPlan:\n%s",
            *(self.dataset.title, len(self.training_cases), len(self.validation_cases), self.fold),
            "\n".join(f"  {key}: {value}" for key, value in self.plan.to_dict().items() if value not in (None, ())),
        )

    def _open_folder(self, output_dir: str | Path | None) -> None:
        self.close: Callable[[], Any] = lambda: None
        if self.rank == 0:
            self.folder = RunFolder(fresh_folder(self.bundle_root.name) if output_dir is None else Path(output_dir))
            held = ExitStack()
            held.callback(self.folder.claim().release)
            held.callback(self.folder.clear_cache)
            self.close = weakref.finalize(self, held.close)
            logger.info("Writing to %s. If the run is cut short, repeat it with this as output_dir.", self.folder.root)
        self.folder = from_all_ranks(getattr(self, "folder", None))[0]  # type: ignore[assignment]
        self.cache_dir = self.folder.cache / f"rank{self.rank}"

    @property
    def own_validation_cases(self) -> list[Any]:
        return self.validation_cases[self.rank :: self.ranks]

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the one that was cut short."""
        names = "\n".join(case.name for case in self.training_cases).encode(errors="backslashreplace")
        return {key: value for key, value in self.config.items() if key not in MAY_CHANGE_ON_RESUME} | {
            "plan": self.plan.to_dict(),
            "training cases": hashlib.sha256(names).hexdigest(),
            "ranks": self.ranks,
        }
