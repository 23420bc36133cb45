"""What `medunet predict` wrote, taken as labels."""

from collections import defaultdict
from pathlib import Path

from medunet_monai.datasets.files import entries, image_files
from medunet_monai.datasets.licences import strictest
from medunet_monai.io.labels.read import LabelFile, may_be_label
from medunet_monai.io.labels.results import RECORD_SUFFIX, read_result

_LABELS = "_seg"


class Results:
    """The results under a folder. There may be none."""

    def __init__(self, folder: Path) -> None:
        files = image_files(folder, accept=lambda path: path.name.endswith(RECORD_SUFFIX))
        self.records = {
            path.with_name(path.name.removesuffix(RECORD_SUFFIX)): result
            for path in files
            if (result := read_result(path)) and result.outputs.get("labels")
        }
        self._outputs = {
            s.parent / name for s, result in self.records.items() for name in result.outputs.values() if name
        }
        self._stems: dict[str, list[Path]] = defaultdict(list)
        self._copies: dict[Path, list[Path]] = defaultdict(list)
        for stem, result in self.records.items():
            self._stems[result.case].append(stem)
        for path in (path for place in {stem.parent for stem in self.records} for path in entries(place)):
            self._copies[path.parent / path.name.rpartition(f"{_LABELS}.")[0]].append(path)
        self.uncorrected: set[Path] = set()  # among the labels given out

    def owns(self, path: Path) -> bool:
        """Whether this is an output, a corrected copy of a label map, or one that was set aside."""
        case, mark, _ = path.name.rpartition(_LABELS)
        return path in self._outputs or (bool(mark) and path.parent / case in self.records)

    def label_maps(self, *, with_corrections: bool = False) -> list[Path]:
        maps = (self._latest(stem) if with_corrections else self._label_map(stem) for stem in self.records)
        return [path for path in maps if path.is_file()]

    def labels_of(self, case: str) -> list[LabelFile]:
        """A file for each of a case's results. A corrected result stands in for those that are not."""
        latest = [self._latest(stem) for stem in self._stems.get(case, ())]
        files = [path for path in latest if path not in self.uncorrected] or latest
        return [LabelFile(path) for path in files if path.is_file()]

    @property
    def licence(self) -> str | None:
        """The terms of the weights that drew the labels."""
        return strictest(filter(None, (result.licence for result in self.records.values())))

    def _label_map(self, stem: Path) -> Path:
        return stem.parent / str(self.records[stem].outputs["labels"])

    def _latest(self, stem: Path) -> Path:
        """A person's latest correction in any format, even if `predict` has not run since, or else the label map."""
        result, label_map = self.records[stem], self._label_map(stem)
        changed = [
            path for path in self._copies[stem] if path.is_file() and may_be_label(path) and result.is_changed(path)
        ]
        if not changed and result.origin == "predicted":
            self.uncorrected.add(label_map)
        return max(changed, key=lambda path: path.stat().st_mtime_ns, default=label_map)
