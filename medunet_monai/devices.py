"""Which device and number format to compute with."""

import ctypes
import os
import platform

import torch

from medunet_monai.errors import OptionError

PRECISIONS = ("auto", "fp32")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is one (under torchrun, this process's own), and otherwise the CPU."""
    if name == "auto":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.") from error
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise OptionError(f"device is {name}, but this machine has {torch.cuda.device_count()} CUDA devices.")
        torch.cuda.set_device(device.index or 0)
    return device


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # honours ONEDNN_MAX_CPU_ISA
    )


def mixed_precision(device: torch.device, precision: str, *, training: bool) -> torch.autocast:
    """bf16 where it is native. Older GPUs infer in fp16, but train in fp32, which needs no loss scaling."""
    if precision not in PRECISIONS:
        raise OptionError(f"precision must be {' or '.join(PRECISIONS)}, not {precision!r}.")
    bf16 = has_native_bf16(device)
    fp16 = not bf16 and device.type == "cuda" and not training
    enabled = precision == "auto" and (bf16 or fp16)
    # CUDA graphs cannot capture the cast cache.
    return torch.autocast(device.type, torch.float16 if fp16 else torch.bfloat16, enabled, cache_enabled=False)


def reuse_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**30)
