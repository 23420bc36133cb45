"""The plan: what training and inference must agree on. Plain data, with no patient names or paths."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from medunet_monai.errors import BundleError, OptionError

FORMAT_VERSION = 1
PLANES = ("sagittal", "coronal", "axial")  # in the order of the RAS axis that crosses each
ACQUIRED = "acquired"  # each scan's own plane: across its coarsest axis
SIZE_MULTIPLE = 16  # four 2×2 poolings
MAX_WINDOW = 2048


def check_format(version: object, what: object) -> None:
    """Refuse a bundle, plan or checkpoint that this release cannot read."""
    if not isinstance(version, int):
        raise BundleError(f"{what} has no format version, so medunet_monai did not write it.")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{what} has format {version}, and this medunet_monai reads up to {FORMAT_VERSION}. "
            "Upgrade it: update your checkout and run `pip install --upgrade .` there."
        )


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`docs/training.md` describes each field. Pairs follow the slice's axes: RAS order, or rows then columns."""

    class_names: tuple[str, ...]
    channels: int = 1
    modality: str | None = None
    plane: str = "axial"
    upright: bool = False
    spacing: tuple[float, float] | None = None
    longest_side: int | None = None
    window: tuple[int, int] = (192, 160)
    tile: tuple[int, int] = (512, 512)
    context_mm: tuple[float, ...] = ()
    blend_mm: float = 0.0
    scaling: str = "body"
    intensity_range: tuple[float, float] | None = None
    skip_air: bool = False
    vary_contrast: bool = False
    flips: tuple[int, ...] = ()
    left_classes: tuple[int, ...] = ()
    right_classes: tuple[int, ...] = ()
    single_piece: tuple[int, ...] = ()
    fill_holes: tuple[int, ...] = ()
    volumes_ml: tuple[tuple[float, float] | None, ...] = ()  # per class, for those in nearly every training scan

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _frozen(getattr(self, field.name)))
        for name, (valid, expected) in self._rules().items():
            if not valid:
                raise OptionError(f"Plan field {name} must be {expected}, not {getattr(self, name)!r}.")
        if self.sided and self.plane != "sagittal" and self.spacing and 0 in self.flips:
            raise OptionError("Plan field flips holds axis 0, which would mirror left and right classes.")

    def _rules(self) -> dict[str, tuple[bool, str]]:
        names, limits = self.class_names, self.intensity_range
        named = isinstance(names, tuple) and 2 <= len(names) <= 2**16 and all(isinstance(n, str) for n in names)
        foreground = range(1, len(names) if named else 0)
        size = f"two multiples of {SIZE_MULTIPLE}, from {2 * SIZE_MULTIPLE} to {MAX_WINDOW}"
        sizes = range(2 * SIZE_MULTIPLE, MAX_WINDOW + 1, SIZE_MULTIPLE)
        volumes = self.volumes_ml
        return {
            "class_names": (named, "two or more names, background first"),
            "channels": (_whole((self.channels,), range(1, 1025)), "a positive whole number"),
            "modality": (self.modality is None or isinstance(self.modality, str), "text, such as MR or CT, or null"),
            "plane": (self.plane in (*PLANES, ACQUIRED), f"{', '.join(PLANES)} or {ACQUIRED}"),
            "spacing": (self.spacing is None or (_pair(self.spacing) and min(self.spacing) > 0), "two sizes in mm"),
            "longest_side": (self.longest_side is None or _whole((self.longest_side,), range(16, 8193)), "16 to 8192"),
            "window": (_pair(self.window) and _whole(self.window, sizes), size),
            "tile": (_pair(self.tile) and _whole(self.tile, sizes), size),
            "context_mm": (_numbers(self.context_mm) and len(self.context_mm) <= 16, "up to 16 offsets in mm"),
            "blend_mm": (_numbers((self.blend_mm,)) and 0 <= self.blend_mm <= 100, "0 to 100 mm"),
            "scaling": (self.scaling in ("body", "range", "zscore"), "body, range or zscore"),
            "intensity_range": (
                self.scaling != "range" if limits is None else _pair(limits) and limits[0] < limits[1],
                "a low and a high value",
            ),
            **{
                name: (isinstance(getattr(self, name), bool), "true or false")
                for name in ("upright", "skip_air", "vary_contrast")
            },
            "flips": (_whole(self.flips, range(2)), "a list of the axes 0 and 1"),
            "volumes_ml": (
                isinstance(volumes, tuple)
                and len(volumes) in (0, len(foreground) + 1)
                and all(v is None or _pair(v) for v in volumes),
                "a range or null for each class",
            ),
            **{
                name: (_whole(getattr(self, name), foreground), "a list of foreground class indices")
                for name in ("left_classes", "right_classes", "single_piece", "fill_holes")
            },
        }

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def network_channels(self) -> int:
        """Each neighbouring slice brings all its channels, after those of the slice itself."""
        return self.channels * (1 + len(self.context_mm))

    @property
    def sided(self) -> bool:
        return bool(self.left_classes or self.right_classes)

    @property
    def label_dtype(self) -> str:
        return "uint8" if self.classes <= 256 else "uint16"

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(values) - set(known)):
            raise OptionError(f"A plan has no field {', '.join(unknown)}. Its fields: {', '.join(known)}.")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            values = dict(json.loads(Path(path).read_bytes()))
            check_format(values.pop("format_version", None), path)
            cls.check_names(values)
            return cls(**values)
        except (OSError, ValueError, TypeError, OptionError) as error:
            raise BundleError(f"{path} is not a usable plan: {error}") from error


def _frozen(value: Any) -> Any:
    return tuple(_frozen(item) for item in value) if isinstance(value, list | tuple) else value


def _numbers(values: Any) -> bool:
    return isinstance(values, tuple) and all(type(v) in (int, float) and math.isfinite(v) for v in values)


def _pair(values: Any) -> bool:
    return _numbers(values) and len(values) == 2


def _whole(values: Any, allowed: range) -> bool:
    return isinstance(values, tuple) and all(type(v) is int and v in allowed for v in values)
