"""Finds the cases in a file or under a folder, without decoding any."""

import errno
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from medunet_monai.errors import InputError
from medunet_monai.io.archives import archive_of, list_members, open_file
from medunet_monai.io.itk_formats import detached_data
from medunet_monai.io.names import (
    FORMATS,
    PAIR_HEADERS,
    PAIR_IMAGES,
    image_extension,
    image_stem,
    is_junk,
    is_zip,
    mirrored_name,
    other_half,
)
from medunet_monai.io.refusals import refusal, refusing
from medunet_monai.scan import Discovery, Format, Source

__all__ = ["Discovery", "find_sources", "image_stem", "is_junk"]

_OTHER_SCAN_FORMATS = (".mgz", ".mgh", ".mnc", ".par", ".gipl", ".nii.bz2", ".nii.zst", ".webp", ".jp2", ".heic")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar")
_ACCEPTED = "Give NIfTI, DICOM, NRRD, MetaImage, PNG, JPEG, TIFF, GIF or BMP."
# Without a preamble, DICOM starts with a low element of group 2 or 8, little-endian.
_BARE_DICOM = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00")
_TEXT = re.compile(rb"[\s -~]+")


def find_sources(path: Path, *, exclude: Callable[[Path], bool] | None = None) -> Discovery:
    """Search a file, a DICOM folder or a tree of either. `exclude` is asked about all but the members of zip files."""
    root, found = Path(path), Discovery()
    if archive := archive_of(root):
        dicom_files = _search_zip(archive, root, found)
    else:
        with refusing(root, "a file or folder"):
            root.stat()
        dicom_files = [path for file in _walk(root, exclude, found) for path in _sort_file(file, root, found)]
    if dicom_files:
        from medunet_monai.io.dicom.series import add_series  # pydicom is slow to import

        add_series(dicom_files, root, found)
        _skip_thumbnails(found)

    in_use = {file for source in found.sources for file in source.files}
    found.skipped = sorted((file, reason) for file, reason in found.skipped if file not in in_use)
    if found.skipped and found.skipped[0][0] == root:  # asked for by name, so not to be passed over
        found.refused.append((root, str(refusal(root, f"is {found.skipped.pop()[1]}. {_ACCEPTED}"))))
    found.sources.sort(key=lambda source: (source.name.parts, source.files))
    found.refused.sort()
    return found


def _sort_file(file: Path, root: Path, found: Discovery) -> list[Path]:
    """Add a file to `found`, or give the DICOM files that it is or holds, which only form cases together."""
    try:
        if is_zip(file):
            return _search_zip(file, file, found)
        with refusing(file, "an image"):
            kind = _format(file)
            if kind is Format.DICOM:
                return [file]
            if kind is None:
                found.skipped.append((file, _describe_stray(file)))
            elif (files := _files(file, kind)) and (file == root or file == files[0]):
                found.sources.append(Source(path=file, files=files, format=kind, name=mirrored_name(file, root)))
    except InputError as error:
        found.refused.append((file, str(error)))
    return []


def _search_zip(archive: Path, folder: Path, found: Discovery) -> list[Path]:
    """The DICOM files in a zip file, or in one of its folders."""
    dicom_files, inside = [], Discovery()
    for member in list_members(archive):
        if folder != archive and not member.is_relative_to(folder):
            continue
        try:
            with refusing(member, "a file that can be unpacked"):
                kind = _format(member)
        except InputError as error:
            inside.refused.append((member, str(error)))
            continue
        if kind is Format.DICOM:
            dicom_files.append(member)
        else:
            inside.skipped.append((member, "not DICOM, so to be unpacked first" if kind else _describe_stray(member)))
    found.skipped += inside.skipped if dicom_files else [(folder, "an archive without DICOM, to be unpacked first")]
    found.refused += inside.refused
    return dicom_files


def _walk(root: Path, exclude: Callable[[Path], bool] | None, found: Discovery) -> Iterator[Path]:
    """Regular files, in name order. Links are followed last, so that a folder is listed once, under its own name."""
    pending, seen = [root], set()
    links: list[Path] = []
    while pending or links:
        path = pending.pop() if pending else links.pop()
        if exclude is not None and exclude(path):
            continue
        try:
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                yield path
            elif not stat.S_ISDIR(status.st_mode):
                found.skipped.append((path, "not a regular file"))
            elif status.st_ino and (status.st_dev, status.st_ino) in seen:
                found.skipped.append((path, "a link to a folder that is already searched"))
            elif path != root and path.is_symlink() and path.resolve() in root.resolve().parents:
                found.skipped.append((path, "a link to a folder above the searched one"))
            else:
                seen.add((status.st_dev, status.st_ino))
                for child in sorted(path.iterdir(), reverse=True):
                    if not is_junk(Path(child.name)):
                        (links if child.is_symlink() else pending).append(child)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP) or image_extension(path) or is_zip(path):
                reason = f"cannot be opened ({error.strerror}). Check path and rights."
                found.refused.append((path, str(refusal(path, reason))))
            else:
                found.skipped.append((path, "a broken link"))


def _format(file: Path) -> Format | None:
    extension = image_extension(file)
    is_lone_image = extension in PAIR_IMAGES and other_half(file) is None  # some scanners call DICOM files .img
    named_dicom = FORMATS.get(extension) is Format.DICOM
    if extension and not is_lone_image and not named_dicom:
        return FORMATS[extension]
    with open_file(file) as opened:
        start = opened.read(132)
    if start[128:] == b"DICM" or (_BARE_DICOM.match(start) and (named_dicom or not file.suffix[1:].isalpha())):
        return Format.DICOM
    if named_dicom and _TEXT.fullmatch(start):  # anything else may be a slice that was cut short or overwritten
        raise refusal(file, f"is not a DICOM file, despite its name. {_ACCEPTED}")
    if file.name.lower().endswith(_OTHER_SCAN_FORMATS):
        raise refusal(file, f"is in a format that is not read. {_ACCEPTED}")
    return FORMATS.get(extension)


def _files(file: Path, kind: Format) -> tuple[Path, ...]:
    """Everything that decoding reads, header first."""
    if kind is Format.ITK:
        return (file, *detached_data(file))
    extension = image_extension(file)
    if extension not in PAIR_HEADERS + PAIR_IMAGES:
        return (file,)
    if (other := other_half(file)) is None:
        raise refusal(file, "is half of a .hdr and .img pair. Put both files in one folder.")
    return (file, other) if extension in PAIR_HEADERS else (other, file)


def _describe_stray(file: Path) -> str:
    return "an archive, to be unpacked first" if file.name.lower().endswith(_ARCHIVES) else "not an image"


def _skip_thumbnails(found: Discovery) -> None:
    """Exports put previews among the slices. Where pictures are the majority, they are what the folder is for."""
    balance: Counter[Path] = Counter()
    for source in found.sources:
        for file in source.files:
            balance[file.parent] += {Format.DICOM: 1, Format.PICTURE: -1}.get(source.format, 0)
    previews = {s.path for s in found.sources if s.format is Format.PICTURE and balance[s.path.parent] > 0}
    found.skipped += [(path, "a picture among the slices of a DICOM series") for path in previews]
    found.sources = [source for source in found.sources if source.path not in previews]
