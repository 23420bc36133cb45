"""Which DICOM SEG or RTSTRUCT was drawn on which series."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from medunet_monai.errors import MedunetError
from medunet_monai.io.labels.read import dicom_label_modality
from medunet_monai.scan import Format, Source


def drawn_on(files: Iterable[Path], sources: Sequence[Source]) -> dict[Path, list[Source]]:
    """For each SEG or RTSTRUCT among the files, the scans that it refers to, if any of them."""
    objects = [path for path in files if dicom_label_modality(path)]
    series = [source for source in sources if source.format is Format.DICOM]
    if not (objects and series):
        return {path: [] for path in objects}
    from medunet_monai.io.labels.dicom_objects import identity, references  # pydicom is slow to import

    first = [(source, identity(source.files[:1])) for source in series]
    found: dict[Path, list[Source]] = {}
    for path in objects:
        try:
            wanted = references(path)
        except MedunetError:  # the check will name it, if it can be paired in another way
            found[path] = []
            continue
        owners = [source for source, own in first if own.series & wanted.series]
        if len(owners) > 1:  # echoes and phases share a series
            owners = [source for source in owners if identity(source.files).images & wanted.images] or owners
        if not wanted.series:
            owners = [source for source, own in first if own.frames_of_reference & wanted.frames_of_reference]
        # Anonymisers give every patient the same UID, or a frame of reference holds many series: then the nearest.
        near = [source for source in owners if path.is_relative_to(source.files[0].parent)]
        is_one_series = len({source.files[0].parent for source in owners}) == 1
        found[path] = near or (owners if is_one_series else [])
    return found
