"""Tells whether a case's input is the one that was seen before."""

import hashlib

from medunet_monai.io.archives import ZIP_ERRORS, file_stamp, open_file
from medunet_monai.scan import Source


def content_digest(source: Source) -> str | None:
    """SHA-256 of the choice of DICOM frames, if any, and of the files in name order; None if one cannot be read.

    Records store this, so it must not change. A zipped series has the digest of the unpacked one.
    """
    digest = hashlib.sha256(repr(source.slices).encode() if source.slices else b"")
    try:
        for path in sorted(source.files):
            with open_file(path) as file:
                while chunk := file.read(2**20):
                    digest.update(chunk)
    except (OSError, *ZIP_ERRORS):
        return None
    return digest.hexdigest()


def change_stamp(source: Source) -> int | None:
    """A cheap value that differs once any of the case's files is rewritten; None if one is gone."""
    try:
        return hash(tuple(map(file_stamp, source.files)))
    except (OSError, *ZIP_ERRORS):
        return None
