"""Applying what dataset.json and the caller say to the cases that a layout's reader found."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial

from medunet_monai.datasets.case_names import CaseNames
from medunet_monai.datasets.given_folds import folds_from_file
from medunet_monai.datasets.licences import identifier, strictest
from medunet_monai.datasets.manifest import CaseFacts, Extent, Manifest
from medunet_monai.datasets.records import Case, LabelledScan, LabelledSet
from medunet_monai.datasets.selection import Choice, Selection
from medunet_monai.datasets.sparse import LabelledSlices, with_labelled_slices
from medunet_monai.errors import DatasetError, OptionError
from medunet_monai.io.labels.pieces import renumbered

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Reading:
    """A case's `read`, with all that is declared about it."""

    name: str
    read_stored: Callable[[], LabelledScan]
    class_of: tuple[int, ...]
    unknown_classes: frozenset[int]
    slices: LabelledSlices
    modality: str | None

    def __call__(self) -> LabelledScan:
        case = with_labelled_slices(self.read_stored(), self.slices, self.name)
        return replace(
            case,
            scan=replace(case.scan, modality=case.scan.modality or self.modality),
            labels=renumbered(case.labels, [0 if index in self.unknown_classes else index for index in self.class_of]),
            unknown_classes=self.unknown_classes,
        )


def as_declared(
    dataset: LabelledSet,
    manifest: Manifest,
    *,
    modality: str | None = None,
    classes: Choice | None = None,
    skip_lacking: bool = False,
) -> LabelledSet:
    _name_unknown_keys(manifest)
    selection = _selection(dataset, manifest, classes, skip_lacking)
    facts = _facts(dataset, manifest)
    labelled = [_labelled(case, facts[case.name], dataset, selection, manifest) for case in dataset.cases]
    selection = selection.for_cases(set(labelled))
    class_of = selection.class_of
    wanted = frozenset(stored for stored, index in enumerate(class_of) if index)
    usual = modality or dataset.modality or manifest.declared_modality
    cases, modalities = [], set()
    for case, own_classes in zip(dataset.cases, labelled, strict=True):
        own = facts[case.name]
        modalities.add(own_modality := modality or dicom_spelling(own.modality) or usual)
        stored = partial(case.read_only, wanted) if case.read_only else case.read
        read = _Reading(case.name, stored, class_of, selection.unknown(own_classes), own.labelled_slices, own_modality)
        by_model = case.model_labelled if own.model_labelled is None else own.model_labelled
        patient = own.patient or case.patient
        cases.append(replace(case, read=read, patient=patient, model_labelled=by_model, labelled=None, read_only=None))
    return replace(
        dataset,
        cases=tuple(cases),
        class_names=selection.class_names,
        class_of=class_of,
        label_values=_label_values(dataset, selection),
        modality=modalities.pop() if len(modalities) == 1 else None,
        licence=strictest(filter(None, (dataset.licence, identifier(_text(manifest.licence))))),
        credit=dataset.credit or _text(manifest.reference) or None,
        folds=folds_from_file(manifest.folder, cases) or dataset.folds,
    )


def dicom_spelling(modality: str | None) -> str | None:
    return {"MRI": "MR"}.get(modality.upper(), modality.upper()) if modality else None


def _text(stated: object) -> str:
    parts: Iterable[object] = (
        stated.values() if isinstance(stated, dict) else stated if isinstance(stated, list) else [stated]
    )
    return "; ".join(" ".join(str(part).split()) for part in parts if part)


def _name_unknown_keys(manifest: Manifest) -> None:
    for key in dict.fromkeys(manifest.unknown_keys()):
        close = get_close_matches(key.lower(), [*Manifest.model_fields, "patient", "image", "label", "fold"], n=1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        logger.warning("%s: the key %r is unknown, and has no effect.%s", manifest.path, key, hint)


def _selection(dataset: LabelledSet, manifest: Manifest, classes: Choice | None, skip_lacking: bool) -> Selection:
    """The caller chooses among the classes that the manifest leaves. A set without labels has none to choose from."""
    selection = Selection.of_all(dataset.class_names)
    values = dataset.coding.index_of if dataset.coding else {}
    for choice, source, refusal in (
        (manifest.classes, f'{manifest.path}: in "classes",', DatasetError),
        (classes, "classes:", OptionError),
    ):
        if choice and not (dataset.holds_none or dataset.unlabelled):
            try:
                selection = selection.narrowed(choice, values, skip_lacking=skip_lacking and choice is classes)
            except ValueError as error:
                raise refusal(f"{source} {error}") from error
    return selection


def _facts(dataset: LabelledSet, manifest: Manifest) -> Mapping[str, CaseFacts]:
    """What is said of each case: about the set, then about its patient, then about itself."""
    shared = {key: getattr(manifest, key) for key in Extent.model_fields}
    stated: dict[str, dict] = defaultdict(dict)
    names = CaseNames(dataset.cases)
    for key, facts in sorted(manifest.cases.items(), key=lambda item: -len(names.meant_by(item[0]))):
        if not names.meant_by(key):
            raise DatasetError(
                f'{manifest.path}: "cases" names {key!r}, which is not in the set. Use names such as '
                f"{dataset.cases[0].name!r}."
            )
        for name in names.meant_by(key):
            stated[name] |= facts.stated()
    return {case.name: CaseFacts(**(shared | stated[case.name])) for case in dataset.cases}


def _labelled(
    case: Case, facts: CaseFacts, dataset: LabelledSet, selection: Selection, manifest: Manifest
) -> frozenset[int]:
    """The stored classes that a case labels. They may be declared under their stored names or their new ones."""
    if not isinstance(facts.labelled, list):
        everything = facts.labelled == "all" or case.labelled is None
        return frozenset(range(len(dataset.class_names))) if everything else case.labelled or frozenset()
    stored, found = Selection.of_all(dataset.class_names), set()
    for name in facts.labelled:
        try:
            found |= (selection if name in selection.class_names else stored).parts_of(name)
        except ValueError as error:
            raise DatasetError(f'{manifest.path}: in "labelled", {error}') from error
    return frozenset(found)


def _label_values(dataset: LabelledSet, selection: Selection) -> tuple[int, ...]:
    parts = [part for ways in selection.ways for way in ways for part in way]
    if not dataset.label_values or len(parts) != len(selection.class_names):
        return ()
    values = tuple(dataset.label_values[part] for part in parts)
    return () if values == tuple(range(len(values))) else values
