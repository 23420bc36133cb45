"""MU-Net and MEDU-Net+ as MONAI bundles.

Names load on first use, so that `medunet --help` and file handling never wait for torch.
"""

from importlib import import_module
from typing import Any

from medunet_monai.startup import import_monai

__version__ = "0.2.0"

# Stored bundles name these as `_target_`, so an entry may move between modules but keeps its name.
COMPONENTS = {
    "MUNet": "networks.mu_net",
    "MEDUNetPlus": "networks.medu_net",
    "MultiResUNet": "networks.multires_unet",
    "UNetPlusPlus": "networks.baselines",
    "VNet": "networks.baselines",
    "CENet": "networks.ce_net",
    "SegNet": "networks.segnet",
    "MAUnet": "networks.ma_unet",
    "MDUNet": "networks.mdu_net",
    "DIUNet": "networks.diu_net",
    "MECAUNet": "networks.mecau_net",
    "EncoderUNet": "networks.encoder_unet",
    "GDLFocalLoss": "losses",
    "choose_device": "devices",
    "require_ranks": "ranks",
    "LoadImageOrSeriesd": "preprocessing.transforms",
    "CheckScand": "preprocessing.transforms",
    "ScaleIntensityByPland": "preprocessing.transforms",
    "RandWindowd": "augmentation.space",
    "RandFieldOfViewd": "augmentation.space",
    "RandFatd": "augmentation.fat",
    "RandCystd": "augmentation.cysts",
    "RandLesiond": "augmentation.disease",
    "RandFluidd": "augmentation.disease",
    "RandIntensityCurved": "augmentation.contrast",
    "RandTissueIntensityd": "augmentation.contrast",
    "RandConvolutiond": "augmentation.contrast",
    "RandShadingd": "augmentation.quality",
    "RandExposured": "augmentation.quality",
    "RandResolutiond": "augmentation.quality",
    "RandNoised": "augmentation.quality",
    "Segmenter": "inference.segmenter",
    "SliceStreamInferer": "inference.inferer",
    "CleanUpd": "inference.cleanup",
    "ScanDataset": "inference.evaluator",
    "ReadAhead": "inference.evaluator",
    "ScanEvaluator": "inference.evaluator",
    "TrainingRun": "training.run",
    "SliceBatches": "training.batches",
    "TrainingInferer": "training.forward",
    "choose_batch_size": "training.forward",
    "Muon": "training.muon",
    "Schedule": "training.schedule",
    "SliceTrainer": "training.trainer",
    "Validator": "training.validator",
    "Validation": "training.validation",
    "History": "training.monitor",
    "Monitor": "training.monitor",
    "Checkpoints": "training.checkpoints",
    "open_outputs": "prediction.handler",
    "OutputWriter": "prediction.handler",
    "check_command": "configs.command",
    "running_bundle_root": "configs.call_stack",
    "running_config": "configs.call_stack",
    "load_plan": "bundle.load",
    "load_network": "bundle.load",
    "provenance": "bundle.provenance",
    "new_network": "training.starting",
    "BundleWriter": "training.finishing",
    "BundleScoring": "training.bundle_scoring",
    "load_ensemble": "configs.opening",
}
_API = {
    "MedunetError": "errors",
    "Plan": "plan",
    "Segmentation": "inference.segmenter",
    "load_image": "io.tensor",
    "segment": "api",
    "predict": "prediction.launch",
    "measure": "prediction.given_labels",
    "train": "training.launch",
    "crossval": "training.cross_validation",
    "tune": "training.tuning",
    "evaluate": "evaluation.folders",
    "export": "sharing.commands",
    "push": "sharing.commands",
    "pull": "sharing.commands",
}
_WITHOUT_MONAI = ("errors", "plan", "evaluation.folders", "sharing.commands")
__all__ = [*COMPONENTS, *_API]


def __getattr__(name: str) -> Any:
    module = COMPONENTS.get(name) or _API.get(name)
    if module is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if module not in _WITHOUT_MONAI:
        import_monai()
    return getattr(import_module(f"{__name__}.{module}"), name)
