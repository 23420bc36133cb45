"""A config's transforms, run one by one so that a step which cannot work is named."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import Compose, MapTransform
from monai.transforms.lazy.functional import apply_pending_transforms

from medunet_monai.errors import InputError, MedunetError, underlying_error
from medunet_monai.inference.cleanup import CleanUpd
from medunet_monai.inference.memory import is_out_of_memory
from medunet_monai.io.refusals import one_line
from medunet_monai.preprocessing.transforms import CheckScand, LoadImageOrSeriesd, ScaleIntensityByPland

Item = dict[str, Any]
Step = Callable[[Item], Any]
LABEL = "label"
# The default pipeline, in its order. What their modules hold keeps the grid and needs no trial; all else is "foreign".
_OUR_MODULES = {step.__module__ for step in (LoadImageOrSeriesd, CheckScand, ScaleIntensityByPland, CleanUpd)}


class PartError(InputError):
    """A foreign transform or inferer fails on a scan, or gives what cannot be used."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class NothingLeftError(PartError):
    """A crop misses the scan."""


def name_of(part: object) -> str:
    return getattr(part, "__name__", type(part).__name__)


def steps_of(transform: Step | None) -> list[Step]:
    if type(transform) is Compose:
        return [step for part in transform.transforms for step in steps_of(part)]
    return [] if transform is None else [transform]


def is_foreign(step: Step) -> bool:
    return type(step).__module__ not in _OUR_MODULES


def foreign_steps(*transforms: Step | None) -> list[Step]:
    return [step for transform in transforms for step in steps_of(transform) if is_foreign(step)]


def allow_missing_label(step: Step, item: Item) -> None:
    """MONAI's recipes list "label" beside the image. Here labels follow their image, and a new scan has none."""
    if isinstance(step, MapTransform) and set(step.keys) - item.keys() == {LABEL}:
        step.allow_missing_keys = True


@contextmanager
def blaming(part: object) -> Iterator[None]:
    """Whatever a foreign part raises becomes one line with its name."""
    try:
        yield
    except MedunetError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if ours := underlying_error(error):
            raise ours from None
        cause: BaseException = error
        while cause.__cause__ and str(cause).startswith("applying transform"):
            cause = cause.__cause__
        words = str(cause).strip().partition("\n")[0][:200]
        raise PartError(f"{name_of(part)} fails ({type(cause).__name__}: {words}). Change or remove it.") from error


def run_foreign(step: Step, item: Item, key: str) -> Item:
    """The item after the step, with a finite, channel-first MetaTensor under `key`."""
    before, name = item[key], name_of(step)
    with blaming(step):
        changes = step(dict(item))
        if not isinstance(changes, dict) or key not in changes:
            raise PartError(f'{name} does not give back one dictionary with "{key}". Remove it.')
        item = item | apply_pending_transforms(changes, None)  # type: ignore[operator]
        after = item[key]
        if not isinstance(after, MetaTensor):
            after = torch.as_tensor(after)
            if after.shape[1:] != before.shape[1:]:
                raise PartError(f'{name} changes the shape of "{key}" and drops its affine. Remove it.')
            after = MetaTensor(after, meta=dict(before.meta), applied_operations=list(before.applied_operations))
    if after.ndim != before.ndim:
        raise PartError(f'{name} turns the {before.ndim} axes of "{key}" into {after.ndim}. Remove it.')
    if not after.numel():
        raise NothingLeftError(f"{name} leaves none of its voxels. Check that step's settings.")
    if after.is_floating_point() and not torch.stack(after.as_tensor().aminmax()).isfinite().all():
        raise PartError(f"{name} gives NaN or infinite values. Change or remove it.")
    return item | {key: after}
