"""What a stranger's config may name and tune freely. None of these reads or writes a file, fetches weights, or calls a
function named in text. Our other components may appear only as our templates wire them."""

import re


def _ours(names: str) -> set[str]:
    return {f"medunet_monai.{name}" for name in names.split()}


def _monai(module: str, names: str) -> set[str]:
    return {spelling for name in names.split() for spelling in (name, f"monai.{module}.{name}")}


def _dictionary_transforms(names: str) -> set[str]:
    return _monai("transforms", " ".join(name + ending for name in names.split() for ending in ("d", "D", "Dict")))


OUR_NETWORKS = _ours(
    "MUNet MEDUNetPlus MultiResUNet UNetPlusPlus VNet CENet SegNet MAUnet MDUNet DIUNet MECAUNet EncoderUNet"
)
NETWORKS = OUR_NETWORKS | _monai(
    "networks.nets",
    "AttentionUnet BasicUNet BasicUNetPlusPlus DynUNet HighResNet MedNeXt SegResNet SegResNetDS SwinUNETR "
    "UNet UNETR VNet",
)
_LOSSES = _ours("GDLFocalLoss") | _monai(
    "losses",
    "DeepSupervisionLoss DiceCELoss DiceFocalLoss DiceLoss FocalLoss GeneralizedDiceFocalLoss GeneralizedDiceLoss "
    "HausdorffDTLoss LogHausdorffDTLoss SoftDiceclDiceLoss SoftclDiceLoss TverskyLoss",
)
_OPTIMISERS = (
    _ours("Muon")
    | _monai("optimizers", "Novograd WarmupCosineSchedule")
    | {f"torch.optim.{name}" for name in ("Adadelta", "Adagrad", "Adam", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD")}
    | {
        f"torch.optim.lr_scheduler.{name}"
        for name in (
            *("CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR", "LinearLR", "MultiStepLR"),
            *("OneCycleLR", "PolynomialLR", "ReduceLROnPlateau", "StepLR"),
        )
    }
)
_TRANSFORMS = (
    _ours(
        "LoadImageOrSeriesd CheckScand ScaleIntensityByPland CleanUpd RandWindowd RandFieldOfViewd RandFatd RandCystd "
        "RandLesiond RandFluidd RandIntensityCurved RandTissueIntensityd RandConvolutiond RandShadingd RandExposured "
        "RandResolutiond RandNoised"
    )
    | _monai("transforms", "Compose OneOf RandomOrder SomeOf")
    | _dictionary_transforms(
        # Intensities
        "AdjustContrast ClipIntensityPercentiles GaussianSharpen GaussianSmooth GibbsNoise HistogramNormalize "
        "MedianSmooth NormalizeIntensity RandAdjustContrast RandBiasField RandCoarseDropout RandCoarseShuffle "
        "RandGaussianNoise RandGaussianSharpen RandGaussianSmooth RandGibbsNoise RandHistogramShift "
        "RandKSpaceSpikeNoise RandRicianNoise RandScaleIntensity RandScaleIntensityFixedMean RandShiftIntensity "
        "RandStdShiftIntensity ScaleIntensity ScaleIntensityRange ScaleIntensityRangePercentiles ShiftIntensity "
        "StdShiftIntensity ThresholdIntensity "
        # Space
        "Affine BorderPad CenterScaleCrop CenterSpatialCrop CropForeground DivisiblePad Flip Orientation Rand2DElastic "
        "RandAffine RandAxisFlip RandCropByLabelClasses RandCropByPosNegLabel RandFlip RandGridDistortion RandRotate "
        "RandRotate90 RandScaleCrop RandSimulateLowResolution RandSpatialCrop RandZoom Resize ResizeWithPadOrCrop "
        "Rotate Rotate90 Spacing SpatialCrop SpatialPad Zoom "
        # Labels and types
        "Activations AsDiscrete EnsureChannelFirst EnsureType FillHoles Identity Invert KeepLargestConnectedComponent "
        "LabelFilter MapLabelValue RemoveSmallObjects"
    )
)
_INFERERS = _monai("inferers", "SimpleInferer SliceInferer SlidingWindowInferer")
_METRICS_AND_HANDLERS = _monai(
    "handlers",
    "ConfusionMatrix EarlyStopHandler GarbageCollector HausdorffDistance LrScheduleHandler MeanDice MeanIoUHandler "
    "StatsHandler SurfaceDistance ValidationHandler",
)
TUNABLE = NETWORKS | _LOSSES | _OPTIMISERS | _TRANSFORMS | _INFERERS | _METRICS_AND_HANDLERS

# Arguments that would fetch weights, or that MONAI looks up as a function's name.
FORBIDDEN_ARGUMENTS = ("_mode_", "_debug_", "pretrained")

_KEY = r"""(?:'\w+'|"\w+")"""
# The expressions that those metrics and handlers are given: they pick a value out, and call nothing else.
HARMLESS_EXPRESSION = re.compile(
    rf"\$monai\.handlers\.from_engine\((?:{_KEY}|\[{_KEY}(?:, ?{_KEY})*\])(?:, ?first=(?:True|False))?\)"
    rf"|\$lambda (\w+): (?:None|-?\1\.state\.metrics\[{_KEY}\])"
    r"|\$(?:not )?@plan\.[a-z]\w*",
    re.ASCII,
)
