"""Puts a result in place whole, or not at all. This is the only code that moves or removes a result's files.

The new files are written into a hidden folder, the record last. Only then is the earlier result touched, and if
the run is killed during the move, the next one completes it.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from medunet_monai.errors import OutputError
from medunet_monai.io.atomic import make_folder, replace_file
from medunet_monai.prediction.listing import STAGING_PREFIX, UNFINISHED_PREFIX
from medunet_monai.prediction.records import Record
from medunet_monai.prediction.result import RECORD, Result, Stem, seal_of

_PROBABILITIES = ("_prob.nii.gz", "_prob.tif")


def _stage_of(stem: Stem) -> Stem:
    return Stem(stem.folder / (STAGING_PREFIX + stem.name), stem.name)


@contextmanager
def staging(stem: Stem) -> Iterator[Stem]:
    """Where to write the files for `stem`. Call `finish` afterwards."""
    stage = _stage_of(stem)
    try:
        make_folder(stage.folder)
        yield stage
    except BaseException as error:
        shutil.rmtree(stage.folder, ignore_errors=True)
        if isinstance(error, OutputError):  # name the file as the user knows it
            raise OutputError(str(error).replace(str(stage.folder), str(stem.folder))) from error
        if isinstance(error, OSError):
            raise OutputError(
                f"{stem.path()}: cannot be written ({error.strerror}). Check space and rights."
            ) from error
        raise


def recover(stem: Stem) -> None:
    """After a kill. While the earlier label map is still in place, it is the result, and someone may have edited it."""
    stage = _stage_of(stem)
    if (
        (new := Result.read(stage))
        and new.files["labels"].exists()
        and (stem.folder / new.files["labels"].name).exists()
    ):
        with suppress(OSError):
            stage.path(RECORD).unlink()
    finish(stem)


def finish(stem: Stem) -> list[str]:
    """Move a staged result into place, or drop one that is incomplete. Returns the names of the files set aside."""
    stage = _stage_of(stem)
    kept = []
    try:
        if new := Result.read(stage):
            kept = _make_way(stem, new.record)
            # The label map first: whoever sees it change, and edits it, is editing the new result.
            for name in sorted(new.record.files, key=lambda name: name != new.record.outputs["labels"]):
                if (stage.folder / name).exists():
                    replace_file(stage.folder / name, stem.folder / name)
            replace_file(stage.path(RECORD), stem.path(RECORD))
        shutil.rmtree(stage.folder)
    except OSError as error:
        raise OutputError(
            f"{stem.path()}: its files cannot be put in place ({error.strerror}). "
            "Close any program that has them open, check space and rights, and run again."
        ) from error
    return kept


def _make_way(stem: Stem, new: Record) -> list[str]:
    """Clear the stem of all that `new` does not take over. Only what can be made again from a label map is deleted."""
    earlier = Result.read(stem)
    old = earlier.record if earlier else None
    kept = []
    for path in (*stem.label_files(), *filter(Path.is_file, map(stem.path, _PROBABILITIES))):
        name, content = path.name, seal_of(path).sha256
        wanted = new.seal(name)
        if (wanted or name in new.files) and not (_stage_of(stem).folder / name).exists():
            continue  # it is carried over, or was moved in before a kill
        if wanted and wanted.sha256 == content:
            continue
        if not path.stat().st_size:
            path.unlink()
        elif word := _reason_to_keep(name, content, old):
            kept.append(_set_aside(stem, path, word))
        else:
            path.unlink()
    (stem.folder / (UNFINISHED_PREFIX + stem.name + RECORD)).unlink(missing_ok=True)
    return kept


def _reason_to_keep(name: str, content: str, old: Record | None) -> str | None:
    if old is None:
        return "earlier"
    if name == old.outputs.get("probabilities"):
        return None
    if (seal := old.seal(name)) is None:
        return "earlier" if name in old.files else "edited"
    if seal.sha256 != content or name == old.correction:
        return "edited"
    return "earlier" if name == old.outputs["labels"] else None


def _set_aside(stem: Stem, path: Path, word: str) -> str:
    """Rename scan_seg.nii.gz to scan_seg_earlier1.nii.gz, or the next free number, unless one of those equals it."""
    kind, extension = path.name.removeprefix(stem.name).split(".", 1)
    content = seal_of(path).sha256
    places = (stem.path(f"{kind}_{word}{number}.{extension}") for number in count(1))
    free = (
        place
        for place in places
        if not os.path.lexists(place) or (place.is_file() and seal_of(place).sha256 == content)
    )
    return path.replace(next(free)).name
