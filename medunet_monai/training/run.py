"""One training run: its checked options, its data and its plan."""

import hashlib
import logging
import math
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from medunet_monai.bundle.load import load_plan
from medunet_monai.class_names import match_classes
from medunet_monai.datasets.check import check_dataset
from medunet_monai.datasets.classes import without_unmarked
from medunet_monai.datasets.phantom import phantom_set
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.split import resolve_fold
from medunet_monai.devices import choose_device
from medunet_monai.errors import OptionError
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.plan import Plan
from medunet_monai.ranks import from_all_ranks, join_ranks
from medunet_monai.training.data import TrainingData, deal, joint_classes, open_sets
from medunet_monai.training.folder import RunFolder, fresh_folder
from medunet_monai.training.model_labels import with_model_labels
from medunet_monai.training.network import build_network, fitted_to
from medunet_monai.training.planning import make_plan
from medunet_monai.training.settings import settings_of, stopped_settings

DEFAULT_EPOCHS = 300
PHANTOM_STEPS, PHANTOM_BATCH_SIZE = 130, 6
logger = logging.getLogger(__name__)


def _check_number(name: str, value: Any, *, whole: bool = True, zero: bool = False) -> None:
    number = type(value) in ((int,) if whole else (int, float)) and math.isfinite(value)
    if value is not None and not (number and (value > 0 or (zero and value == 0))):
        kind = "a whole number" if whole else "a number"
        raise OptionError(f"{name} must be {kind} {'from' if zero else 'above'} 0, not {value!r}.")


