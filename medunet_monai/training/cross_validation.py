"""Training several networks on the same folds, and comparing them."""

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from medunet_monai.bundle.layout import SHIPPED, WEIGHTS, read_json, shipped_overlays
from medunet_monai.class_names import match_classes
from medunet_monai.configs.opening import open_config
from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import Case, LabelledSet
from medunet_monai.datasets.split import fold_count, resolve_fold
from medunet_monai.errors import OptionError, OutputError
from medunet_monai.evaluation.comparison import Comparison, NetworkResult, compare
from medunet_monai.evaluation.scoring import Score, read_scores
from medunet_monai.figures.side_by_side import write_side_by_side
from medunet_monai.inference.segmenter import Segmenter
from medunet_monai.io.atomic import write_text
from medunet_monai.plan import Plan
from medunet_monai.ranks import from_all_ranks, join_ranks
from medunet_monai.store.locate import locate
from medunet_monai.training.data import deal
from medunet_monai.training.folder import RunFolder
from medunet_monai.training.launch import train
from medunet_monai.training.settings import as_stored, changed_settings, settings_of

_SHOWN_CASES = 4
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Entrant:
    folder: Path
    bundle: str | Path
    overlays: tuple[str | Path, ...]
    config: Mapping[str, Any]

    def seeds(self, asked: Sequence[int]) -> Sequence[int]:
        return asked or [self.config["seed"]]

    def run(self, fold: int | str, seed: int) -> RunFolder:
        return RunFolder(self.folder / (f"fold_{fold}" + ("" if seed == self.config["seed"] else f"_seed_{seed}")))


