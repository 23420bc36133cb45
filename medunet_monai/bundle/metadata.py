"""A bundle's metadata: what MONAI's schema asks for, and the facts that its card is written from."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from medunet_monai import __version__
from medunet_monai.plan import FORMAT_VERSION, Plan

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_NETWORK_NAMES = {"MUNet": "MU-Net", "MEDUNetPlus": "MEDU-Net+"}


def inert(value: Any) -> Any:
    """MONAI parses metadata as config, where these first characters start an expression or a reference."""
    if isinstance(value, Mapping):
        return {key: inert(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inert(item) for item in value]
    return f" {value}" if isinstance(value, str) and value.startswith(("$", "@", "%")) else value


def make_metadata(
    *,
    network_def: Mapping[str, Any],
    plan: Plan,
    data: Mapping[str, Any],
    training: Mapping[str, Any],
    validation: Mapping[str, Any] | None,
    test: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    target = network_def["_target_"].rsplit(".", 1)[-1]
    network, names = _NETWORK_NAMES.get(target, target), [inert(name) for name in plan.class_names]
    tensor = {"type": "image", "spatial_shape": list(plan.window), "dtype": "float32", "is_patch_data": True}
    return {
        "format_version": FORMAT_VERSION,
        "schema": _SCHEMA,
        "version": "1.0.0",
        "changelog": {"1.0.0": "The first version."},
        "monai_version": version("monai"),
        "pytorch_version": version("torch").split("+")[0],
        "numpy_version": version("numpy"),
        "required_packages_version": {"medunet-monai": __version__},
        "name": network,
        "task": f"Segmentation: {', '.join(names[1:])}",
        "description": f"A 2D {network}, trained on {data['title']}. It segments volumes slice by slice.",
        "authors": "Trained with medunet_monai",
        "copyright": "See the bundle's LICENSE",
        "intended_use": "Research only. This is not a medical device.",
        "data": inert(data),
        "training": inert(training),
        "validation": validation and dict(validation),
        "test": test and dict(test),
        "network_data_format": {
            "inputs": {
                "image": tensor
                | {
                    "format": "hounsfield" if plan.modalities == ("CT",) else "magnitude",
                    "modality": inert(" or ".join(plan.modalities) or "n/a"),
                    "num_channels": plan.network_channels,
                    "value_range": [],
                    "channel_def": {str(index): "image" for index in range(plan.network_channels)},
                }
            },
            "outputs": {
                "pred": tensor
                | {
                    "format": "segmentation",
                    "num_channels": plan.classes,
                    "value_range": [],
                    "channel_def": {str(index): name for index, name in enumerate(names)},
                }
            },
        },
    }
