"""An endless stream of augmented batches. Each depends only on the seed, the rank and its step."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset
from tqdm import tqdm

from medunet_monai.augmentation.random_batch import Batch
from medunet_monai.augmentation.stock import Augmentation
from medunet_monai.datasets.records import Case
from medunet_monai.devices import choose_device
from medunet_monai.errors import OptionError
from medunet_monai.inference.segmenter import Item
from medunet_monai.plan import PLANES, Plan
from medunet_monai.preprocessing.slices import with_neighbours
from medunet_monai.ranks import join_ranks
from medunet_monai.training.slice_cache import Stack, cache_slices

MAX_EPOCH_STEPS = 500
_REACH = 1.4  # how far a turned and zoomed window reaches, in diagonals
_OVERHANG = 0.12  # how far a window may leave the slice, in windows
_REFORMAT_SHARE = 1 / 3  # of the share of a scan's best plane
_FIRST_STRENGTH = 0.3  # of the augmentation, as a share of the full one


def _as_cuda_graph(augment: Callable[[Batch], Batch], inputs: Batch) -> Callable[[Batch], Batch]:
    """Each replay draws from the generator's state at that time, as a plain call would."""
    augment(inputs)  # cuDNN cannot start up during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        outputs = augment(inputs)

    def replay(batch: Batch) -> Batch:
        for key, buffer in inputs.items():
            buffer.copy_(batch[key])
        graph.replay()
        return {key: buffer.clone() for key, buffer in outputs.items()}

    return replay


