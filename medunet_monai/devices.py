"""Which device and number format to compute with."""

import logging
import os
import re

import torch

from medunet_monai.errors import OptionError

CPU = torch.device("cpu")
PRECISIONS = ("auto", "fp32")
_CAPS_BELOW_AVX2 = ("SSE41", "AVX")
_CAPS_BELOW_BF16 = (*_CAPS_BELOW_AVX2, "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")
logger = logging.getLogger(__name__)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where torch can use the card (under torchrun, this process's own), and otherwise the CPU."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.") from error
    if device.type != "cuda":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device.index is None and count:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    if (device.index or 0) >= count:
        raise OptionError(f"device is {device}, but this machine has {count} CUDA devices.")
    if not _has_kernels(device):
        problem = f"This build of torch has no kernels for the {torch.cuda.get_device_name(device)}."
        if name != "auto":
            raise OptionError(f"{problem} Install one that has, or pass --device cpu.")
        logger.warning("%s Using the CPU.", problem)
        return CPU
    torch.cuda.set_device(device)
    return device


def _has_kernels(device: torch.device) -> bool:
    """Machine code (sm_86) runs on later cards of its generation, and PTX (compute_86) on all later cards."""
    card = torch.cuda.get_device_capability(device)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # ROCm names its cards otherwise
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )


def instruction_cap() -> str:
    """The newest instruction set that the user allows oneDNN, which computes for both torch and OpenVINO."""
    return (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "").upper()


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return device.type == "cpu" and native and instruction_cap() not in _CAPS_BELOW_BF16


def has_fast_int8() -> bool:
    """On x86, from AVX2 on. Other processors are not measured."""
    return torch.cpu.get_capabilities().get("avx2", False) and instruction_cap() not in _CAPS_BELOW_AVX2


def mixed_precision(device: torch.device, precision: str, *, training: bool) -> torch.autocast:
    """bf16 where it is native. Older GPUs infer in fp16, but train in fp32, which needs no loss scaling."""
    if precision not in PRECISIONS:
        raise OptionError(f"precision must be {' or '.join(PRECISIONS)}, not {precision!r}.")
    bf16 = has_native_bf16(device)
    fp16 = not bf16 and device.type == "cuda" and not training
    enabled = precision == "auto" and (bf16 or fp16)
    # CUDA graphs cannot capture the cast cache.
    return torch.autocast(device.type, torch.float16 if fp16 else torch.bfloat16, enabled, cache_enabled=False)
