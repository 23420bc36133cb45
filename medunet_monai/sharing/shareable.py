"""What of a bundle may leave the computer. Each file is written anew from checked values; none is copied."""

import logging
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from medunet_monai.bundle import layout
from medunet_monai.bundle.calibration import Calibration
from medunet_monai.bundle.card import licence_text, model_card
from medunet_monai.bundle.load import load_plan, read_weights
from medunet_monai.bundle.metadata import inert
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import readable_json
from medunet_monai.configs.trust import walk
from medunet_monai.errors import BundleError
from medunet_monai.sharing.private_text import WEB_ADDRESS, PrivateText
from medunet_monai.store import cache

_OF_THIS_COMPUTER = ("bundle_root", "dataset_dir", "output_dir", "ensemble", "device")
logger = logging.getLogger(__name__)


def shareable_files(root: Path, *, version: str | None = None) -> dict[str, bytes]:
    """The allow-listed files by path, without local paths, case names or pictures of the user's scans."""
    metadata, plan, private = layout.read_metadata(root), load_plan(root), PrivateText.of_run(root)
    example = _public_example(root)
    if not example:
        metadata.pop("example", None)
    try:
        metadata["version"] = version or metadata["version"]
        metadata["data"]["credit"] = _without_private_sentences(metadata["data"]["credit"], private)
        texts = {layout.CARD: model_card(metadata, plan), layout.LICENSE: licence_text(metadata)}
    except Exception as error:  # whatever a template or a format string makes of a missing or odd value
        raise BundleError(f"{root / layout.METADATA} is incomplete ({error!r}). Restore it, or train again.") from error
    if private.guessed:
        logger.warning(
            "%s does not list its training cases, so only names like those of its validation cases were sought. "
            "Check that this names no patient: %s",
            *(root, " ".join(str(metadata["data"].get(key) or "") for key in ("title", "credit"))),
        )
    # The plan stays in its own format, as the configs do, so the release that wrote the bundle still opens it.
    configs = {"plan": layout.read_json(root / layout.PLAN), "metadata": metadata}
    for name, config in configs.items():
        _refuse_private(root, name, config, private=private)
    for name in cache.RECIPES:
        if name == "inference" or (root / "configs" / f"{name}.json").is_file():
            configs[name] = _recipe(root, name, private)
    texts |= {f"configs/{name}.json": readable_json(config) for name, config in configs.items()}
    texts[cache.LOGGING] = (layout.TEMPLATES / "logging.conf").read_text(encoding="utf-8")
    texts |= {name: texts[f"configs/{name}"] for name in layout.COPIED_TO_ROOT if f"configs/{name}" in texts}
    if (root / cache.CALIBRATION).is_file():
        texts[cache.CALIBRATION] = _calibration(root)
    weights = BytesIO()  # a file that torch saved holds its own name, and all the memory behind each tensor
    torch.save({key: tensor.clone() for key, tensor in read_weights(root).items()}, weights)
    return {name: text.encode() for name, text in texts.items()} | {layout.WEIGHTS: weights.getvalue()} | example


def _public_example(root: Path) -> dict[str, bytes]:
    """Only a picture that this package ships is known to show public data."""
    pictures = [folder / cache.EXAMPLE for folder in (root, *map(layout.shipped_folder, layout.SHIPPED))]
    own, *shipped = (picture.read_bytes() if picture.is_file() else None for picture in pictures)
    return {cache.EXAMPLE: own} if own and own in shipped else {}


def _calibration(root: Path) -> str:
    path = root / cache.CALIBRATION
    try:
        calibration = Calibration.model_validate(layout.read_json(path))
    except ValidationError as error:
        raise BundleError(f"{path} is damaged. Calibrate the bundle again, or delete that file.") from error
    return calibration.model_dump_json()


def _without_private_sentences(credit: str | None, private: PrivateText) -> str | None:
    """Whole sentences go, since a path with spaces has no clear end."""
    sentences = re.split(r"(?<=\w{3}[.;])\s+", credit or "")
    kept = [sentence for sentence in sentences if not private.found_in(sentence)]
    if kept == sentences:
        return credit
    logger.warning("Part of the data's credit names a local file or a case, and is left out.")
    return inert(" ".join(kept)) or None


def _recipe(root: Path, name: str, private: PrivateText) -> dict[str, Any]:
    config, defaults = layout.read_json(root / "configs" / f"{name}.json"), template("inference")
    config |= {key: defaults[key] for key in _OF_THIS_COMPUTER if key in config}
    _refuse_private(root, name, config, private=private)
    return config


def _refuse_private(root: Path, name: str, config: Mapping[str, Any], *, private: PrivateText) -> None:
    ours = {text for path in layout.TEMPLATES.rglob("*.json") for text in _texts(layout.read_json(path)).values()}
    for at, text in _texts(config).items():
        # In a recipe, no setting but a path has a slash; a class may be called "liver/spleen".
        relative = name in cache.RECIPES and not text.startswith("$") and "/" in WEB_ADDRESS.sub("", text)
        if text not in ours and (relative or private.found_in(text)):
            raise BundleError(
                f"{root / 'configs' / name}.json: {at} holds a local path or a case's name, {text[:80]!r}. "
                "Remove it there before sharing the bundle."
            )


def _texts(config: Mapping[str, Any]) -> dict[str, str]:
    """Every key and every text value, by where it stands."""
    items = [("::".join(at), at[-1], value) for at, value in walk(config) if at]
    return {f"the key {at}": key for at, key, _ in items} | {at: v for at, _, v in items if isinstance(v, str)}