class TrainingRun:
    """Checks the options and the folders first; only then reads the data, checks it and makes the plan.

    `docs/training.md` describes the options.
    """

    def __init__(
        self,
        *,
        config: Mapping[str, Any],
        bundle_root: str | Path,
        dataset_dir: str | Path | Sequence[str | Path] | None = None,
        output_dir: str | Path | None = None,
        classes: Sequence[str] | None = None,
        shares: Sequence[float] | None = None,
        label_with: str | Path | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        max_minutes: float | None = None,
        fold: int | str | None = None,
        folds: int = 5,
        hold_out: str | None = None,
        test: bool = True,
        seed: int = 0,
        batch_size: int | None = None,
        finetune: bool = False,
        new_head: bool = False,
        keep_classes: bool = True,
        replan: bool = False,
        plan_overrides: Mapping[str, Any] | None = None,
        device: Any = "auto",
        trust: bool = False,
    ) -> None:
        self.started = time.monotonic()
        for name, value in (("epochs", epochs), ("steps", steps), ("batch_size", batch_size)):
            _check_number(name, value)
        _check_number("max_minutes", max_minutes, whole=False)
        _check_number("seed", seed, zero=True)
        if not isinstance(overrides := plan_overrides or {}, Mapping):
            raise OptionError(f"plan_overrides must map fields to values, not {overrides!r}.")
        Plan.check_names(overrides)
        if output_dir == "":
            raise OptionError("output_dir must name a folder, but is empty text.")
        if new_head and not finetune:
            raise OptionError("new_head is for fine-tuning. Add finetune, or leave it out.")
        self.config, self.bundle_root, self.seed = config, Path(bundle_root), seed
        self.scores_test_cases, self._trust, self.device = test, trust, choose_device(device)
        self.rank, self.ranks = join_ranks()
        if self.rank:
            logging.getLogger("medunet_monai").setLevel(logging.WARNING)
        if output_dir is not None and self.rank == 0:
            RunFolder(Path(output_dir)).check_free()

        self.on_phantom = dataset_dir is None
        if dataset_dir is None:
            logger.info("No dataset_dir was given, so this run learns from a generated phantom, not from real scans.")
        sets = _renamed([phantom_set()] if dataset_dir is None else open_sets(dataset_dir, classes), overrides)
        _check_choices(sets, fold=fold, folds=folds, hold_out=hold_out, shares=shares)
        self.fold = resolve_fold(sets[0], fold) if len(sets) == 1 else 0 if fold is None else fold
        self.folds, self.epochs, self.steps = folds, epochs, steps
        if not (epochs or steps or max_minutes):
            self.epochs, self.steps = (None, PHANTOM_STEPS) if self.on_phantom else (DEFAULT_EPOCHS, None)
        default_batch_size = PHANTOM_BATCH_SIZE if self.on_phantom else None

        self.starting_plan = load_plan(self.bundle_root) if finetune else None
        self.labeller = None if label_with is None else Segmenter(label_with, trust=trust, device=device)
        inheritable = None if new_head else self.starting_plan
        if any(one.unlabelled for one in sets) and not (self.labeller or (keep_classes and _kept(inheritable, sets))):
            raise OptionError("A set has images but no labels. Name a bundle to label it with --label_with.")

        self._open_folder(output_dir)
        stopped = stopped_settings(self.folder)
        self.resumes, self.batch_size = bool(stopped), batch_size or stopped.get("batch_size") or default_batch_size
        plan = Plan.from_dict(stopped["plan"], self.folder.checkpoint) if stopped else None
        sets = [check_dataset(dataset, self.cache_dir / "scans") for dataset in sets]
        if len(sets) > 1 or _kept(inheritable, sets):
            # A class that a set lists but never marks would otherwise be unlearned from all else that knows it.
            sets = [without_unmarked(dataset) for dataset in sets]
        kept, fallback = _kept(inheritable, sets), self.labeller.plan.class_names if self.labeller else ()
        names = plan.class_names if plan else joint_classes(sets, kept, fallback)
        self.keeps_head = bool(kept) and names[: len(kept)] == kept
        self.data = TrainingData.of(sets, names, fold=fold, folds=folds, hold_out=hold_out, shares=shares)
        logger.info("%s", self.data.describe())
        self._model_label(names, from_starting_weights=self.keeps_head and keep_classes)
        if plan is None:
            inherited = self.starting_plan if self.keeps_head and not replan else None
            showing = [case for case in self.data.training if not self.data.set_of(case).holds_none]
            values = _label_values(sets, names, inherited)
            if self.starting_plan and not self.starting_plan.context_mm:  # new neighbours would cost the first layers
                overrides = {"context_mm": (), **overrides}
            plan = make_plan(showing or self.data.training, names, {"label_values": values, **overrides}, inherited)
            plan = fitted_to(build_network(config, plan), plan)
        self.plan: Plan = plan
        logger.info("%s", _described(plan))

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

    def _model_label(self, names: tuple[str, ...], *, from_starting_weights: bool) -> None:
        """Unlabelled scans get the labeller's labels, and then the starting weights fill in the bundle's classes."""
        cases = self.data.training
        teachers = [self.labeller] if self.labeller else []
        if from_starting_weights and any(case.read().unknown_classes for case in cases):
            teachers.append(Segmenter(self.bundle_root, trust=self._trust, device=self.device))
            logger.info("The starting weights label the classes that the data leaves out, so that they stay learned.")
        for turn, teacher in enumerate(teachers):
            for place, case in enumerate(tqdm(cases, "Model-labelling", unit="case", delay=3, leave=False)):
                if teacher is not self.labeller or self.data.set_of(case).unlabelled:
                    cases[place] = with_model_labels(case, teacher, names, self.cache_dir / f"{turn}-{place}.npy")

    def own(self, cases: Sequence[Case]) -> list[Case]:
        """This rank's share."""
        return list(cases[self.rank :: self.ranks])

    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the one that was cut short."""
        cases = self.data.training
        return settings_of(self.config) | {
            "plan": self.plan.to_dict(),
            "training cases": _digest([case.name for case in cases]),
            "images and masks": _digest([str(case.digest) for case in cases]),
            "ranks": self.ranks,
        }


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()


def _renamed(sets: list[LabelledSet], overrides: Mapping[str, Any]) -> list[LabelledSet]:
    if "class_names" not in overrides:
        return sets
    names, own = tuple(overrides["class_names"]), sets[0].class_names
    if len(sets) > 1:
        raise OptionError("With several sets, rename classes with --classes, not in plan_overrides.")
    if len(names) != len(own):
        raise OptionError(f"class_names has {len(names)} names, but the labels have {len(own)} classes.")
    return [replace(sets[0], class_names=names)]


def _check_choices(
    sets: list[LabelledSet], *, fold: int | str | None, folds: int, hold_out: str | None, shares: Any
) -> None:
    """A choice that these sets do not offer is named before any of them is read."""
    for dataset in sets:
        deal(dataset, fold=fold, folds=folds, alone=len(sets) == 1)
    sequences = sorted({case.sequence for dataset in sets for case in dataset.cases} - {""})
    if hold_out is not None and (hold_out not in sequences or len(sequences) < 2):
        raise OptionError(f"hold_out must be one of several sequences. This set has: {', '.join(sequences) or 'none'}.")
    if shares is not None:
        if not isinstance(shares, list | tuple) or len(shares) != len(sets):
            raise OptionError(f"shares must hold a number for each of the {len(sets)} sets, not {shares!r}.")
        for share in shares:
            _check_number("Each of shares", share, whole=False)


def _kept(bundle: Plan | None, sets: list[LabelledSet]) -> tuple[str, ...]:
    """The bundle's classes, unless the sets have labels and share none of them."""
    if bundle is None:
        return ()
    labelled = [dataset for dataset in sets if not (dataset.holds_none or dataset.unlabelled)]
    shared = any(any(match_classes(dataset.class_names, bundle.class_names)) for dataset in labelled)
    return bundle.class_names if shared or not labelled else ()


def _label_values(sets: list[LabelledSet], names: tuple[str, ...], inherited: Plan | None) -> tuple[int, ...]:
    """Each class's number in the first set that labels them all, unless that is its index."""
    for dataset in sets:
        places = [place for place in match_classes(names, dataset.class_names) if place is not None]
        if len(places) == len(names):
            values = [(dataset.label_values or range(len(dataset.class_names)))[place] for place in places]
            return () if values == list(range(len(names))) else tuple(values)
    return inherited.label_values if inherited and inherited.classes == len(names) else ()


def _described(plan: Plan) -> str:
    lines = [f"  {key}: {value}" for key, value in plan.to_dict().items() if value not in (None, ())]
    for index, (value, name) in enumerate(zip(plan.label_values, plan.class_names, strict=False)):
        lines.append(f"{name} is {value} in the set's masks, and {index} in this bundle's label maps.")
    return "\n".join(["Plan:", *lines])
