"""Preparing a finished run's network for 8-bit inference, and finding out whether that costs it anything."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from medunet_monai.datasets.records import Case
from medunet_monai.evaluation.scoring import score_case
from medunet_monai.evaluation.summary import mean_of
from medunet_monai.inference.backends.calibrating import calibrate_bundle
from medunet_monai.inference.inferer import SliceStreamInferer
from medunet_monai.inference.segmenter import Segmenter

_COMPARED_CASES = 8
logger = logging.getLogger(__name__)


def quantise(root: Path, segmenter: Segmenter, windows: Tensor, cases: Sequence[Case]) -> None:
    """Without `cases` to compare on, the bundle uses 8 bits only when asked to."""
    plan, compared = segmenter.plan, cases[:: max(1, math.ceil(len(cases) / _COMPARED_CASES))]

    def mean_dice(network: nn.Module, precision: str) -> float | None:
        twin = Segmenter.from_parts(
            plan=plan,
            network=network,
            preprocessing=segmenter.preprocessing,
            inferer=SliceStreamInferer(plan=plan, device="cpu", precision=precision),
            postprocessing=segmenter.postprocessing,
        )
        references = (case.read() for case in compared)
        rows = [score_case(twin.label_scan(one.scan), one, plan.class_names, surfaces=False) for one in references]
        return mean_of([row for case_rows in rows for row in case_rows]) or None

    result = calibrate_bundle(root, network=segmenter.network, windows=windows, score=mean_dice if compared else None)
    if result and result.dice_int8 is not None:
        logger.info(
            "Dice is %.3f in 8 bits and %.3f in fp32, so a CPU will %s.",
            *(result.dice_int8, result.dice_fp32, "use 8 bits" if result.lossless else "not use 8 bits by default"),
        )
