"""From the files that a layout's reader found to a set, whatever form the labels have."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from medunet_monai.class_names import class_key, match_classes
from medunet_monai.datasets.coding import Coding
from medunet_monai.datasets.declared import coding_of, declared_names
from medunet_monai.datasets.files import natural_order
from medunet_monai.datasets.manifest import Manifest
from medunet_monai.datasets.pairs import image_path, paired_case, read_channels
from medunet_monai.datasets.progress import progress
from medunet_monai.datasets.records import ABDOMINAL_CLASSES, Case, LabelledScan, LabelledSet
from medunet_monai.errors import MedunetError
from medunet_monai.io.labels.read import LabelFile, read_labels, segment_names
from medunet_monai.scan import Source

TRAINING, VALIDATION, TEST = "training", "validation", "test"
PARTS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A case's files, before anything is read."""

    name: str
    patient: str
    images: Sequence[Path | Source]
    labels: Sequence[LabelFile] = ()
    part: str = TRAINING
    problem: str | None = None
    model_labelled: bool = False


def entry_at(place: PurePosixPath, image: Path | Source, labels: Sequence[LabelFile] = (), *, skip: int = 0) -> Entry:
    """A case whose folders say whose it is, as in `val/anna/t1`. The first `skip` folders are shared by all."""
    parts = place.parts[skip:]
    part = PARTS.get(parts[0].lower()) if len(parts) > 1 else None
    patient = "/".join(parts[: 2 if part else 1])
    return Entry(name=str(place), patient=patient, images=[image], labels=labels, part=part or TRAINING)


def refused_entry(path: Path, problem: str) -> Entry:
    return Entry(name=problem, patient=problem, images=[path], problem=problem)


def assemble(title: str, entries: Sequence[Entry], manifest: Manifest, *, order: Sequence[str] = ()) -> LabelledSet:
    """The set of these cases. Classes that only the files name are numbered as in `order`, then by the alphabet."""
    declared = declared_names(manifest)
    names = dict(list(declared.items())[1:])
    listings = [_listing(entry, names) for entry in progress(entries, "Listing the labels")]
    maps = [entry.labels[0].path for entry, listed in listings if entry.labels and not entry.problem and listed is None]
    lists = [listed for _, listed in listings if listed is not None]
    by_names_alone = bool(lists) and not declared
    coding = _coding(_gathered(lists, order)) if by_names_alone else coding_of(manifest, maps)
    places = dict(zip(_all(lists), match_classes(["", *_all(lists)], coding.class_names)[1:], strict=True))
    cases = []
    for entry, listed in listings:
        if by_names_alone and listed is None and entry.labels and not entry.problem:
            problem = 'holds only numbers, while other labels name their classes. Give its "labels" in dataset.json.'
            entry = replace(entry, problem=f"{entry.labels[0].path}: {problem}")
        if strays := [name for name in listed or () if places[name] is None]:
            problem = f'has {", ".join(strays[:8])}, which the "labels" of {manifest.path.name} lack. Add them there.'
            entry = replace(entry, problem=f"{entry.labels[0].path}: {problem}")
        cases.append(_case(entry, listed, places, coding, names))
    return LabelledSet(
        title=title,
        cases=tuple(cases),
        class_names=coding.class_names,
        coding=coding,
        label_values=coding.values if order or not by_names_alone else (),
    )


def _listing(entry: Entry, names: Mapping[int, str]) -> tuple[Entry, list[str] | None]:
    """The classes that a case's files name, or None for a label map."""
    if entry.problem or not entry.labels:
        return entry, None
    try:
        each = [segment_names([file], names) for file in entry.labels]
    except MedunetError as error:
        return replace(entry, problem=str(error)), None
    listed = [name for own in each for name in own or ()]
    if len(each) > 1 and (None in each or len({name.casefold() for name in listed}) < len(listed)):
        files = ", ".join(file.path.name for file in entry.labels[:8])
        return replace(entry, problem=f"{image_path(entry.images[0])}: has several labels ({files}). Keep one."), None
    return entry, None if None in each else listed


def _all(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for listed in lists for name in listed))


def _gathered(lists: list[list[str]], order: Sequence[str]) -> list[str]:
    """One class for all spellings of a name, under the commonest. Names that one case has side by side stay apart."""
    uses = Counter(name for listed in lists for name in listed)
    keys = {name: class_key(name) for name in uses}
    chosen = {keys[name]: name for name in sorted(sorted(uses, reverse=True), key=uses.__getitem__)}
    twins = set()
    for listed in lists:
        counts = Counter(keys[name] for name in listed)
        twins |= {name for name in listed if counts[keys[name]] > 1}
    first = {class_key(name): rank for rank, name in enumerate(order or ABDOMINAL_CLASSES)}

    def rank(name: str) -> tuple:
        return first.get(keys[name], len(first)), natural_order(" ".join(keys[name].split()[::-1])), name

    return ["background", *sorted({*chosen.values(), *twins}, key=rank)]


def _coding(class_names: list[str]) -> Coding:
    """Segments that kept their default names keep their numbers too, as a label map's values do."""
    values = {int(name.split()[-1]): name for name in class_names[1:] if re.fullmatch(r"class [1-9]\d{0,4}", name)}
    if values and len(values) == len(class_names) - 1:
        return Coding.named({0: class_names[0]} | dict(sorted(values.items())))
    return Coding.indices(class_names)


def _case(
    entry: Entry, listed: list[str] | None, places: Mapping[str, int | None], coding: Coding, names: Mapping[int, str]
) -> Case:
    case = paired_case(
        entry.images,
        entry.labels[0].path if entry.labels else None,
        coding,
        problem=entry.problem,
        name=entry.name,
        patient=entry.patient,
        held_out=entry.part == VALIDATION,
        test=entry.part == TEST,
        model_labelled=entry.model_labelled,
    )
    if listed is None or entry.problem:
        return case
    labelled = frozenset(filter(None, map(places.__getitem__, listed)))
    read_only: Callable[[Collection[int]], LabelledScan] = partial(_read, entry, coding, places, names)
    return replace(case, read=partial(read_only, labelled), read_only=read_only, labelled=labelled)


def _read(
    entry: Entry, coding: Coding, places: Mapping[str, int | None], names: Mapping[int, str], classes: Collection[int]
) -> LabelledScan:
    scan = read_channels(entry.images)
    found = read_labels(entry.labels, scan, names=names, wanted=lambda name: places.get(name) in classes)
    return LabelledScan(
        scan=scan, labels=found.numbered_as(coding.class_names), known=found.known, notes=tuple(found.notes)
    )
