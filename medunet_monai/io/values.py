"""Number types and non-finite voxels, settled the same way for every format."""

from pathlib import Path

import numpy as np

from medunet_monai.io.refusals import EXPORT_AGAIN, refusal

CHUNK_VOXELS = 2**20
FLOAT32_MAX = float(np.finfo(np.float32).max)


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest finite values; (inf, -inf) where there are none."""
    low, high = float(values.min()), float(values.max())
    if np.isfinite([low, high]).all():
        return low, high
    low, high = np.inf, -np.inf
    with np.nditer(values, flags=["external_loop", "buffered"], buffersize=CHUNK_VOXELS) as chunks:
        for chunk in map(np.asarray, chunks):
            finite = chunk[np.isfinite(chunk)]
            low, high = min(low, float(finite.min(initial=np.inf))), max(high, float(finite.max(initial=-np.inf)))
    return low, high


def fits_float32(low: float, high: float) -> bool:
    """Whether float32 holds this range without overflow, and with at least 4096 levels in it."""
    largest = max(abs(low), abs(high))
    if low >= high:
        return low > high or largest <= FLOAT32_MAX
    return largest <= FLOAT32_MAX and high - low >= 4096 * max(largest * 2.0**-23, 2.0**-126)


def narrowed(voxels: np.ndarray) -> np.ndarray:
    """float64 as float32 where that is harmless; any other type as it is."""
    if voxels.dtype == np.float64 and fits_float32(*finite_range(voxels)):
        return voxels.astype(np.float32)
    return voxels


def all_finite(voxels: np.ndarray) -> bool:
    return voxels.dtype.kind != "f" or bool(np.isfinite([voxels.min(), voxels.max()]).all())


def replace_non_finite(voxels: np.ndarray, name: Path | str) -> list[str]:
    """Set NaN and infinite voxels to the lowest finite value, in place, and return the note that says so."""
    if all_finite(voxels):
        return []
    lowest, _ = finite_range(voxels)
    if lowest == np.inf:
        raise refusal(name, f"every voxel is NaN or infinite. {EXPORT_AGAIN}")
    count = 0
    with np.nditer(voxels, ["external_loop", "buffered"], ["readwrite"], buffersize=CHUNK_VOXELS) as chunks:
        for chunk in map(np.asarray, chunks):
            bad = ~np.isfinite(chunk)
            chunk[bad] = lowest
            count += int(bad.sum())
    return [f"{count} non-finite voxels (NaN or infinite) were set to the lowest finite value."]
