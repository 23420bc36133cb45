"""A bundle is data: its config may tune the network, the loss and the transforms, and must be wired as ours are.

`trusted.py` lists what may be tuned. The wiring is read from the templates.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import torch
from monai.bundle import ConfigParser
from torch.overrides import TorchFunctionMode

from medunet_monai.bundle.layout import read_json
from medunet_monai.bundle.recipe import template
from medunet_monai.configs.migration import migrated
from medunet_monai.configs.trusted import FORBIDDEN_ARGUMENTS, HARMLESS_EXPRESSION, NETWORKS, OUR_NETWORKS, TUNABLE
from medunet_monai.errors import BundleError

MAX_CONFIG_BYTES = 2**18
MAX_WEIGHTS = 250_000_000
_MAX_DEPTH = 16
_MAX_NUMBER = 2**16  # the most classes that a plan can have
_MAX_NETWORK_NUMBER = 4096
_MAX_REPEATS = 32
_NOT_ARGUMENTS = ("_target_", "_requires_", "_disabled_", "_desc_")


def walk(value: Any, at: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every item of a config with its id's parts, parents first."""
    yield at, value
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*at, str(key)))


def _is_component(value: Any) -> bool:
    return isinstance(value, dict) and "_target_" in value


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not value.startswith(("$", "@", "%"))


def _is_numbers(value: Any) -> bool:
    return not any(isinstance(item, str | dict) for _, item in walk(value))


def _outline(value: Any) -> Any:
    """A nested component stands as its name: its own arguments are checked in their turn."""
    return {"_target_": value["_target_"]} if _is_component(value) else value


@dataclass
class _Known:
    code: set[str] = field(default_factory=set)
    arguments: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    # The top-level items that a template leaves to the user: folders, the device, an ensemble.
    left_open: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


@cache
def _known(name: str) -> _Known:
    known = _Known()
    sources = (name, "inference") if name == "evaluate" else (name,)  # the writer fills the one from the other
    for source in sources:
        for at, value in walk(template(source)):
            if isinstance(value, str) and value.startswith(("$", "%")):
                known.code.add(value)
            elif _is_component(value):
                arguments = known.arguments.setdefault(value["_target_"], {})
                for key, item in value.items():
                    arguments.setdefault(key, []).append(_outline(item))
            if len(at) == 1 and (value in (None, []) or (_is_component(value) and len(value) == 1)):
                known.left_open[at[0]].append(value)
    return known


def read_untrusted(path: Path) -> dict[str, Any]:
    """A bundle's config, if running it runs nothing that the bundle chose."""
    if path.is_file() and path.stat().st_size > MAX_CONFIG_BYTES:
        _refuse(path, ("the file",), f"is larger than {MAX_CONFIG_BYTES // 1024} KiB")
    config, known = read_json(path), _known(path.stem)
    if deep := next((at for at, _ in walk(config) if len(at) > _MAX_DEPTH), None):
        _refuse(path, deep, "is nested too deeply")
    config = migrated(config)
    items = {}
    for at, value in walk(config):
        if problem := _syntax_problem(at, value, known):
            _refuse(path, at, problem)
        items[at] = value
    for at, value in items.items():
        if problem := _wiring_problem(at, value, items, known):
            _refuse(path, at, problem)
    if problem := _size_problem(config.get("network_def"), items):
        _refuse(path, ("network_def",), problem)
    return config


def _refuse(path: Path, at: tuple[str, ...], problem: str) -> NoReturn:
    item = ascii("::".join(at)[:120])[1:-1]
    raise BundleError(f"{path}: {item} {problem}. If you trust the bundle's author with this computer, pass --trust.")


