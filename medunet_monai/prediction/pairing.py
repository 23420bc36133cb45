"""Which scans each of a user's label maps belongs to, for `medunet measure`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from medunet_monai.errors import InputError
from medunet_monai.io.identity import content_digest
from medunet_monai.io.labels.read import dicom_label_modality, may_be_label, read_labels, segment_names
from medunet_monai.io.names import image_stem, is_junk
from medunet_monai.io.read import read_scan
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.prediction.listing import Listing
from medunet_monai.prediction.result import Result, Stem, folded, stem_of
from medunet_monai.scan import Source

_LABEL_WORD = re.compile(r"(?<![a-z])(seg(mentations?)?|label(s|map)?(t[rs])?|masks?|pred|gt|truth)(?![a-z])")
_IMAGE_WORD = re.compile(r"(?<![a-z])(images?(t[rs])?|img|volumes?|dicom)(?![a-z])|_0000$")


@dataclass(eq=False)
class LabelMap:
    """A label file, or a folder with a mask for each organ."""

    path: Path
    owners: list[Source]  # it was drawn on one of these
    is_certain: bool  # whether UIDs, a record or its own name say so, rather than a lack of alternatives
    siblings: list[Source] = field(default_factory=list)


def is_among_labels(path: Path, labels: Path, scans: Path) -> bool:
    """Where the two searches overlap, the narrower one has a file, and else its name decides."""
    file, labels, scans = path.resolve(), labels.resolve(), scans.resolve()
    if not file.is_relative_to(labels):
        return False
    if not (file.is_relative_to(scans) and scans.is_relative_to(labels)):
        return True
    return file.is_file() and bool(_LABEL_WORD.search(folded(file.relative_to(labels))) or dicom_label_modality(file))


class Pairing:
    """`maps` gives each source at most one label map: its own, or else that of a sibling."""

    def __init__(self, labels: Path, scans: Path, sources: Sequence[Source]) -> None:
        self.maps: dict[Source, LabelMap] = {}
        self.refused: list[tuple[Path, str]] = []
        self._labels, self._sources = labels, sources
        self._by_name, self._by_folder, self._by_last_name = (defaultdict[object, list[Source]](list) for _ in range(3))
        for source in sources:
            key = _key(source.name.parts)
            self._by_name[key].append(source)
            self._by_last_name[key[-1:]].append(source)
            for depth in range(1, len(key)):
                self._by_folder[key[:depth]].append(source)
        self._digest, self._uids = cache(content_digest), cache(_uids)

        files = [file for file in _label_files(labels) if is_among_labels(file, labels, scans)]
        if not files:
            raise refusal(labels, "holds no label maps. Give NIfTI, NRRD, .seg.nrrd, DICOM SEG, RTSTRUCT or PNG.")
        found = self._label_maps(files)
        for label_map in found:
            if rivals := [self.maps[source].path for source in label_map.owners if source in self.maps]:
                self._refuse(label_map.path, f"labels the same scan as {rivals[0]}. Measure each in a run of its own.")
            else:
                self.maps |= dict.fromkeys(label_map.owners, label_map)
        self._add_siblings(is_lone=len(found) == 1 and labels == found[0].path)

    def _refuse(self, path: Path, reason: str) -> None:
        self.refused.append((path, str(refusal(path, reason))))

    def _label_maps(self, files: list[Path]) -> list[LabelMap]:
        folders = defaultdict(list)
        for file in files:
            folders[file.parent].append(file)
        found = []
        for folder, members in folders.items():
            try:
                named = {file: self._named_owners(file) for file in members}
                are_organs = len(members) > 1 and not any(named.values()) and _are_masks_of_organs(members)
            except InputError as error:
                self.refused.append((folder, str(error)))
                continue
            for path, owners in ({folder: self._named_owners(folder)} if are_organs else named).items():
                is_lone = len(folders) == 1 and (are_organs or len(members) == 1) and not dicom_label_modality(path)
                candidates = owners or self._in_its_folder(path) or (list(self._sources) if is_lone else [])
                if fitting := _drawn_on(path, candidates):
                    found.append(LabelMap(path, fitting, is_certain=bool(owners) or len(fitting) == 1))
                else:
                    self._refuse(
                        path, "belongs to no one scan, by its UIDs, name or grid. Name it as its scan is named."
                    )
        return found

    def _named_owners(self, path: Path) -> list[Source]:
        if path.is_file() and dicom_label_modality(path):
            from medunet_monai.io.labels.dicom_objects import references  # pydicom is slow to import

            drawn_on = references(path)
            by_image = [source for source in self._sources if self._uids(source)[0] in drawn_on.images]
            return by_image or [source for source in self._sources if self._uids(source)[1] in drawn_on.series]
        if (stem := stem_of(path.name)) and (result := Result.read(Stem(path.parent, stem))):
            return [source for source in self._sources if self._digest(source) == result.record.input_sha256][:1]
        key = self._key_of(path)
        return _only(self._by_name.get(key, [])) or _only(self._by_last_name.get(key[-1:], []))

    def _in_its_folder(self, path: Path) -> list[Source]:
        """The scans in a folder that is named as the label map is, or as the label map's own folder."""
        key = self._key_of(path)
        return self._by_folder.get(key) or self._by_name.get(key[:-1]) or self._by_folder.get(key[:-1]) or []

    def _key_of(self, path: Path) -> tuple[str, ...]:
        parts = path.relative_to(self._labels).parts or (path.name,)
        return _key((*parts[:-1], image_stem(path) or parts[-1]))

    def _add_siblings(self, *, is_lone: bool) -> None:
        """DICOM series of one study. Other files say nothing of their patient, so only those in a folder of theirs."""
        labelled: dict[object, dict[Source, LabelMap]] = defaultdict(dict)
        for source, label_map in self.maps.items():
            labelled[_family(source)][source] = label_map
        for source in self._sources:
            relatives = labelled.get(_family(source), {})
            may_borrow = source.series or (len(set(relatives.values())) == 1 and (is_lone or source.name.parent.parts))
            if source not in self.maps and relatives and may_borrow:
                nearest = max(relatives, key=lambda other: _series_key(other) == _series_key(source))
                self.maps[source] = relatives[nearest]
                relatives[nearest].siblings.append(source)


