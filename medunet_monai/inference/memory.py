"""Running out of memory, which each library reports in its own way."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from medunet_monai.errors import InputError

_SIGNS = ("can't allocate memory", "not enough memory", "bad_alloc", "Failed to allocate", "can't start new thread")


def is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    by_words = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    return by_words or isinstance(error, MemoryError | torch.OutOfMemoryError) or is_out_of_memory(error.__cause__)


@contextmanager
def refusing_when_memory_ends() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise InputError("it does not fit in memory. Crop it, or use a larger machine.") from error
        raise
