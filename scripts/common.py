"""What the benchmarks share: inputs made from CHAOS, and a stopwatch for whole commands."""

import platform
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.nn import functional as F

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.datasets.split import split
from medunet_monai.scan import Scan

LARGE_SHAPE = (512, 512, 300)


def hardware() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{torch.get_num_threads()} {platform.machine()} threads{gpu}, torch {torch.__version__}"


def validation_scans(chaos: Path) -> list[LabelledScan]:
    """Fold 0: four patients, three sequences each."""
    return [case.read() for case in split(open_dataset(chaos), fold=0)[1]]


def resampled(scan: Scan, shape: Sequence[int]) -> Scan:
    """The same field of view in another number of voxels: averaged where they grow, interpolated where they shrink."""
    voxels, before = torch.from_numpy(scan.voxels.astype(np.float32))[None], np.array(scan.voxels.shape[1:])
    voxels = F.interpolate(voxels, np.maximum(shape, before).tolist(), mode="trilinear")
    for axis in np.flatnonzero(np.less(shape, before)):
        lines = voxels.movedim(axis + 2, -1)
        shrunk = F.interpolate(
            lines.reshape(1, 1, -1, before[axis]), (lines[..., 0].numel(), shape[axis]), mode="bilinear", antialias=True
        )
        voxels = shrunk.reshape(*lines.shape[:-1], -1).movedim(-1, axis + 2)
    factors = before / shape
    to_before = np.diag([*factors, 1.0])
    to_before[:3, 3] = (factors - 1) / 2
    return Scan(voxels=voxels[0].numpy(), affine=scan.affine @ to_before, modality=scan.modality)


def as_stored(scan: Scan) -> Scan:
    return replace(scan, voxels=scan.voxels.round().astype(np.int16))


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None) -> tuple[float, float]:
    """Seconds, and peak GiB resident in the process and its children together, sampled 50 times a second."""
    peak, family, samples = 0, [], 0
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=log, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if samples % 10 == 0:  # listing children is the costly part
                    family = [process, *process.children(recursive=True)]
                samples += 1
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:]}")
    return seconds, peak / 2**30
