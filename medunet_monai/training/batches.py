"""An endless stream of augmented batches. Each depends only on the seed, the rank and its step."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from torch.utils.data import IterableDataset
from tqdm import tqdm

from medunet_monai.augmentation.random_batch import Batch, BatchTransform
from medunet_monai.datasets.records import Case
from medunet_monai.devices import choose_device
from medunet_monai.plan import Plan
from medunet_monai.preprocessing.slices import with_neighbours
from medunet_monai.ranks import join_ranks
from medunet_monai.training.slice_cache import Stack, cache_slices

MAX_EPOCH_STEPS = 500
_REACH = 1.4  # how far a turned and zoomed window reaches, in diagonals
_OVERHANG = 0.12  # how far a window may leave the slice, in windows


def _as_cuda_graph(transform: Compose, inputs: Batch) -> Callable[[Batch], Batch]:
    """Each replay draws from the generator's state at that time, as a plain call would."""
    transform(inputs)  # cuDNN cannot start up during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        outputs = transform(inputs)

    def replay(batch: Batch) -> Batch:
        for key, buffer in inputs.items():
            buffer.copy_(batch[key])
        graph.replay()
        return {key: buffer.clone() for key, buffer in outputs.items()}

    return replay


class SliceBatches(IterableDataset):
    """Cuts a canvas around a random spot for each sample; `transform` makes the window from it.

    A share `foreground` of the spots lie in a random foreground class, so that small ones are seen.
    `cuda_graphs` replays the transforms in one launch if all are ours: a graph would freeze another's draws.
    """

    def __init__(
        self,
        *,
        data: Sequence[Case],
        plan: Plan,
        transform: Compose,
        batch_size: int,
        cache_dir: Path,
        device: str | torch.device = "auto",
        seed: int = 0,
        foreground: float = 0.33,
        cuda_graphs: bool = False,
    ) -> None:
        self.data, self.plan, self.transform, self.batch_size = data, plan, transform, batch_size
        self.device, self.seed, self.foreground = choose_device(device), seed, foreground
        replayable = all(isinstance(step, BatchTransform) for step in transform.transforms)
        self.cuda_graphs = cuda_graphs and replayable and self.device.type == "cuda"
        self.rank, ranks = join_ranks()
        self.step = 0
        cases = tqdm(data, "Slicing", unit="case", delay=3, leave=False)
        self.stacks = cache_slices(cases, plan, cache_dir, self.device)
        largest = np.max([stack.label.shape[1:] for stack in self.stacks], axis=0)
        self.canvas = np.minimum(largest, math.ceil(_REACH * math.hypot(*plan.window)))
        windows = sum(len(s.label) * max(1.0, s.label[0].numel() / math.prod(plan.window)) for s in self.stacks)
        self.epoch_length = min(MAX_EPOCH_STEPS, math.ceil(windows / (batch_size * ranks)))

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]

    def __iter__(self) -> Iterator[Batch]:
        augment: Callable[[Batch], Batch] = self.transform
        if self.cuda_graphs:
            augment = _as_cuda_graph(self.transform, self._canvases(np.random.default_rng(0)))
        while True:
            generator = np.random.default_rng([self.seed, self.rank, self.step])
            self.step += 1
            # This also seeds a network's dropout, so a resumed run has no other random state to restore.
            torch.manual_seed(int(generator.integers(2**63)))
            self.transform.set_random_state(seed=int(generator.integers(2**32)))
            batch = augment(self._canvases(generator))
            yield {"image": batch["image"], "label": batch["label"][:, :1]}

    def _canvases(self, generator: np.random.Generator) -> Batch:
        like, depth = self.stacks[0], 1 + len(self.plan.context_mm)
        images = like.image.new_zeros(self.batch_size, depth, self.plan.channels, *self.canvas)
        labels = like.label.new_zeros(self.batch_size, depth, *self.canvas)
        centres = np.empty((self.batch_size, 2), np.float32)
        for sample in range(self.batch_size):
            stack = self.stacks[generator.integers(len(self.stacks))]
            index, centre = self._spot(stack, generator)
            size = np.array(stack.label.shape[1:])
            start = np.clip(centre - self.canvas / 2, 0, np.maximum(size - self.canvas, 0)).astype(int)
            height, width = np.minimum(size, self.canvas)
            rows, columns = slice(start[0], start[0] + height), slice(start[1], start[1] + width)
            slices = with_neighbours(np.array([index]), 0, len(stack.label) - 1, stack.slice_spacing, self.plan)[0]
            for place, source in enumerate(slices.tolist()):
                images[sample, place, :, :height, :width] = stack.image[source, :, rows, columns]
                labels[sample, place, :height, :width] = stack.label[source, rows, columns]
            centres[sample] = centre - start
        batch = {"image": images.flatten(1, 2), "label": labels, "centre": torch.from_numpy(centres)}
        return {key: value.to(self.device, non_blocking=True) for key, value in batch.items()}

    def _spot(self, stack: Stack, generator: np.random.Generator) -> tuple[int, np.ndarray]:
        """A slice, and a window's centre on a pixel corner, so that an unwarped window is not blurred."""
        size, window = np.array(stack.label.shape[1:]), np.array(self.plan.window)
        freedom = np.maximum(size - window, 0) / 2 + _OVERHANG * window
        index, offset = int(generator.integers(len(stack.label))), generator.uniform(-freedom, freedom)
        if stack.spots and generator.random() < self.foreground:
            spot = generator.choice(stack.spots[generator.integers(len(stack.spots))])
            index = int(spot[0])
            offset = np.clip(offset, spot[1:] - size / 2 - 0.4 * window, spot[1:] - size / 2 + 0.4 * window)
        return index, np.round(size / 2 + offset)
