"""What of a bundle may leave the computer. Each file is written anew from checked values; none is copied."""

import csv
import logging
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from medunet_monai.bundle import layout
from medunet_monai.bundle.card import licence_text, model_card
from medunet_monai.bundle.load import load_plan, read_weights
from medunet_monai.bundle.metadata import inert
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import readable_json
from medunet_monai.configs.trust import walk
from medunet_monai.errors import BundleError
from medunet_monai.store import cache
from medunet_monai.tables import csv_original
from medunet_monai.training.folder import RunFolder

_OF_THIS_COMPUTER = ("bundle_root", "dataset_dir", "output_dir", "ensemble", "device")
_WEB_ADDRESS = re.compile(r"https?://\S+|\b10\.\d{4,}/\S+")
_PATH = re.compile(
    r"""(?<![^\s"'(\[=:,$%])(?:~\w*|\.\.?)?/[^\s/]|//\w|\b[A-Z]:/|\\\w"""  # from a root, a home or a drive
    r"|\w/[\w.-]+\.[a-z]\w{1,4}\b|\.(?:nii|dcm|mha|mhd|nrrd|png|jpe?g|tiff?|csv|xlsx?)\b",  # or to a file
    re.IGNORECASE,
)
_COMMONPLACE = re.compile(r".{0,3}|[a-z]+")  # names such as 12 or liver occur in any text
logger = logging.getLogger(__name__)


def shareable_files(root: Path, *, version: str | None = None) -> dict[str, bytes]:
    """The allow-listed files by path, without local paths, case names or pictures of the user's scans."""
    metadata, plan, names = layout.read_metadata(root), load_plan(root), _case_names(root)
    example = _public_example(root)
    if not example:
        metadata.pop("example", None)
    try:
        metadata["version"] = version or metadata["version"]
        metadata["data"]["credit"] = _without_private_sentences(metadata["data"]["credit"], names)
        texts = {layout.CARD: model_card(metadata, plan), layout.LICENSE: licence_text(metadata)}
    except Exception as error:  # whatever a template or a format string makes of a missing or odd value
        raise BundleError(f"{root / layout.METADATA} is incomplete ({error!r}). Restore it, or train again.") from error
    configs = {"plan": plan.to_dict(), "metadata": metadata}
    for name, config in configs.items():
        _refuse_private(root, name, config, names=names)
    for name in cache.RECIPES:
        if name == "inference" or (root / "configs" / f"{name}.json").is_file():
            configs[name] = _recipe(root, name, names)
    texts |= {f"configs/{name}.json": readable_json(config) for name, config in configs.items()}
    texts[cache.LOGGING] = (layout.TEMPLATES / "logging.conf").read_text(encoding="utf-8")
    texts |= {name: texts[f"configs/{name}"] for name in layout.COPIED_TO_ROOT if f"configs/{name}" in texts}
    weights = BytesIO()  # a file that torch saved holds its own name, and all the memory behind each tensor
    torch.save({key: tensor.clone() for key, tensor in read_weights(root).items()}, weights)
    return {name: text.encode() for name, text in texts.items()} | {layout.WEIGHTS: weights.getvalue()} | example


def _public_example(root: Path) -> dict[str, bytes]:
    """Only a picture that this package ships is known to show public data."""
    pictures = [folder / cache.EXAMPLE for folder in (root, *map(layout.shipped_folder, layout.SHIPPED))]
    own, *shipped = (picture.read_bytes() if picture.is_file() else None for picture in pictures)
    return {cache.EXAMPLE: own} if own and own in shipped else {}


def _case_names(root: Path) -> re.Pattern[str] | None:
    """Matches the cases and patients that the run's private table names."""
    scores = RunFolder(root).scores
    if not scores.is_file():
        return None
    with scores.open(encoding="utf-8", errors="replace", newline="") as file:
        names = {csv_original(row.get(key) or "") for row in csv.DictReader(file) for key in ("case", "patient")}
    telling = [re.escape(name) for name in names if not _COMMONPLACE.fullmatch(name)]
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(telling)})(?![^\W_])") if telling else None


def _is_private(text: str, names: re.Pattern[str] | None) -> bool:
    return bool(_PATH.search(_WEB_ADDRESS.sub("", text)) or (names and names.search(text)))


def _without_private_sentences(credit: str | None, names: re.Pattern[str] | None) -> str | None:
    """Whole sentences go, since a path with spaces has no clear end."""
    sentences = re.split(r"(?<=\w{3}[.;])\s+", credit or "")
    kept = [sentence for sentence in sentences if not _is_private(sentence, names)]
    if kept == sentences:
        return credit
    logger.warning("Part of the data's credit names a local file or a case, and is left out.")
    return inert(" ".join(kept)) or None


def _recipe(root: Path, name: str, names: re.Pattern[str] | None) -> dict[str, Any]:
    config, defaults = layout.read_json(root / "configs" / f"{name}.json"), template("inference")
    config |= {key: defaults[key] for key in _OF_THIS_COMPUTER if key in config}
    _refuse_private(root, name, config, names=names)
    return config


def _refuse_private(root: Path, name: str, config: Mapping[str, Any], *, names: re.Pattern[str] | None) -> None:
    ours = {text for recipe in cache.RECIPES for text in _texts(template(recipe)).values()}
    for at, text in _texts(config).items():
        # In a recipe, no setting but a path has a slash; a class may be called "liver/spleen".
        relative = name in cache.RECIPES and not text.startswith("$") and "/" in _WEB_ADDRESS.sub("", text)
        if text not in ours and (relative or _is_private(text, names)):
            raise BundleError(
                f"{root / 'configs' / name}.json: {at} holds a local path or a case's name, {text[:80]!r}. "
                "Remove it there before sharing the bundle."
            )


def _texts(config: Mapping[str, Any]) -> dict[str, str]:
    """Every key and every text value, by where it stands."""
    items = [("::".join(at), at[-1], value) for at, value in walk(config) if at]
    return {f"the key {at}": key for at, key, _ in items} | {at: v for at, _, v in items if isinstance(v, str)}
