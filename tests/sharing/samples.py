import json
from pathlib import Path

import nibabel as nib
import numpy as np
from monai.bundle import ConfigParser

import medunet_monai

FORMAT_1 = Path(__file__).parents[1] / "bundle/stored/format_1"
CASES = ("Ada_Lovelace_1815", "Brahe_Tycho_1546", "Curie_Marie_1867", "Darwin_Charles_1809", "Euler_Leonhard_1707")


def write_labelled_set(folder):
    """Small bodies, each with one bright organ."""
    generator = np.random.default_rng(0)
    x, y, z = np.ogrid[:48, :40, :8]
    for index, name in enumerate(CASES):
        body = ((x - 24) / 21) ** 2 + ((y - 20) / 17) ** 2 + 0 * z < 1
        organ = (x - 20 - index) ** 2 + (y - 19) ** 2 + (z - 4) ** 2 < 70
        image = 100 * body + 150 * organ + generator.random(body.shape)
        for kind, voxels in (("images", image.astype(np.float32)), ("labels", organ.astype(np.uint8))):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(voxels, np.diag([3.0, 3.0, 6.0, 1.0])), folder / kind / f"{name}.nii.gz")


def edit(root, name, changes):
    """Set items of one of a bundle's JSON files, by their ids."""
    path = root / "configs" / f"{name}.json"
    parser = ConfigParser(json.loads(path.read_text()))
    parser.update(changes)
    path.write_text(json.dumps(parser.get()))


def labels(scan, bundle, **options):
    return medunet_monai.segment(scan, bundle, engine="torch", device="cpu", precision="fp32", **options).numpy()