def _label_files(labels: Path) -> Iterator[Path]:
    """Of a result of ours, only the label map itself."""
    with refusing(labels, "a file or folder"):
        labels.stat()
    if not labels.is_dir():
        yield labels
        return
    pending = [labels]
    while pending:
        listing = Listing(pending.pop())
        maps = {result.record.outputs["labels"] for result in listing.results.values()}
        for path in (listing.path / name for name in sorted(listing.names) if not is_junk(Path(name))):
            if path.is_dir():
                pending += [path] * (not path.is_symlink())
            elif path.name in maps or (not listing.is_ours(path.name) and may_be_label(path)):
                yield path


def _key(parts: Sequence[str]) -> tuple[str, ...]:
    """Equal for images/p1_0000 and labels/p1_seg."""
    bare = (_IMAGE_WORD.sub("", _LABEL_WORD.sub("", folded(part))) for part in parts)
    return tuple(filter(None, ("_".join(re.findall(r"[^\W_]+", part)) for part in bare)))


def _only(sources: list[Source]) -> list[Source]:
    return sources if len(sources) == 1 else []


def _are_masks_of_organs(files: list[Path]) -> bool:
    """Rather than the label maps of scans that are not there, whose names differ by a number."""
    names = segment_names(files[0].parent)
    return (
        names is not None
        and len({re.sub(r"\d", "", name) for name in names}) > 1
        and not any(map(dicom_label_modality, files))
    )


def _drawn_on(path: Path, candidates: list[Source]) -> list[Source]:
    """The candidates on whose grid the labels lie, or else all. Nothing, if those may be of several patients."""
    if len(candidates) > 1:
        candidates = [source for source in candidates if _fits(path, source)] or candidates
    return candidates if len(set(map(_family, candidates))) == 1 else []


def _fits(path: Path, source: Source) -> bool:
    try:
        read_labels(path, read_scan(source))
    except InputError:
        return False
    return True


def _family(source: Source) -> object:
    """Equal for scans in which a place in the patient has the same position."""
    if source.series is None:
        return source.name.parent
    return source.series.frame_key or source.series.series_key or source


def _series_key(source: Source) -> str:
    return source.series.series_key if source.series else ""


def _uids(source: Source) -> tuple[str, ...]:
    """Of its first image, and of its series."""
    from medunet_monai.io.dicom.facts import read_tags

    return tuple(read_tags(source, ("SOPInstanceUID", "SeriesInstanceUID")).values())
