"""What the node remembers of a series after its turn, so that late images are never taken for the whole of it."""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pydicom import dcmread, dcmwrite
from pydicom.dataset import Dataset
from pydicom.tag import BaseTag, Tag

from medunet_monai.io.atomic import atomic_path, make_folder, remove_partials, sync_folder, write_text
from medunet_monai.io.dicom.headers import read_dataset
from medunet_monai.service.options import NodeOptions

KEPT = "received"
# Acquisition, position, pixel format, frames and pixels; then where Siemens, GE and Philips put b-values.
_GROUPS_OF_THE_IMAGE = {0x0018, 0x0020, 0x0028, 0x5200, 0x7FE0, 0x0019, 0x0043, 0x2001}
_ALSO_OF_THE_IMAGE = set(
    map(Tag, ("SOPClassUID", "SOPInstanceUID", "ImageType", "AcquisitionTime", "SeriesDescription"))
)
_NOT_OF_THE_IMAGE = set(map(Tag, ("StudyID", "ImageComments")))


def image_names(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("[!.]*.dcm")}


class History:
    """For each series: the names of the images in its result, and for a while their pixels, without the patient."""

    def __init__(self, folder: Path, output_dir: Path, options: NodeOptions) -> None:
        self._options, self._kept = options, output_dir / KEPT
        self._done, self._pixels, self._aside = (folder / name for name in ("done", "pixels", "set_aside"))
        for place in (self._done, self._pixels):
            make_folder(place)
            remove_partials(place)

    def segmented(self, series: str) -> set[str]:
        """The images that the series' result was made from."""
        path = self._done / series
        return set(path.read_text(encoding="ascii").split()) if path.exists() else set()

    def restore(self, folder: Path) -> None:
        """Add to a series' folder those of its earlier images that are still to be had."""
        for earlier in (self._aside / folder.name, self._kept / folder.name):
            for name in image_names(earlier) - image_names(folder):
                with atomic_path(folder / name) as partial:
                    shutil.copyfile(earlier / name, partial)
        if (self._pixels / folder.name).exists() and (present := image_names(folder)):
            late = read_dataset(max((folder / name for name in present), key=os.path.getmtime))
            with ZipFile(self._pixels / folder.name) as archive:
                for name in set(archive.namelist()) - present:
                    image = dcmread(BytesIO(archive.read(name)), force=True)
                    _add_patient(image, late)
                    with atomic_path(folder / name) as partial:
                        dcmwrite(partial, image)

    def remember(self, folder: Path, *, has_result: bool) -> None:
        """After this, the series' folder can go."""
        names = image_names(folder)
        if has_result:
            write_text(self._done / folder.name, "\n".join(sorted(names | self.segmented(folder.name))))
        if self._options.keep_images:
            _link(folder, names, self._kept / folder.name)
        elif self._options.late_minutes:
            with (
                suppress(Exception),  # a full disk or an odd header: late images are then set aside
                atomic_path(self._pixels / folder.name) as partial,
                ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                for name in names:
                    archive.writestr(name, _without_patient(folder / name))
        shutil.rmtree(self._aside / folder.name, ignore_errors=True)

    def set_aside(self, folder: Path) -> Path:
        """Keep images that have no result. They join in when more of their series arrives."""
        _link(folder, image_names(folder), self._aside / folder.name)
        return self._aside / folder.name

    def expire(self, *, shortfall: float = 0) -> None:
        """Delete the pixels that have had their time; then the oldest, until `shortfall` bytes are freed."""
        oldest_wanted = time.time() - 60 * self._options.late_minutes
        for path in sorted(self._pixels.iterdir(), key=os.path.getmtime):
            status = path.stat()
            if status.st_mtime > oldest_wanted and shortfall <= 0:
                return
            shortfall -= status.st_size
            path.unlink()


def _link(source: Path, names: Collection[str], target: Path) -> None:
    """Not a move: until the spool lets a series go, all of it must be there."""
    make_folder(target)
    for name in names:
        with atomic_path(target / name) as partial:
            try:
                partial.hardlink_to(source / name)
            except OSError:  # some file systems have no links
                shutil.copyfile(source / name, partial)
    sync_folder(target)


def _is_of_the_image(tag: BaseTag) -> bool:
    return tag in _ALSO_OF_THE_IMAGE or (tag.group in _GROUPS_OF_THE_IMAGE and tag not in _NOT_OF_THE_IMAGE)


def _without_patient(path: Path) -> bytes:
    image, content = dcmread(path, force=True), BytesIO()
    for tag in [tag for tag in image.keys() if not _is_of_the_image(tag)]:  # noqa: SIM118 - it iterates over values
        del image[tag]
    image.preamble = bytes(128) if image.preamble else None
    dcmwrite(content, image)
    return content.getvalue()


def _add_patient(image: Dataset, late: Dataset) -> None:
    """The patient, study and equipment are the same throughout a folder, so any of its images can supply them."""
    for tag in late.keys():  # noqa: SIM118
        if not _is_of_the_image(tag) and not tag.is_private:
            with suppress(ValueError, OverflowError):  # anonymisers write text into number fields
                image[tag] = late[tag]
