import tracemalloc

import numpy as np
import pytest

from medunet_monai.figures.preview import write_preview
from medunet_monai.measuring import extents
from medunet_monai.scan import Scan


@pytest.mark.parametrize("seed", range(20))
def test_sections_are_exact_in_any_memory_layout(monkeypatch, seed):
    monkeypatch.setattr(extents, "SLAB_VOXELS", 50)
    random = np.random.default_rng(seed)
    labels = random.integers(0, 300, random.integers(1, 9, 3), np.uint16).transpose(random.permutation(3))[::-1]
    for axis, sections in enumerate(extents.find_extents(labels, 300).sections):
        expected = [np.bincount(plane.ravel(), minlength=300) for plane in np.moveaxis(labels, axis, 0)]
        assert np.array_equal(sections[1:], np.transpose(expected)[1:])
        assert not sections[0].any()


@pytest.mark.parametrize("order", "CF")
def test_a_large_scan_needs_less_memory_than_its_labels(abdomen_plan, tmp_path, order):
    labels = np.zeros((400, 400, 200), np.uint8, order=order)
    labels[100:200, 100:300, :100] = 1
    scan = Scan(voxels=labels[None], affine=np.eye(4))
    tracemalloc.start()
    write_preview(scan, labels, abdomen_plan, tmp_path / "preview.png")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.nbytes / 2
