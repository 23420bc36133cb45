"""Which modality a scan is: what its header says, or else what its values look like."""

import numpy as np

from medunet_monai.preprocessing.sampling import content_sample
from medunet_monai.scan import Scan

STORED_OFFSET = 1024  # scanners store Hounsfield units plus this, and some converters leave it in
_UNSTATED = (None, "OT")


def stated_modality(scan: Scan) -> str | None:
    return None if scan.modality in _UNSTATED else scan.modality


def modality_of(scan: Scan) -> str | None:
    """As DICOM spells it. Without a header only CT can be told, by its Hounsfield units."""
    if stated_modality(scan) or not scan.calibrated:
        return stated_modality(scan)
    values = content_sample(scan)
    return "CT" if looks_like_ct(values) or _looks_like_stored_ct(values) else None


def hounsfield_offset(scan: Scan) -> int:
    """What to subtract from a scan that is taken as CT, so that water is 0."""
    values = content_sample(scan)
    if _share(values, -1100, -50) > 0.01:  # air or fat where it belongs
        return 0
    soft_tissue_is_shifted = _share(values - STORED_OFFSET, -150, 150) > _share(values, 60, 360) / 3
    return STORED_OFFSET * (soft_tissue_is_shifted if stated_modality(scan) else _looks_like_stored_ct(values))


def looks_like_ct(values: np.ndarray) -> bool:
    """Hounsfield units put soft tissue just above 0, and air near −1000 or, in a tight crop, fat near −100."""
    soft, fat = _share(values, -150, 150), _share(values, -130, -60)
    if _share(values, -1100, -850) > 0.02:
        return soft > 2 * _share(values, -700, -400) and soft > 0.02 and _share(values, 400, np.inf) < 0.15
    return fat > 0.05 and _share(values, 20, 200) > 0.25 and _share(values, -np.inf, -150) < fat


def _looks_like_stored_ct(values: np.ndarray) -> bool:
    """MR has no negative values either, so this asks for more: narrow peaks of fat and muscle, and some bone."""
    body = values[values > STORED_OFFSET / 2] - STORED_OFFSET
    if body.size < 0.02 * values.size:
        return False
    return (
        _share(body, -150, 150) > 0.6
        and _share(body, -130, -60) > max(0.03, _share(body, -400, -190))
        and _share(body, 15, 85) > max(0.1, 2 * _share(body, 180, 250))
        and _share(body, 300, np.inf) > 0.002
    )


def _share(values: np.ndarray, low: float, high: float) -> float:
    """Exact zeros are padding."""
    return float(np.mean((values > low) & (values < high) & (values != 0)))
