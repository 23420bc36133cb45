"""Networks that are trained alike on one set, each run in a process with a core to itself."""

import json
import logging
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any, NamedTuple

import torch
from nnunet_baseline import NnUNet

import medunet_monai
from medunet_monai.bundle.layout import read_metadata
from medunet_monai.evaluation.comparison import NetworkResult
from medunet_monai.process import reuse_freed_memory

NNUNET = "nnunet"
_NNUNET_BATCH = 2  # its least. The batch that it plans is for a GPU, and would allow only a few steps
LOSSES: dict[str, dict[str, Any]] = {
    "no_focal_term": {"loss::gamma": 0},
    "focal_term": {"loss::gamma": 2},
    "papers_loss": {"loss": {"_target_": "medunet_monai.GDLFocalLoss"}},
}


@dataclass(frozen=True)
class Contest:
    """`options` are `crossval`'s. Differences are from the first network."""

    dataset: str
    networks: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)


class Entry(NamedTuple):
    result: NetworkResult
    steps: int  # of a run, on average


@dataclass(frozen=True)
class Places:
    data: Path
    work: Path
    nnunet: Path  # a virtual environment


def enter(name: str, contest: Contest, network: str, places: Places) -> Entry:
    """Trains and scores one network, unless the work folder holds its entry."""
    folder = places.work / name
    if not (stored := folder / f"{network}.pickle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        reuse_freed_memory()
        if network == NNUNET:
            entry = _nnunet_entry(contest, NnUNet(places.nnunet, folder / NNUNET), places.data / contest.dataset)
        else:
            entry = _our_entry(contest, network, places.data / contest.dataset, folder)
        stored.write_bytes(pickle.dumps(entry))
    return pickle.loads(stored.read_bytes())


def _our_entry(contest: Contest, network: str, dataset_dir: Path, folder: Path) -> Entry:
    if network in LOSSES:
        (overlay := folder / f"{network}.json").write_text(json.dumps(LOSSES[network]))
    comparison = medunet_monai.crossval(
        dataset_dir, folder, overlay if network in LOSSES else network, **contest.options
    )
    assert comparison
    steps = [read_metadata(run)["training"]["steps"] for run in (folder / network).glob("fold_*")]
    return Entry(comparison.lines[0].result, round(sum(steps) / len(steps)))


def _nnunet_entry(contest: Contest, peer: NnUNet, dataset_dir: Path) -> Entry:
    options = contest.options
    rows, facts = peer.train_and_score(
        dataset_dir, fold=options["fold"], minutes=options["max_minutes"], batch_size=_NNUNET_BATCH
    )
    size, speed = facts["parameters"], facts["seconds_per_case"]
    return Entry(NetworkResult(name=NNUNET, seeds=[[rows]], parameters=size, seconds_per_case=speed), facts["steps"])


def _take_a_core(free: SimpleQueue) -> None:
    os.sched_setaffinity(0, {free.get()})
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    logging.basicConfig(level=logging.WARNING, format="%(message)s")


def on_single_cores(contests: Mapping[str, Contest], places: Places) -> Iterator[tuple[str, list[Entry]]]:
    """Small batches use two cores badly, so as many runs as there are cores go side by side."""
    context, cores = get_context("spawn"), os.sched_getaffinity(0)
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, _take_a_core, (free,)) as pool:
        started: dict[str, list[Future[Entry]]] = {
            name: [pool.submit(enter, name, contest, network, places) for network in contest.networks]
            for name, contest in contests.items()
        }
        for name, futures in started.items():
            yield name, [one.result() for one in futures]
