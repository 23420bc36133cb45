"""How a result's labels come about: by a bundle's weights, or from a label map that the user gave."""

import json
from dataclasses import dataclass
from typing import Any, Self

from medunet_monai.bundle.provenance import plan_sha256
from medunet_monai.plan import Plan
from medunet_monai.prediction.records import Record


@dataclass(frozen=True, kw_only=True)
class Method:
    provenance: dict[str, Any]
    plan_sha256: str
    licence: str | None = None

    @classmethod
    def of_bundle(cls, provenance: dict[str, Any], plan: Plan) -> Self:
        provenance = json.loads(json.dumps(provenance, default=str))  # as a record gives it back
        return cls(licence=provenance.pop("licence", None), provenance=provenance, plan_sha256=plan_sha256(plan))

    @property
    def is_given(self) -> bool:
        return "labels" in self.provenance

    @property
    def tag(self) -> str:
        """What tells its result from another of the same scan, in a file name."""
        return "given" if self.is_given else str(self.provenance["bundle"])

    def owns(self, record: Record) -> bool:
        """Whether a result of the same scan is this method's to replace. Any other stays beside the new one."""
        return all(record.provenance.get(key) == self.provenance.get(key) for key in ("weights_sha256", "labels"))

    def would_repeat(self, record: Record) -> bool:
        """Whether it would give the labels of a result that it owns again."""
        same = all(record.provenance[key] == self.provenance[key] for key in ("version", "settings"))
        return same and record.plan_sha256 == self.plan_sha256