def crossval(
    dataset_dir: str | Path,
    output_dir: str | Path,
    networks: Sequence[str | Path] = (),
    *,
    bundle: str | Path = "mu_net",
    fold: int | str | Sequence[int | str] = (),
    seeds: int | Sequence[int] = (),
    overlays: Sequence[str | Path] = (),
    trust: bool = False,
    **options: Any,
) -> Comparison | None:
    """Train each network on every fold, or on those in `fold`, and write the table and picture. Rank 0 returns it.

    A network is a bundle, or an overlay on `bundle`. `seeds` lists the seeds to repeat each run with, or counts them
    from 0. Finished runs are kept, so the same call resumes.
    """
    root, dataset = Path(output_dir), open_dataset(dataset_dir, classes=options.get("classes"))
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    named = [networks] if isinstance(networks, str | Path) else networks or [bundle]
    entrants = [_entrant(network, root, bundle, overlays, trust, options) for network in named]
    if len({entrant.folder.name.lower() for entrant in entrants}) < len(entrants):
        raise OptionError("Two of the networks have one name. Rename a file or folder.")
    if len(counts := {fold_count(dataset, entrant.config["folds"]) for entrant in entrants}) > 1:
        raise OptionError("The networks' configs ask for different numbers of folds. Give one with --folds.")
    count = counts.pop()
    asked = [fold] if isinstance(fold, int | str) else fold or range(count)
    folds = list(dict.fromkeys(resolve_fold(dataset, one) for one in asked))
    held_out = [validation or test for _, validation, test in (deal(dataset, fold=one, folds=count) for one in folds)]
    if "all" in folds or not all(held_out):
        raise OptionError("That fold holds nothing out, so it cannot be scored. Leave out --fold to run every fold.")
    leads = join_ranks()[0] == 0
    for entrant in entrants if leads else ():
        _keep_settings(entrant, dataset)

    for one, entrant in product(folds, entrants):
        for seed in entrant.seeds(seeds):
            run = entrant.run(one, seed)
            if not from_all_ranks(run.finished)[0]:
                logger.info("\n%s, fold %s, seed %d", entrant.folder.name, one, seed)
                # Test cases are scored only where they are all that a published split holds out.
                changes = options | {"fold": one, "seed": seed, "test": one == "published"}
                train(dataset_dir, run.root, entrant.bundle, overlays=entrant.overlays, trust=trust, **changes)
    if not leads:
        return None
    shown = held_out[0][:: max(1, len(held_out[0]) // _SHOWN_CASES)][:_SHOWN_CASES]
    with FileLock(root / ".lock"):  # other networks or folds may be running into the same folder
        return _report(root, entrants, folds, seeds, dataset, shown, trust or "_target_" in str(options))


def _entrant(
    network: str | Path,
    root: Path,
    bundle: str | Path,
    overlays: Sequence[str | Path],
    trust: bool,
    options: Mapping[str, Any],
) -> _Entrant:
    path = Path(network)
    if network in shipped_overlays() or path.suffix.lower() == ".json":
        name, overlays = path.stem, (*overlays, network)
    elif network in SHIPPED or path.exists() or "://" in str(network):
        name, bundle = path.stem if path.is_file() else path.resolve().name, network
    else:
        known = ", ".join([*SHIPPED, *shipped_overlays()])
        raise OptionError(f"There is no network {network}. Give a bundle, a JSON overlay, or one of {known}.")
    config = open_config(bundle, "train", trust=trust, overlays=overlays, options=options).get()
    return _Entrant(folder=root / name, bundle=bundle, overlays=tuple(overlays), config=config)


def _keep_settings(entrant: _Entrant, dataset: LabelledSet) -> None:
    """Folds that were trained in different ways must never share a mean."""
    names = "\n".join(case.name for case in dataset.cases).encode(errors="backslashreplace")
    settings = settings_of(entrant.config)
    settings["cases"] = hashlib.sha256(names).hexdigest()
    if settings["finetune"]:
        settings["weights"] = hashlib.sha256((locate(entrant.bundle) / WEIGHTS).read_bytes()).hexdigest()
    path = entrant.folder / "settings.json"
    runs = [RunFolder(folder) for folder in entrant.folder.glob("fold_*")]
    if not path.exists() and entrant.folder.exists() and any(entrant.folder.iterdir()):
        raise OutputError(f"{entrant.folder} already holds other files. Choose another output_dir.")
    if not any(run.finished or run.checkpoint.exists() for run in runs):
        write_text(path, json.dumps(as_stored(settings)))
    if changed := changed_settings(read_json(path), settings):
        raise OptionError(
            f"{entrant.folder} holds folds with other settings: {', '.join(changed)}. "
            "Repeat their command, or choose another output_dir."
        )


def _scores(run: RunFolder) -> list[Score]:
    return read_scores(run.scores) or read_scores(run.test_scores)


def _report(
    root: Path,
    entrants: list[_Entrant],
    folds: list[int | str],
    seeds: list[int],
    dataset: LabelledSet,
    shown: list[Case],
    trust: bool,
) -> Comparison:
    cases = [case.read() for case in shown]
    results, labels = [], [dict[str, np.ndarray]() for _ in cases]
    for entrant in entrants:
        name, options = entrant.folder.name, {key: entrant.config[key] for key in ("device", "precision")}
        # The user's own overlays and options may have put code into the fold's configs.
        segmenter = Segmenter(
            entrant.run(folds[0], entrant.seeds(seeds)[0]).root, trust=trust or bool(entrant.overlays), **options
        )
        numbers = np.array([place or 0 for place in match_classes(segmenter.plan.class_names, dataset.class_names)])
        for _ in range(2):  # the first pass readies the engine for each size
            began = time.perf_counter()
            for case, by_network in zip(cases, labels, strict=True):
                by_network[name] = numbers[segmenter.label_scan(case.scan)]
        results.append(
            NetworkResult(
                name=name,
                seconds_per_case=(time.perf_counter() - began) / len(cases),
                seeds=[[_scores(entrant.run(fold, seed)) for fold in folds] for seed in entrant.seeds(seeds)],
                parameters=sum(tensor.numel() for tensor in segmenter.network.parameters()),
            )
        )
    comparison = compare(results)
    comparison.write(root)
    plan = Plan(class_names=dataset.class_names, plane=segmenter.plan.plane)
    write_side_by_side(list(zip(cases, labels, strict=True)), plan, root / "comparison.png")
    return comparison
