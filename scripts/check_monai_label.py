"""Segment a volume with MONAI Label's own bundle inference task, and compare the result with `segment`.

Run it in an environment that has both monailabel and medunet_monai:

    python scripts/check_monai_label.py VOLUME [--bundle mu_net]
"""

import argparse
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import nibabel as nib
import numpy as np
from monailabel.tasks.infer.bundle import BundleInferTask

import medunet_monai
from medunet_monai.bundle.calibration import CALIBRATION
from medunet_monai.store.locate import locate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("volume", help="a 3D file or a DICOM series' folder")
    parser.add_argument("--bundle", default="mu_net")
    arguments = parser.parse_args()

    task = BundleInferTask(str(locate(arguments.bundle)), {}, load_strict=True)
    # Label builds the network from `network_def`, without the calibration, so it never runs in 8 bits.
    with tempfile.TemporaryDirectory() as folder:
        in_floats = shutil.copytree(locate(arguments.bundle), Path(folder) / "bundle")
        (in_floats / CALIBRATION).unlink(missing_ok=True)
        expected = medunet_monai.segment(arguments.volume, in_floats, device="cpu")

    written, _ = task({"image": arguments.volume, "device": "cpu", "result_extension": ".nii.gz"})
    result = nib.load(written)
    labels = np.asarray(result.dataobj)
    Path(written).unlink()

    print(", ".join(f"{name} {version(name)}" for name in ("monailabel", "monai", "torch")))
    print(f"Shape {labels.shape}; voxels:", {name: int((labels == index).sum()) for name, index in task.labels.items()})
    differing = int((labels != expected[0].numpy()).sum())
    shift = float(np.abs(result.affine - expected.affine.numpy()).max())
    print(f"{differing} voxels differ from segment(); the affines differ by up to {shift:.1g}.")
    if differing or shift > 1e-3 or not labels.any():
        raise SystemExit(1)


if __name__ == "__main__":
    main()
