import pytest

from medunet_monai.datasets.phantom import phantom
from medunet_monai.measuring.extents import find_extents
from medunet_monai.plan import Plan


@pytest.fixture(scope="session")
def abdomen():
    case = phantom(0)
    case.labels[..., [0, -1]] = 0  # no organ reaches the edge
    return case


@pytest.fixture(scope="session")
def abdomen_plan(abdomen):
    volumes = (find_extents(abdomen.labels, 5).counts * abdomen.scan.voxel_ml).tolist()
    return Plan(
        class_names=("background", "liver", "right kidney", "left kidney", "spleen"),
        right_classes=(1, 2),
        left_classes=(3, 4),
        volumes_ml=(None, *((0.8 * volume, 1.2 * volume) for volume in volumes[1:])),
    )