class SliceBatches(IterableDataset):
    """Cuts a canvas around a random spot of a pre-processed case for each sample; `transform` makes the window.

    `shares` says how often each case is drawn, by name, and `plane_shares` how often each plane that it can be cut
    in. A share `foreground` of the spots lie in a random foreground class, so that small ones are seen.
    Our transforms reach their full probability over `augmentation_warmup` epochs: a network that has hardly seen
    the data cannot overfit it, and learns faster from plainer windows.
    `cuda_graphs` replays the transforms in one launch if all are ours: a graph would freeze another's draws.
    """

    def __init__(
        self,
        *,
        data: Sequence[Case],
        plan: Plan,
        preprocessing: Callable[[Item], Item],
        transform: Callable,
        batch_size: int,
        cache_dir: Path,
        shares: Mapping[str, float] | None = None,
        plane_shares: Mapping[str, float] | None = None,
        device: str | torch.device = "auto",
        seed: int = 0,
        foreground: float = 0.33,
        augmentation_strength: float = 1.0,
        augmentation_warmup: float = 0,
        cuda_graphs: bool = False,
    ) -> None:
        if not all(isinstance(case, Case) for case in data):
            raise OptionError("train::dataset::data takes the run's own cases. Give the labelled set as dataset_dir.")
        if plane_shares and (set(plane_shares) != set(plan.planes) or min(plane_shares.values()) <= 0):
            raise OptionError(f"plane_shares needs a share above 0 for each planned plane: {', '.join(plan.planes)}.")
        if not isinstance(augmentation_warmup, int | float) or augmentation_warmup < 0:
            raise OptionError(f"augmentation_warmup must be a number of epochs from 0, not {augmentation_warmup!r}.")
        self.data, self.plan, self.batch_size = data, plan, batch_size
        self.device, self.seed, self.foreground = choose_device(device), seed, foreground
        self.augmentation = Augmentation(transform, plan, augmentation_strength)
        self.warmup = augmentation_warmup
        is_replayable = self.augmentation.is_replayable and not self.warmup
        self.cuda_graphs = cuda_graphs and is_replayable and self.device.type == "cuda"
        self.rank, ranks = join_ranks()
        self.step = 0
        cases = tqdm(data, "Slicing", unit="case", delay=3, leave=False)
        self.stacks = cache_slices(cases, plan, preprocessing, cache_dir, self.device)
        self._chances = _chances(self.stacks, shares, plane_shares)
        self._is_complete = all(stack.is_complete for stack in self.stacks)
        largest = np.max([stack.label.shape[1:] for stack in self.stacks], axis=0)
        self.canvas = np.minimum(largest, math.ceil(_REACH * math.hypot(*plan.window)))
        windows = sum(
            len(stack.labelled_slices) * max(1.0, stack.label[0].numel() / math.prod(plan.window))
            for stack in self.stacks
            if stack.is_best_plane
        )
        self.epoch_length = min(MAX_EPOCH_STEPS, math.ceil(windows / (batch_size * ranks)))

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]

    def __iter__(self) -> Iterator[Batch]:
        augment: Callable[[Batch], Batch] = self.augmentation
        if self.cuda_graphs:
            augment = _as_cuda_graph(augment, self.canvases(np.random.default_rng(0), self.batch_size))
        while True:
            generator = np.random.default_rng([self.seed, self.rank, self.step])
            if self.warmup:
                warmth = min(1.0, self.step / (self.warmup * self.epoch_length))
                self.augmentation.ease(_FIRST_STRENGTH + (1 - _FIRST_STRENGTH) * warmth)
            self.step += 1
            # This also seeds a network's dropout, so a resumed run has no other random state to restore.
            torch.manual_seed(int(generator.integers(2**63)))
            self.augmentation.set_random_state(seed=int(generator.integers(2**32)))
            yield self.for_network(augment(self.canvases(generator, self.batch_size)))

    def for_network(self, batch: Batch) -> Batch:
        """Neighbouring slices' labels served only the augmentation."""
        unknown = {} if self._is_complete else {"unknown_classes": batch["unknown_classes"]}
        return {"image": batch["image"], "label": batch["label"][:, :1], **unknown}

    def plain_windows(self, count: int) -> torch.Tensor:
        """Windows as inference would see them: without any augmentation."""
        return Augmentation(None, self.plan)(self.canvases(np.random.default_rng(0), count))["image"]

    def canvases(self, generator: np.random.Generator, count: int) -> Batch:
        like, depth = self.stacks[0], 1 + len(self.plan.context_mm)
        images = like.image.new_zeros(count, depth, like.image.shape[1], *self.canvas)
        labels = like.label.new_zeros(count, depth, *self.canvas)
        centres, planes = np.empty((count, 2), np.float32), np.empty(count, int)
        unknown = np.zeros((count, self.plan.classes), bool)
        for sample, chosen in enumerate(generator.choice(len(self.stacks), count, p=self._chances)):
            stack = self.stacks[chosen]
            index, centre = self._spot(stack, generator)
            size = np.array(stack.label.shape[1:])
            start = np.clip(centre - self.canvas / 2, 0, np.maximum(size - self.canvas, 0)).astype(int)
            extent = np.minimum(size, self.canvas)
            margin = (self.canvas - extent) // 2
            rows, columns = map(slice, start, start + extent)
            to_rows, to_columns = map(slice, margin, margin + extent)
            slices = with_neighbours(np.array([index]), 0, len(stack.label) - 1, stack.slice_spacing, self.plan)[0]
            for place, source in enumerate(slices.tolist()):
                images[sample, place, :, to_rows, to_columns] = stack.image[source, :, rows, columns]
                labels[sample, place, to_rows, to_columns] = stack.label[source, rows, columns]
            centres[sample], planes[sample] = centre - start + margin, PLANES.index(stack.plane)
            unknown[sample, list(stack.unknown_classes)] = True
        facts = {"centre": centres, "plane": planes, "unknown_classes": unknown}
        batch = {"image": images.flatten(1, 2), "label": labels} | {k: torch.from_numpy(v) for k, v in facts.items()}
        return {key: value.to(self.device, non_blocking=True) for key, value in batch.items()}

    def _spot(self, stack: Stack, generator: np.random.Generator) -> tuple[int, np.ndarray]:
        """A slice, and a window's centre on a pixel corner, so that an unwarped window is not blurred."""
        size, window = np.array(stack.label.shape[1:]), np.array(self.plan.window)
        freedom = np.maximum(size - window, 0) / 2 + _OVERHANG * window
        index, offset = int(generator.choice(stack.labelled_slices)), generator.uniform(-freedom, freedom)
        if stack.spots and generator.random() < self.foreground:
            spot = generator.choice(stack.spots[generator.integers(len(stack.spots))])
            index = int(spot[0])
            offset = np.clip(offset, spot[1:] - size / 2 - 0.4 * window, spot[1:] - size / 2 + 0.4 * window)
        return index, np.round(size / 2 + offset)


def _chances(
    stacks: Sequence[Stack], shares: Mapping[str, float] | None, plane_shares: Mapping[str, float] | None
) -> np.ndarray:
    """How often each stack is drawn: its case's share, divided among that case's planes."""
    by_plane = [
        plane_shares.get(stack.plane, 1.0) if plane_shares else 1.0 if stack.is_best_plane else _REFORMAT_SHARE
        for stack in stacks
    ]
    totals: dict[str, float] = defaultdict(float)
    for stack, share in zip(stacks, by_plane, strict=True):
        totals[stack.case] += share
    by_case = [(shares[stack.case] if shares else 1.0) / totals[stack.case] for stack in stacks]
    chances = np.multiply(by_plane, by_case)
    return chances / chances.sum()