def _syntax_problem(at: tuple[str, ...], value: Any, known: _Known) -> str | None:
    # MONAI reads :: and # in a key as a way into another item.
    if at and (not re.fullmatch(r"\w+", at[-1]) or at[-1] in FORBIDDEN_ARGUMENTS):
        return "is not a plain setting"
    if at[1:] and at[-1] == "trust" and value != "@trust":  # the top-level one is always the user's
        return "is not a plain setting"
    if isinstance(value, str) and value.startswith(("$", "%")) and not _is_known_code(value, known):
        return f"is {'an expression' if value[0] == '$' else 'a macro'} of the bundle's own, {value[:60]!r}"
    if _is_component(value):
        target = value["_target_"]
        if not isinstance(target, str) or (target not in TUNABLE and target not in known.arguments):
            return f"runs {str(target)[:80]!r}, which is not a known component of this config"
        if target in NETWORKS and at != ("network_def",):
            return "is a network outside network_def"
    return None


def _is_known_code(text: str, known: _Known) -> bool:
    return text in known.code or bool(HARMLESS_EXPRESSION.fullmatch(text))


def _wiring_problem(at: tuple[str, ...], value: Any, items: Mapping[tuple, Any], known: _Known) -> str | None:
    if isinstance(value, str) and value.startswith("@") and tuple(value[1:].split("::")) not in items:
        return f"refers to {value[:60]!r}, which the config does not define"
    if len(at) == 1 and at[0] in known.left_open and value not in known.left_open[at[0]] and not _is_numbers(value):
        return "is set by the bundle, but is yours to choose"
    if not at or not _is_component(parent := items[at[:-1]]) or at[-1] in _NOT_ARGUMENTS:
        return None
    if parent["_target_"] in TUNABLE:
        numbers = (item for _, item in walk(value) if type(item) is int)
        return f"is larger than {_MAX_NUMBER}" if any(abs(number) > _MAX_NUMBER for number in numbers) else None
    # Whatever else a component takes may be a path, or a part that writes: only a number or a choice may differ.
    ours = known.arguments[parent["_target_"]].get(at[-1], [])
    if _outline(value) in ours or _is_numbers(value) or (_is_word(value) and any(map(_is_word, ours))):
        return None
    return "is not wired as in medunet_monai's own configs"


class _RealRanges(TorchFunctionMode):
    """Transformers read their layers' dropout rates from a `linspace`, which needs values."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": "cpu"} if func is torch.linspace else {}))


def _size_problem(definition: Any, items: Mapping[tuple, Any]) -> str | None:
    if not _is_component(definition) or definition["_target_"] not in NETWORKS:
        return "is not a known network"
    plain = {
        key: items[tuple(value[1:].split("::"))] if isinstance(value, str) and value.startswith("@") else value
        for key, value in definition.items()
    }
    for at, value in walk(plain):
        if at and (_is_component(value) or (isinstance(value, str) and not _is_word(value))):
            return f"computes its {at[0]}, so its size cannot be told"
        repeats = at and at[0].startswith(("num_", "blocks_", "depths"))
        limit = _MAX_REPEATS if repeats else _MAX_NUMBER if at == ("out_channels",) else _MAX_NETWORK_NUMBER
        if (type(value) in (int, float) and value > limit) or (isinstance(value, list) and len(value) > _MAX_REPEATS):
            return f"is too large in its {at[0]}"
    sizing = [key for key, value in plain.items() if key == "encoder" or not isinstance(value, bool | str)]
    if plain["_target_"] in OUR_NETWORKS and set(sizing) <= {"in_channels", "out_channels"}:
        return None
    try:
        with torch.device("meta"), _RealRanges():  # shapes without memory
            network = ConfigParser({"network": plain}).get_parsed_content("network")
        weights = sum(tensor.numel() for tensor in network.parameters())
    except (RuntimeError, AttributeError) as error:
        return f"cannot be built ({' '.join(str(error.__cause__ or error).split())[:200]})"
    return f"has {weights:,} weights, above the limit of {MAX_WEIGHTS:,}" if weights > MAX_WEIGHTS else None
