"""The plan: what training and inference must agree on. Plain data, with no patient names or paths."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, StrictBool, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from medunet_monai.class_names import organ_of
from medunet_monai.errors import BundleError, OptionError

FORMAT_VERSION = 2
PLANES = ("sagittal", "coronal", "axial")  # in the order of the RAS axis that crosses each
ACQUIRED = "acquired"  # each scan's own plane: across its coarsest axis
SIZE_MULTIPLE = 16  # four 2×2 poolings
MAX_WINDOW = 2048

_Whole = Annotated[int, Field(strict=True)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Size = Annotated[_Number, Field(gt=0)]
_Side = Annotated[_Whole, Field(ge=2 * SIZE_MULTIPLE, le=MAX_WINDOW, multiple_of=SIZE_MULTIPLE)]
_Classes = tuple[Annotated[_Whole, Field(ge=1)], ...]
_SOLID_ORGANS = ("liver", "kidney", "spleen")
_CLASS_LISTS = ("left_classes", "right_classes", "single_piece", "fill_holes")


def check_format(version: object, what: object) -> None:
    """Refuse a bundle, plan or checkpoint that this release cannot read."""
    if not isinstance(version, int):
        raise BundleError(f"{what} has no format version, so medunet_monai did not write it.")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{what} has format {version}, and this medunet_monai reads up to {FORMAT_VERSION}. "
            "Upgrade it: update your checkout and run `pip install --upgrade .` there."
        )


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))
class Plan:
    """`docs/plan.md` describes each field. Pairs follow the slice's axes: RAS order, or rows then columns."""

    class_names: Annotated[tuple[str, ...], Field(min_length=2, max_length=2**16)]
    label_values: tuple[_Whole, ...] = ()  # each class's number in the training set, where that is not its index
    channels: Annotated[_Whole, Field(ge=1, le=1024)] = 1
    modality: str | None = None
    other_modalities: tuple[str, ...] = ()
    plane: Literal["sagittal", "coronal", "axial", "acquired"] = "axial"
    other_planes: tuple[Literal["sagittal", "coronal", "axial"], ...] = ()
    upright: StrictBool = False
    any_roll: StrictBool = False  # axial slices were learned at every angle about the patient's long axis
    spacing: tuple[_Size, _Size] | None = None
    longest_side: Annotated[_Whole, Field(ge=16, le=8192)] | None = None
    window: tuple[_Side, _Side] = (192, 160)
    tile: tuple[_Side, _Side] = (512, 512)
    size_multiple: _Side | Literal[16] = 16  # of the rows and columns that the network takes
    fixed_window: StrictBool = False  # the network takes no other size than `window`
    context_mm: Annotated[tuple[_Number, ...], Field(max_length=16)] = ()
    blend_mm: Annotated[_Number, Field(ge=0, le=100)] = 0.0
    scaling: Literal["body", "range", "zscore"] = "body"
    intensity_range: tuple[_Number, _Number] | None = None  # for `range`, and for CT among several modalities
    skip_air: StrictBool = False
    vary_contrast: StrictBool = False
    flips: tuple[Literal[0, 1], ...] = ()
    left_classes: _Classes = ()
    right_classes: _Classes = ()
    single_piece: _Classes = ()
    organ_group: StrictBool = False  # the classes lie together, so a scan holds one group of them or none
    fill_holes: _Classes = ()
    volumes_ml: tuple[tuple[_Number, _Number] | None, ...] = ()  # per class, for those in nearly every training scan

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_bad_field(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            plan = validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise OptionError(f"Plan field {first['loc'][0]} cannot be {first['input']!r}: {first['msg']}.") from error
        for name, expected in plan._broken_rules().items():
            raise OptionError(f"Plan field {name} must be {expected}, not {getattr(plan, name)!r}.")
        return plan

    def _broken_rules(self) -> dict[str, str]:
        """What one field asks of another."""
        limits, broken = self.intensity_range, {}
        if (limits[0] >= limits[1]) if limits else (self.scaling == "range" or self._has_ct_among_others):
            broken["intensity_range"] = "a low and a high value"
        if self.sided and self.plane != "sagittal" and self.spacing and 0 in self.flips:
            broken["flips"] = "without axis 0, which would mirror left and right classes"
        for name in ("volumes_ml", "label_values"):
            if len(getattr(self, name)) not in (0, self.classes):
                broken[name] = "empty, or have an entry for each class"
        for name in _CLASS_LISTS:
            if max(getattr(self, name), default=0) >= self.classes:
                broken[name] = "a list of foreground class indices"
        return broken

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
    def solid_organs_only(self) -> bool:
        """Every class is a liver, a kidney or a spleen, so a lesion that is drawn into one can keep its label."""
        return self.vary_contrast and all(organ_of(name) in _SOLID_ORGANS for name in self.class_names[1:])

    @property
    def modalities(self) -> tuple[str, ...]:
        """All that the weights learned. Empty if the training set did not say."""
        return (self.modality, *self.other_modalities) if self.modality else ()

    @property
    def planes(self) -> tuple[str, ...]:
        """All that the weights learned, the preferred one first."""
        return (self.plane, *self.other_planes)

    @property
    def _has_ct_among_others(self) -> bool:
        return "CT" in self.modalities and bool(self.other_modalities)

    def scaling_for(self, modality: str | None) -> str:
        """Beside another modality, CT keeps its own rule: Hounsfield units mean the same in every scan."""
        return "range" if modality == "CT" and self._has_ct_among_others else self.scaling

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
    def check_fields(cls, values: Mapping[str, Any]) -> None:
        """Each by itself: those that it depends on may still be missing."""
        cls(**{"intensity_range": (0, 1), **values})

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], source: object) -> Self:
        """The plan that `to_dict` gave, in this format or an earlier one. Errors name `source`."""
        values = dict(stored)
        check_format(values.pop("format_version", None), source)
        cls.check_names(values)
        return cls(**values)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls.from_dict(json.loads(Path(path).read_bytes()), path)
        except (OSError, ValueError, TypeError, OptionError) as error:
            raise BundleError(f"{path} is not a usable plan: {error}") from error
