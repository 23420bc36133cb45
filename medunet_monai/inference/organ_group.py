"""Which pieces can be the liver, kidneys and spleen. These lie together, so a scan holds one group of them or none."""

import numpy as np

from medunet_monai.inference.pieces import Pieces
from medunet_monai.plan import Plan

_OWN_GAP_MM = 50  # between parts of one organ, which the scan's edge or a missed slice may separate
_NEIGHBOUR_GAP_MM = 130  # to the nearest other organ: two kidneys' boxes lie up to about 100 mm apart
# As shares of the smallest organ in training, or of what a thin slab could show of it:
_LEAST_CUT, _LEAST_WHOLE, _PLAINLY_THERE = 0.02, 0.1, 0.5
_SURE, _SURE_ALONE = 0.8, 0.92  # soft Dice
_CANDIDATES = 8  # of each class


def _shares(found: Pieces, plan: Plan, spacing: np.ndarray, extent_mm: np.ndarray) -> np.ndarray:
    """Each piece's volume, over the least that its whole organ would have in this scan. NaN if that is not known."""
    least_mm3 = 1000 * np.array([seen[0] if seen else np.nan for seen in plan.volumes_ml or [None] * plan.classes])
    visible = np.minimum(1, extent_mm / np.cbrt(least_mm3)[:, None]).prod(1)
    return found.sizes * spacing.prod() / (least_mm3 * visible)[found.classes]


def _grown(seed: int, candidates: np.ndarray, found: Pieces, spacing: np.ndarray) -> list[int]:
    """From the seed, a piece of each other class: always the largest that lies near one already taken."""
    group, gaps = [seed], found.gaps(seed, spacing)[candidates]
    while (free := (gaps <= _NEIGHBOUR_GAP_MM) & ~np.isin(found.classes[candidates], found.classes[group])).any():
        group.append(int(candidates[free.argmax()]))
        gaps = np.minimum(gaps, found.gaps(group[-1], spacing)[candidates])
    return group


def in_organ_group(
    found: Pieces, plan: Plan, spacing: np.ndarray, extent_mm: np.ndarray, cut: np.ndarray, sureness: np.ndarray | None
) -> np.ndarray:
    """True for the pieces of the most complete group, if its organs are large and sure enough to be real.

    `extent_mm` is the scan's size, and `cut` says which pieces reach its edge.
    """
    shares = _shares(found, plan, spacing, extent_mm)
    if np.isnan(shares).any():
        return np.ones(len(shares), bool)
    by_share = np.argsort(-shares, kind="stable")
    ranked = [by_share[found.classes[by_share] == index][:_CANDIDATES] for index in range(1, plan.classes)]
    candidates = by_share[np.isin(by_share, np.concatenate(ranked))]
    own_sureness = np.ones(len(shares)) if sureness is None else sureness[found.classes]
    large_enough = shares >= np.where(cut, _LEAST_CUT, _LEAST_WHOLE)

    def is_real(group: list[int]) -> bool:
        organs = [piece for piece in group if large_enough[piece]]
        if len(organs) == 1:  # only the scan's edge explains why it has no neighbours
            return bool(own_sureness[organs[0]] >= (_SURE if cut[organs[0]] else _SURE_ALONE))
        return bool((own_sureness[organs] >= _SURE).any() or (shares[organs] >= _PLAINLY_THERE).sum() > 1)

    def merit(group: list[int]) -> float:
        """Whole organs count 1 each. Among equals, the tighter group wins."""
        spread = sum(found.gaps(piece, spacing)[group].sum() for piece in group) / len(group) ** 2
        return float(shares[group].clip(max=1).sum() - spread / (4 * _NEIGHBOUR_GAP_MM))

    kept = np.zeros(len(shares), bool)
    groups = (_grown(int(seed), candidates, found, spacing) for seed in candidates[large_enough[candidates]])
    for piece in max(filter(is_real, groups), key=merit, default=[]):
        kept |= (found.classes == found.classes[piece]) & (found.gaps(piece, spacing) <= _OWN_GAP_MM)
    return kept
