"""The connected pieces of all classes in a label map, found in one pass however many classes there are.

It works on runs of equal voxels along the last axis, which are far fewer than the voxels. No array of piece numbers
as large as the map is ever made.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_AT_ONCE = 2**20  # voxels or runs


def _runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each foreground run starts and stops, and its class.

    Places are flat indices into the map with an empty row after each plane and an empty voxel after each row, so that
    neighbours never wrap around.
    """
    rows, columns = labels.shape[1] + 1, labels.shape[2] + 1
    step, parts = max(1, _AT_ONCE // (rows * columns)), []
    index = np.int32 if (len(labels) + 2) * rows * columns < 2**31 else np.int64  # speckle has millions of runs
    for first in range(0, len(labels), step):
        flat = np.pad(labels[first : first + step], ((0, 0), (0, 1), (0, 1))).ravel()
        edges = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        own = np.flatnonzero(flat[edges])
        places = (edges + first * rows * columns).astype(index)
        parts.append((places[own], places[own + 1], flat[edges[own]]))
    starts, stops, classes = map(np.concatenate, zip(*parts, strict=True))
    return starts, stops, classes


def _touching(starts: np.ndarray, stops: np.ndarray, classes: np.ndarray, shift: int) -> Iterator[np.ndarray]:
    """Pairs of runs of one class, as (2, pairs), that touch once the first is moved on by `shift` places."""
    for begin in range(0, len(starts), _AT_ONCE):
        part = slice(begin, begin + _AT_ONCE)
        first = np.searchsorted(stops, starts[part] + shift)
        counts = np.searchsorted(starts, stops[part] + shift, side="right") - first
        one = np.repeat(np.arange(len(first)), counts)
        pairs = np.stack([one + begin, np.arange(len(one)) + (first - counts.cumsum() + counts)[one]])
        yield pairs[:, classes[pairs[0]] == classes[pairs[1]]]


def _piece_numbers(starts: np.ndarray, stops: np.ndarray, classes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Joins each run to those of its class that it touches in the next row, and in three rows of the next plane."""
    numbers, count = np.arange(len(starts), dtype=starts.dtype), len(starts)
    for rows_on in (1, shape[1] - 1, shape[1], shape[1] + 1) if count else ():
        ends = np.hstack([numbers[pairs] for pairs in _touching(starts, stops, classes, rows_on * shape[2])])
        links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
        count, merged = connected_components(links, directed=False)
        numbers = merged[numbers]
    return numbers


class Pieces:
    """Of a 3D map, in which voxels that share a corner are connected. Each public array has a row for each piece."""

    def __init__(self, labels: np.ndarray) -> None:
        shape = (len(labels), labels.shape[1] + 1, labels.shape[2] + 1)
        starts, stops, classes = _runs(labels)
        self._numbers = _piece_numbers(starts, stops, classes, shape)
        lines, columns = np.divmod(starts, shape[2])
        self._places, self._lengths = (*np.divmod(lines, shape[1]), columns), stops - starts
        self.sizes = np.bincount(self._numbers, self._lengths).astype(int)
        self.classes = np.zeros(len(self.sizes), int)
        self.classes[self._numbers] = classes
        self.starts = np.full((len(self.sizes), 3), max(shape), starts.dtype)
        self.stops = np.zeros_like(self.starts)
        for axis, places in enumerate(self._places):
            np.minimum.at(self.starts[:, axis], self._numbers, places)
            np.maximum.at(self.stops[:, axis], self._numbers, places + (self._lengths if axis == 2 else 1))

    def erase(self, chosen: np.ndarray, labels: np.ndarray) -> None:
        """Makes background of the pieces for which `chosen` is true."""
        runs = np.flatnonzero(chosen[self._numbers])
        for some in np.array_split(runs, 1 + self._lengths[runs].sum() // _AT_ONCE):
            lengths = self._lengths[some]
            planes, rows, columns = (np.repeat(places[some], lengths) for places in self._places)
            labels[planes, rows, columns + np.arange(len(columns)) - np.repeat(lengths.cumsum() - lengths, lengths)] = 0

    def gaps(self, piece: int, spacing: np.ndarray) -> np.ndarray:
        """From the box around one piece to the box around each, in the units of `spacing`."""
        apart = np.maximum(self.starts - self.stops[piece], self.starts[piece] - self.stops).clip(min=0)
        return np.linalg.norm(apart * spacing, axis=1)
