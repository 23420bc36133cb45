"""MU-Net and MEDU-Net+ as MONAI bundles.

Names load on first use, so that `medunet --help` and file handling never wait for torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Stored bundles name these as `_target_`, so an entry may move between modules but keeps its name.
COMPONENTS = {
    "MUNet": "networks.mu_net",
    "MEDUNetPlus": "networks.medu_net",
    "MultiResUNet": "networks.multires_unet",
    "UNetPlusPlus": "networks.baselines",
    "VNet": "networks.baselines",
    "GDLFocalLoss": "losses",
    "choose_device": "hardware",
    "require_ranks": "hardware",
    "LoadImageOrSeriesd": "transforms.dictionary",
    "CheckScand": "transforms.dictionary",
    "ScaleIntensityByPland": "transforms.dictionary",
    "RandWindowd": "transforms.augment_space",
    "RandFieldOfViewd": "transforms.augment_space",
    "RandFatd": "transforms.augment_fat",
    "RandCystd": "transforms.augment_cysts",
    "RandIntensityCurved": "transforms.augment_contrast",
    "RandTissueIntensityd": "transforms.augment_contrast",
    "RandConvolutiond": "transforms.augment_contrast",
    "RandShadingd": "transforms.augment_quality",
    "RandExposured": "transforms.augment_quality",
    "RandResolutiond": "transforms.augment_quality",
    "RandNoised": "transforms.augment_quality",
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
    "FollowSchedule": "training.schedule",
    "ScoreCollector": "training.validation",
    "Validation": "training.validation",
    "History": "training.monitor",
    "Monitor": "training.monitor",
    "Checkpoints": "training.checkpoints",
    "open_outputs": "reports.handler",
    "OutputWriter": "reports.handler",
    "check_command": "bundle.running",
    "running_bundle_root": "bundle.running",
    "running_config": "bundle.running",
    "load_plan": "bundle.networks",
    "load_network": "bundle.networks",
    "provenance": "bundle.networks",
    "new_network": "bundle.starting",
    "BundleWriter": "bundle.finishing",
    "BundleScoring": "bundle.scoring",
    "load_ensemble": "bundle.workflow",
}
_API = {
    "MedunetError": "errors",
    "Plan": "plan",
    "load_image": "io.tensor",
    "segment": "api",
    "predict": "api",
    "train": "api",
    "crossval": "cross_validation",
    "evaluate": "evaluation.folders",
    "export": "bundle.sharing",
    "push": "bundle.sharing",
    "pull": "bundle.sharing",
}
__all__ = [*COMPONENTS, *_API]


def __getattr__(name: str) -> Any:
    module = COMPONENTS.get(name) or _API.get(name)
    if module is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{module}"), name)
