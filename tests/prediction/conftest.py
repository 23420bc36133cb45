import numpy as np
import pytest
from PIL import Image

from medunet_monai.datasets.phantom import phantom
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_scan
from medunet_monai.measuring.extents import measure
from medunet_monai.plan import Plan
from medunet_monai.prediction.job import BatchOutput
from medunet_monai.scan import Scan
from tests.io.files import save, slices


@pytest.fixture(scope="session")
def abdomen():
    case = phantom(0)
    case.labels[..., [0, -1]] = 0  # no organ reaches the edge
    return case


@pytest.fixture(scope="session")
def abdomen_plan(abdomen):
    volumes = (measure(abdomen.labels, 5).counts * abdomen.scan.voxel_ml).tolist()
    return Plan(
        class_names=("background", "liver", "right kidney", "left kidney", "spleen"),
        right_classes=(1, 2),
        left_classes=(3, 4),
        volumes_ml=(None, *((0.8 * volume, 1.2 * volume) for volume in volumes[1:])),
    )


class Site:
    """An input and an output folder, with a stand-in for the network: class 1 is whatever is above 100."""

    def __init__(self, root):
        self.input, self.output = root / "in", root / "out"
        self.input.mkdir()

    @staticmethod
    def voxels(size):
        voxels = np.random.default_rng(size).integers(1, 50, (12, 10, 6)).astype(np.int16)
        voxels[2 : 2 + size, 3:7, 2:4] = 200
        return voxels

    def add(self, name, size=4):
        """Each unit of `size` is 8 voxels of 10 mm³, so 0.08 mL."""
        write_scan(Scan(voxels=self.voxels(size)[None], affine=np.diag([1.0, 2, 5, 1])), self.input / name)
        return self.input / name

    def add_picture(self, name, size=4):
        Image.fromarray(self.voxels(size)[..., 2].astype(np.uint8)).save(self.input / name)

    def add_series(self, folder, number=1):
        save(self.input / folder, slices(self.voxels(number), series=number), name=f"{number}-{{}}.dcm")
        return sorted((self.input / folder).glob(f"{number}-*"))

    def batch(self, weights="a", settings=None, **options):
        provenance = {"bundle": "tiny", "weights_sha256": weights, "version": "0", "settings": settings or {"t": (1,)}}
        defaults = {"input_path": self.input, "output_dir": self.output, "plan": Plan(class_names=("air", "organ"))}
        return BatchOutput(provenance=provenance, **defaults | options)

    @staticmethod
    def save(batch, source):
        scan = read_scan(source)
        labels = (scan.voxels > 100).astype(np.uint8)
        batch.save(source, scan, labels, np.concatenate([1 - labels[:1], labels[:1]]) * 255)

    def run(self, **options):
        batch = self.batch(**options)
        for source in batch.pending:
            self.save(batch, source)
        return batch.finish()

    def files(self, pattern="*"):
        return sorted(p.relative_to(self.output).as_posix() for p in self.output.rglob(pattern) if p.is_file())


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
