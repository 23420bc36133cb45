"""Slices a second in training, loading and augmentation included: a stock MONAI set-up against ours.

    python scripts/benchmark_training.py CHAOS [SECONDS]

The stock set-up has the same slices, window, batch and loss. It runs the network as its paper writes it, with AdamW in
fp32, and augments cached slices with MONAI's transforms: in 8 workers beside a GPU, and in the main process on a CPU.
"""

import copy
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from common import hardware
from ignite.engine import Engine, Events
from monai import transforms as T
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedTrainer
from torch.utils.data import RandomSampler

from medunet_monai.bundle.layout import SHIPPED
from medunet_monai.bundle.workflow import open_config
from medunet_monai.evaluation.tables import markdown_table

_KEYS = ("image", "label")


class Enough(Exception):
    """Ends a run without its closing work."""


def slices_per_second(trainer: Engine, batch_size: int, seconds: float) -> float:
    warm_up, stamps = 40 if torch.cuda.is_available() else 4, []

    @trainer.on(Events.ITERATION_COMPLETED)
    def stamp() -> None:
        stamps.append(time.perf_counter())
        if len(stamps) == warm_up or (len(stamps) > warm_up and stamps[-1] - stamps[warm_up - 1] > seconds):
            float(trainer.state.output["loss"].detach())  # waits for a GPU
            stamps[-1] = time.perf_counter()
            if len(stamps) > warm_up:
                raise Enough

    trainer.logger.setLevel(logging.CRITICAL)
    with suppress(Enough):
        trainer.run()
    return batch_size * (len(stamps) - warm_up) / (stamps[-1] - stamps[warm_up - 1])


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
        num_workers=8 if device.type == "cuda" else 0,
    )
    optimizer = torch.optim.AdamW(network.parameters())
    return SupervisedTrainer(device, 1, loader, network, optimizer, part("loss"), decollate=False)


def main(chaos: Path, seconds: float, work: Path) -> None:
    options = {"dataset_dir": chaos, "fold": "all"}
    parts = {n: open_config(n, "train", options=options | {"output_dir": work / n}).get_parsed_content for n in SHIPPED}
    # Both stock runs come first, since ours retunes the allocator for the whole process.
    stock, ours = (
        [slices_per_second(make(part), part("windows_per_batch"), seconds) for part in parts.values()]
        for make in (stock_trainer, lambda part: part("train::trainer"))
    )
    rows = [[n, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}×"] for n, a, b in zip(SHIPPED, stock, ours, strict=True)]
    print(f"\n{hardware()}\n\n{markdown_table(['Slices a second', 'Stock', 'Ours', 'Gain'], rows)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 20, Path(folder))
