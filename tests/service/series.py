"""Small MR series, and the settings of a node whose network finds what is bright in them."""

import json

import numpy as np
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian

from tests.io.files import slices

AFFINE = np.diag([-6.0, -6.0, 10.0, 1.0])
BRIGHT = {
    "network": {"_target_": "tests.service.network.Bright"},
    "engine": "torch",
    "precision": "fp32",
    "device": "cpu",
}
BRIGHT_ARGUMENTS = [text for key, value in BRIGHT.items() for text in ("--set", f"{key}={json.dumps(value)}")]


def series(number=1, count=12, *, organ=True, **tags):
    """A body with a bright liver on its right, through all slices but the outer two."""
    x, y, z = np.ogrid[:48, :40, :count]
    body = ((x - 24) / 22) ** 2 + ((y - 20) / 18) ** 2 + 0 * z < 1
    liver = ((x - 16) ** 2 + (y - 19) ** 2 < 120) & (z > 0) & (z < count - 1)
    voxels = body * (100 + np.random.default_rng(number).integers(0, 20, body.shape)) + 300 * liver * organ
    if not organ:
        voxels[::4, ::4] = 0
    return with_meta(slices(voxels.astype(np.uint16), AFFINE, number, **tags))


def with_meta(images):
    for image in images:
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return images


def uids(images):
    return {image.SOPInstanceUID for image in images}
