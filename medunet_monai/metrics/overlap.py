"""Measures that count voxels."""

import numpy as np

_BLOCK = 1 << 20  # voxels counted at a time, since bincount widens them to 64 bits


def confusion(
    predicted: np.ndarray, reference: np.ndarray, classes: int, field_of_view: np.ndarray | None = None
) -> np.ndarray:
    """Voxel counts, (classes, classes): rows are the reference's classes and columns the prediction's."""
    operands = [predicted, reference] if field_of_view is None else [predicted, reference, field_of_view]
    if len({operand.shape for operand in operands}) > 1:
        raise ValueError(f"Shapes differ: {', '.join(str(operand.shape) for operand in operands)}.")
    counts = np.zeros(classes * classes, np.int64)
    for found, true, *inside in np.nditer(operands, ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK):
        if min(found.min(), true.min()) < 0 or max(found.max(), true.max()) >= classes:
            raise ValueError(f"Labels must be class indices from 0 to {classes - 1}.")
        pairs = true.astype(np.intp) * classes + found.astype(np.intp)
        block = np.bincount(pairs[inside[0] != 0] if inside else pairs)
        counts[: block.size] += block
    return counts.reshape(classes, classes)


def overlap_scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Dice, IoU, recall and one-against-the-rest accuracy for each class, background first.

    A class that is in neither map scores NaN. One that is predicted but not in the reference has Dice, IoU and
    recall 0.
    """
    hits = np.diagonal(confusion).astype(np.float64)
    true, found, total = confusion.sum(axis=1), confusion.sum(axis=0), confusion.sum()
    union = true + found - hits
    fractions = {
        "dice": (2 * hits, true + found),
        "iou": (hits, union),
        "recall": (hits, true),
        "accuracy": (total - union + hits, total),
    }
    return {name: np.where(union > 0, part / np.maximum(whole, 1), np.nan) for name, (part, whole) in fractions.items()}
