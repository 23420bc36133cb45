"""This process's place among those that torchrun started."""

import atexit
import os
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from medunet_monai.errors import OptionError

T = TypeVar("T")
_PATIENCE = timedelta(days=7)  # a rank waits while the others finish their share of a large job


def join_ranks() -> tuple[int, int]:
    """This process's rank and the number of ranks, after joining the others if torchrun started several."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()  # Windows has none
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_PATIENCE)
        atexit.register(distributed.destroy_process_group)
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def from_all_ranks(value: T) -> list[T]:
    if not distributed.is_initialized():
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def require_ranks() -> None:
    """For a config that is meant for torchrun: one process alone would be a silent waste of the other GPUs."""
    if "WORLD_SIZE" not in os.environ:
        raise OptionError("This config is for several processes. Start it with `torchrun --nproc_per_node N -m`.")
    join_ranks()
