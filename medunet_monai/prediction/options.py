"""What a user asks of a job, beyond its input and output folder."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """`docs/outputs.md` describes each."""

    series: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    dicom_seg: bool = False
    rtstruct: bool = False
    probabilities: bool = False
    colour_table: bool = False
    label_values: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        for name in ("series", "columns"):
            object.__setattr__(self, name, _texts(getattr(self, name)))
        if self.columns:
            from medunet_monai.io.dicom.facts import tag_number  # pydicom is slow to import

            for name in self.columns:
                tag_number(name)


def _texts(value: Any) -> tuple[str, ...]:
    """A config gives one value or a list, and `monai.bundle run --series 3` a number."""
    values = value if isinstance(value, list | tuple) else () if value is None else (value,)
    return tuple(dict.fromkeys(map(str, values)))
