"""Segment a DICOM series in a MONAI Deploy application, and compare the result with `segment`.

Run it in the environment that docs/monai.md describes:

    python scripts/check_monai_deploy.py SERIES [--bundle mu_net] [--torchscript model.ts]
"""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.deploy.conditions import CountCondition
from monai.deploy.core import AppContext, Application, Image, IOType, Operator, OperatorSpec
from monai.deploy.operators import (
    DICOMDataLoaderOperator,
    DICOMSeriesSelectorOperator,
    DICOMSeriesToVolumeOperator,
    IOMapping,
    MonaiBundleInferenceOperator,
)

import medunet_monai
from medunet_monai.inference.grids import Grid
from medunet_monai.store.locate import locate


class Keep(Operator):
    """Stands where an application would put its DICOM SEG writer."""

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("pred")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        self.image = op_input.receive("pred")


class SegmentSeries(Application):
    def __init__(self, series: Path, bundle: Path) -> None:
        super().__init__()
        self.series, self.bundle = series, bundle

    def compose(self) -> None:
        # A packaged application finds its TorchScript file through the context. A folder goes to the operator.
        packaged, context = self.bundle.is_file(), AppContext({"model": str(self.bundle)})
        if not packaged:
            context.models = None
        load = DICOMDataLoaderOperator(self, CountCondition(self, 1), input_folder=self.series, name="load")
        select = DICOMSeriesSelectorOperator(self, name="select")
        stack = DICOMSeriesToVolumeOperator(self, name="stack")
        infer = MonaiBundleInferenceOperator(
            self,
            app_context=context,
            bundle_path=None if packaged else self.bundle,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
            name="infer",
        )
        self.keep = Keep(self, name="keep")
        self.add_flow(load, select, {("dicom_study_list", "dicom_study_list")})
        self.add_flow(select, stack, {("study_selected_series_list", "study_selected_series_list")})
        self.add_flow(stack, infer, {("image", "image")})
        self.add_flow(infer, self.keep, {("pred", "pred")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series", type=Path, help="a folder with one DICOM series")
    parser.add_argument("--bundle", default="mu_net")
    parser.add_argument("--torchscript", type=Path, help="what ckpt_export made of that bundle, to be run as well")
    arguments = parser.parse_args()

    folder = locate(arguments.bundle)
    expected = medunet_monai.segment(arguments.series, folder)
    print(", ".join(f"{name} {version(name)}" for name in ("monai-deploy-app-sdk", "holoscan-cu13", "monai", "torch")))
    for bundle in filter(None, (folder, arguments.torchscript)):
        application = SegmentSeries(arguments.series, bundle)
        application.run()
        image = application.keep.image
        found = MetaTensor(image.asnumpy().T[None], affine=image.metadata()["affine"])
        labels = Grid.of(found).onto(Grid.of(expected), found.numpy())
        differing, labelled = int((labels != expected.numpy()).sum()), np.count_nonzero(labels)
        print(f"{bundle.name}: {labelled} voxels are labelled, and {differing} differ from segment().")
        if not labelled or differing > 0.005 * labelled:  # another backend may round a few outline voxels otherwise
            raise SystemExit(1)


if __name__ == "__main__":
    main()
