"""Slices a second in training, loading and augmentation included: a stock MONAI set-up against ours.

    python scripts/benchmark_training.py CHAOS [SECONDS]

The stock set-up has the same slices, window, batch and loss. It runs the network as its paper writes it, with AdamW in
fp32, and augments cached slices with MONAI's transforms: in 8 workers beside a GPU, and in the main process on a CPU.
It ends within five minutes, with a result or with the reason.
"""

import copy
import logging
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import torch
from common import hardware
from ignite.engine import Engine, Events
from monai import transforms as T
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedTrainer
from torch.utils.data import RandomSampler

from medunet_monai.bundle.layout import SHIPPED
from medunet_monai.configs.opening import open_config
from medunet_monai.process import reuse_freed_memory
from medunet_monai.tables import markdown_table

_KEYS = ("image", "label")
_TURNS = 7
_DEADLINE = time.monotonic() + 280
# Workers would inherit this process's `spawn`, and import MONAI one after the other.
_WORKERS: dict[str, Any] = {"num_workers": 8, "multiprocessing_context": "fork"}


def take_turns(trainer: Engine, batch_size: int, parent: Connection) -> None:
    """Train for as many seconds as the parent sends, answer with slices a second, and wait again."""
    warm_up = 40 if torch.cuda.is_available() else 4
    steps, began, seconds = 0, 0.0, 0.0

    @trainer.on(Events.ITERATION_COMPLETED)
    def end_turn() -> None:
        nonlocal steps, began, seconds
        steps += 1
        if trainer.state.iteration >= warm_up and time.perf_counter() - began > seconds:
            float(trainer.state.output["loss"].detach())  # waits for a GPU
            parent.send(batch_size * steps / (time.perf_counter() - began))
            seconds = parent.recv()
            steps, began = 0, time.perf_counter()

    trainer.logger.setLevel(logging.CRITICAL)
    trainer.run()


def cached_slices(batches: Any) -> Iterator[dict[str, torch.Tensor]]:
    for stack in batches.stacks:
        for image, label in zip(stack.image.float().cpu(), stack.label.cpu(), strict=True):
            yield {"image": image.repeat(1 + len(batches.plan.context_mm), 1, 1), "label": label[None]}


def stock_trainer(part: Any) -> Engine:
    network, device = copy.deepcopy(part("network")).to(memory_format=torch.contiguous_format), part("device")
    network.folded = False
    augment = T.Compose(
        [
            T.RandAffined(
                _KEYS,
                part("plan").window,
                0.8,
                rotate_range=0.35,
                scale_range=(0.25, 0.25),
                translate_range=(20, 20),
                mode=("bilinear", "nearest"),
                padding_mode="zeros",
            ),
            T.RandHistogramShiftd("image", prob=0.5),
            T.RandBiasFieldd("image", prob=0.4),
            T.RandAdjustContrastd("image", prob=0.7, gamma=(0.7, 1.4)),
            T.RandGaussianSmoothd("image", prob=0.3),
            T.RandGaussianNoised("image", prob=0.3),
        ]
    )
    dataset = Dataset(list(cached_slices(part("train::dataset"))), augment)
    loader = DataLoader(
        dataset,
        batch_size=part("windows_per_batch"),
        sampler=RandomSampler(dataset, num_samples=10**6),
        **(_WORKERS if device.type == "cuda" else {}),
    )
    optimizer = torch.optim.AdamW(network.parameters())
    return SupervisedTrainer(device, 1, loader, network, optimizer, part("loss"), decollate=False)


def work(bundle: str, stock: bool, chaos: Path, output_dir: Path, parent: Connection) -> None:
    if not stock:
        reuse_freed_memory()  # as our commands do
    options = {"dataset_dir": chaos, "fold": "all", "output_dir": output_dir}
    part = open_config(bundle, "train", options=options).get_parsed_content
    take_turns(stock_trainer(part) if stock else part("train::trainer"), part("windows_per_batch"), parent)


def answer(pipe: Connection) -> float:
    if not pipe.poll(_DEADLINE - time.monotonic()):
        raise SystemExit("Out of time. Give fewer SECONDS, or a smaller labelled set.")
    return pipe.recv()


def turn(pipe: Connection, seconds: float) -> float:
    pipe.send(seconds)
    return answer(pipe)


def compare(bundle: str, chaos: Path, seconds: float, folder: Path) -> list[str]:
    """Each set-up has a process, since ours retunes the allocator. They alternate, as a machine's speed drifts."""
    context, pipes = multiprocessing.get_context("spawn"), []
    try:
        for stock in (True, False):
            pipe, far_end = context.Pipe()
            context.Process(target=work, args=(bundle, stock, chaos, folder / f"{bundle}_{stock}", far_end)).start()
            far_end.close()
            pipes.append(pipe)
        for pipe in pipes:
            answer(pipe)  # warmed up
        speeds = [[turn(pipe, seconds / _TURNS) for pipe in pipes] for _ in range(_TURNS)]
    finally:
        for process in multiprocessing.active_children():
            process.kill()  # a trainer that is left to end would validate and write a bundle
    stock_speeds, our_speeds = zip(*speeds, strict=True)
    gains = [ours / stock for stock, ours in zip(stock_speeds, our_speeds, strict=True)]
    spread = f"{median(gains):.2f}× ({min(gains):.1f} to {max(gains):.1f})"
    return [bundle, f"{median(stock_speeds):.1f}", f"{median(our_speeds):.1f}", spread]


if __name__ == "__main__":
    seconds, rows = float(sys.argv[2]) if sys.argv[2:] else 14, []
    with tempfile.TemporaryDirectory() as folder:
        for bundle in SHIPPED:
            rows.append(compare(bundle, Path(sys.argv[1]), seconds, Path(folder)))
            print(*rows[-1], sep=", ", file=sys.stderr, flush=True)
    print(f"\n{hardware()}\n\n{markdown_table(['Slices a second', 'Stock', 'Ours', 'Gain'], rows)}")
