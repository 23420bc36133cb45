"""What the benchmarks share: inputs made from CHAOS, and a stopwatch for whole commands."""

import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.nn import functional as F

from medunet_monai.datasets.layouts import open_dataset
from medunet_monai.datasets.records import LabelledScan
from medunet_monai.datasets.split import split
from medunet_monai.scan import Scan

SCRIPTS = Path(__file__).resolve().parent
LARGE_SHAPE = (512, 512, 300)
# Each library reads its own variable as it loads. OpenVINO's kernels follow oneDNN's.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "CUDA_VISIBLE_DEVICES": "",
}


def hardware() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    threads = f"{torch.get_num_threads()} threads of {cpu} at {torch.backends.cpu.get_cpu_capability()}"
    return f"{threads}{gpu}, torch {torch.__version__}"


def put_table(table: str, name: str, page: Path) -> None:
    """Replaces what stands between the page's comments for that table."""
    opening, closing = f"<!-- {name} -->", "<!-- end -->"
    before, found, rest = page.read_text("utf-8").partition(opening)
    if found:
        page.write_text(f"{before}{opening}\n{table}\n\n{closing}{rest.partition(closing)[2]}", "utf-8")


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


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    gib: float  # the peak resident in the process and its children together
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gib:.2f} GiB"


def measure(
    command: Sequence[object], *, checkout: Path = SCRIPTS.parent, environment: Mapping[str, str] | None = None
) -> Measurement:
    """Runs a command with the package in `checkout`, and samples its memory 50 times a second."""
    settings = {**os.environ, **(environment or {}), "PYTHONPATH": os.pathsep.join(map(str, (checkout, SCRIPTS)))}
    peak, family, samples, words = 0, [], 0, [str(part) for part in command]
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = psutil.Popen(words, stdout=log, stderr=subprocess.STDOUT, env=settings, cwd=checkout)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if samples % 10 == 0:  # listing children is the costly part
                    family = [process, *process.children(recursive=True)]
                samples += 1
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{output[-3000:]}")
    return Measurement(seconds, peak / 2**30, output)
