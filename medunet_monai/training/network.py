"""Building a config's network for a plan, and finding out which sizes it takes."""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pydoc import locate
from typing import Any

import torch
from monai.bundle import ConfigComponent, ConfigParser
from torch import Tensor, nn

from medunet_monai.errors import OptionError, first_line
from medunet_monai.plan import MAX_WINDOW, Plan

_SIZE_MULTIPLES = (16, 32, 48, 64, 96, 128, 256)


def definition_for(config: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """A config's `network_def` as plain values, with the plan's channels and classes."""
    definition = config["network_def"]
    if not ConfigComponent.is_instantiable(definition):
        raise OptionError('network_def must name a network, as in {"_target_": "SegResNet", "spatial_dims": 2}.')
    parser, resolved = ConfigParser({**config, "plan": plan}), dict(definition)
    for key, value in definition.items():
        if "@" in json.dumps(value, default=str):
            with suppress(TypeError):  # a part that is no plain value stays a reference
                resolved[key] = json.loads(json.dumps(parser.get_parsed_content(f"network_def::{key}")))
    filled = {"in_channels": plan.network_channels, "out_channels": plan.classes}
    return resolved | {key: value for key, value in filled.items() if _takes(definition, key)}


def _takes(definition: Mapping[str, Any], argument: str) -> bool:
    target = ConfigComponent(dict(definition)).resolve_module_name()
    component = locate(target) if isinstance(target, str) else target
    if not callable(component):
        raise OptionError(
            f"network_def names {target}, which cannot be imported. Give a MONAI network's name, or module.Class "
            "for one of your own that is installed or lies in the working folder."
        )
    parameters = inspect.signature(component).parameters
    return argument in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def build_network(config: Mapping[str, Any], plan: Plan, *, seed: int = 0) -> nn.Module:
    parser = ConfigParser({**config, "plan": plan, "network_def": definition_for(config, plan)})
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(seed)
        return parser.get_parsed_content("network_def")


def fitted_to(network: nn.Module, plan: Plan) -> Plan:
    """The plan with sizes that the network takes. One that states no `size_multiple` is tried on a few."""
    multiple = getattr(network, "size_multiple", None) or next(
        (size for size in _SIZE_MULTIPLES if not _failure(network, plan, _trial_size(size, plan))), None
    )
    if multiple is None:
        if failure := _failure(network, plan, plan.window):
            raise OptionError(
                f"{type(network).__name__} cannot segment a window of {plan.network_channels} × {plan.window[0]} × "
                f"{plan.window[1]}: {failure}. It must be a 2D network, and one that needs an image size can take "
                '"$@plan.window".'
            )
        return replace(plan, fixed_window=True, tile=plan.window, size_multiple=_SIZE_MULTIPLES[0])
    multiple = math.lcm(multiple, _SIZE_MULTIPLES[0])
    window, tile = (
        [min(max(2, math.ceil(side / multiple)), MAX_WINDOW // multiple) * multiple for side in sides]
        for sides in (plan.window, plan.tile)
    )
    return replace(plan, size_multiple=multiple, window=window, tile=tile, fixed_window=False)  # type: ignore[arg-type]


def _trial_size(multiple: int, plan: Plan) -> tuple[int, int]:
    """An odd number of rows of it. Never the window, which a network of one fixed size takes too."""
    size = (3 * multiple, 2 * multiple)
    return size if size != plan.window else (5 * multiple, 2 * multiple)


def _failure(network: nn.Module, plan: Plan, size: tuple[int, int]) -> str | None:
    try:
        with torch.no_grad():
            output = network.eval()(torch.zeros(1, plan.network_channels, *size))
        shape = tuple((output if isinstance(output, Tensor) else output[0]).shape[1:])
    except Exception as error:  # networks refuse a size in any way
        return first_line(error)
    return None if shape == (plan.classes, *size) else f"it returns {shape}, and {plan.classes} classes are needed"
