"""A config's training transforms as one call on a batch. Ours take the batch; MONAI's get one window at a time."""

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Randomizable, RandomizableTrait, ResizeWithPadOrCrop
from monai.utils import convert_to_tensor
from torch import Tensor

from medunet_monai.augmentation.random_batch import Batch, BatchTransform
from medunet_monai.augmentation.space import RandWindowd
from medunet_monai.errors import OptionError, first_line
from medunet_monai.plan import Plan

_PIXELS = ("image", "label")
_TRIALS = 4


def _leaves(transform: Any) -> Iterator[Any]:
    if isinstance(transform, Compose):
        for inner in transform.transforms:
            yield from _leaves(inner)
    elif transform is not None:  # a reference to a disabled item
        yield transform


class EachWindow(Randomizable):
    """Gives a transform what MONAI's expect: one channel-first image and its label, with a draw of its own.

    The results are cropped or padded to the size that went in, so that they form a batch again.
    """

    def __init__(self, transform: Callable, plan: Plan) -> None:
        self.transform, self.plan, self.name = transform, plan, type(transform).__name__

    def set_random_state(self, seed: int | None = None, state: Any = None) -> "EachWindow":
        if isinstance(self.transform, Randomizable):
            self.transform.set_random_state(seed, state)
        return self

    def randomize(self, data: Any) -> None:
        """The transform draws for itself."""

    def __call__(self, batch: Batch) -> Batch:
        fit = ResizeWithPadOrCrop(batch["image"].shape[2:])
        results = [self._one(image, label) for image, label in zip(batch["image"], batch["label"], strict=True)]
        image, label = (torch.stack([convert_to_tensor(fit(one[key])) for one in results]) for key in _PIXELS)
        if image.shape != batch["image"].shape or label.shape != batch["label"].shape:
            raise OptionError(f"{self.name} changes the number of channels, which the plan fixes. Take it out.")
        if not torch.equal(label, label.round()) or label.max() >= self.plan.classes:
            raise OptionError(
                f"{self.name} gives the label values that are no classes. Take label out of its keys or, if it "
                'resamples, set its mode to ["bilinear", "nearest"].'
            )
        return {**batch, "image": image.to(batch["image"].device), "label": label.to(batch["label"])}

    def _one(self, image: Tensor, label: Tensor) -> dict[str, Any]:
        affine = torch.diag(torch.tensor([*(self.plan.spacing or (1.0, 1.0)), 1.0, 1.0], dtype=torch.float64))
        window = {"image": MetaTensor(image.float(), affine), "label": MetaTensor(label.float(), affine.clone())}
        try:
            result = self.transform({key: value.clone() for key, value in window.items()})
            result = result[0] if isinstance(result, list) else result  # the batch has room for one of its crops
            result = {key: MetaTensor(result[key]).float() for key in _PIXELS}
        except Exception as error:  # a transform may raise anything
            raise OptionError(
                f"{self.name} cannot work on a 2D training window under the keys image and label: {first_line(error)}."
            ) from error
        if not torch.allclose(result["image"].affine, result["label"].affine):
            raise OptionError(f'{self.name} moves the image away from its label. Give it the keys ["image", "label"].')
        return result


class Augmentation(Compose):
    """Without a `RandWindowd` among the transforms, the window is first cut out as it lies.

    `strength` multiplies the probability of each transform that has one.
    """

    def __init__(self, transform: Callable | None, plan: Plan, strength: float = 1.0) -> None:
        if not isinstance(strength, int | float) or strength < 0:
            raise OptionError(f"augmentation_strength must be a number from 0, not {strength!r}.")
        transform = transform if strength == 1 else deepcopy(transform)
        self.plan, self._given = plan, list(_leaves(transform))
        for leaf in self._given:
            if strength != 1 and hasattr(leaf, "prob"):
                leaf.prob = min(1.0, strength * leaf.prob)
        steps = transform.transforms if type(transform) is Compose else [transform]
        if not any(isinstance(leaf, RandWindowd) for leaf in self._given):
            steps = [_plain_window(plan), *steps]
        super().__init__([self._on_batches(step) for step in steps if step is not None])
        self.is_replayable = all(isinstance(step, BatchTransform) for step in self.transforms)
        ours: list[Any] = [leaf for leaf in self._given if isinstance(leaf, BatchTransform) and hasattr(leaf, "prob")]
        self._full_probs = [(leaf, leaf.prob) for leaf in ours]

    def ease(self, share: float) -> None:
        """From now on, our own transforms are drawn with this share of their probability."""
        for leaf, prob in self._full_probs:
            leaf.prob = share * prob

    def _on_batches(self, step: Any) -> Any:
        if isinstance(step, BatchTransform):
            return step
        if not any(isinstance(leaf, BatchTransform) for leaf in _leaves(step)):
            return EachWindow(step, self.plan)
        group = copy(step)  # such as a OneOf with ours in it, which then chooses once for the batch
        group.transforms = tuple(self._on_batches(inner) for inner in step.transforms if inner is not None)
        return group

    def __call__(self, input_: Batch, *_: Any, **__: Any) -> Batch:  # type: ignore[override]
        for step in self.transforms:
            input_ = input_ | step(input_)
        return input_

    def try_out(self, canvases: Batch) -> None:
        """Run each transform from elsewhere, however rarely it is drawn, and refuse by name one that cannot work."""
        windows = canvases | _plain_window(self.plan)(canvases)
        for leaf in self._given:
            if isinstance(leaf, BatchTransform):
                continue
            certain: Any = deepcopy(leaf)
            if hasattr(certain, "prob"):
                certain.prob = 1.0
            trial = EachWindow(certain, self.plan).set_random_state(0)
            results = [trial(windows) for _ in range(_TRIALS)]
            is_stock = type(leaf).__module__.startswith("monai.")
            rescales = torch.equal(results[0]["label"], windows["label"]) and not torch.allclose(
                results[0]["image"].flatten().sort().values, windows["image"].flatten().sort().values, atol=1e-3
            )
            if is_stock and rescales and not isinstance(leaf, RandomizableTrait):
                raise OptionError(
                    f"{trial.name} would change every training window, but not what validation and inference see. "
                    "Move it to validate::preprocessing, which training reads too."
                )


def _plain_window(plan: Plan) -> RandWindowd:
    return RandWindowd(plan=replace(plan, flips=(), any_roll=False), prob=0)
