"""What a file's name says about it."""

from pathlib import Path, PurePosixPath

from medunet_monai.scan import Format

PAIR_HEADERS = (".hdr", ".hdr.gz")
PAIR_IMAGES = (".img", ".img.gz")
FORMATS = {
    **dict.fromkeys((".nii", ".nii.gz", *PAIR_HEADERS, *PAIR_IMAGES), Format.NIFTI),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), Format.ITK),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), Format.DICOM),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp"), Format.PICTURE),
}
_JUNK_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "icon\r",
}


def is_junk(path: Path) -> bool:
    """Hidden files, and what operating systems and archivers leave behind."""
    name = path.name.lower()
    hidden = name.startswith(".") and name != ".."
    return hidden or name in _JUNK_NAMES or name.endswith(":zone.identifier") or "__MACOSX" in path.parts


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def image_extension(path: Path) -> str:
    """The known image extension in lower case, or an empty string."""
    name = path.name.lower()
    return next((extension for extension in FORMATS if name.endswith(extension) and name != extension), "")


def image_stem(path: Path) -> str | None:
    """The name without its image extension, or None if it has none."""
    extension = image_extension(path)
    return path.name[: -len(extension)] if extension else None


def other_half(path: Path) -> Path | None:
    """The .img file of a .hdr file, or the reverse."""
    wanted = PAIR_IMAGES if image_extension(path) in PAIR_HEADERS else PAIR_HEADERS
    candidates = (path.with_name(f"{image_stem(path)}{case(end)}") for end in wanted for case in (str.lower, str.upper))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def mirrored_name(path: Path, root: Path, *tags: str) -> PurePosixPath:
    """The place of a file or folder under the searched one, without an extension and with `tags` added."""
    stem = (path.name if path.name not in ("", "..") else path.resolve().name) if path.is_dir() else image_stem(path)
    # A zip file stands for a folder, and outputs must not need one of that name beside it.
    folders = (Path(part).stem if is_zip(Path(part)) else part for part in path.relative_to(root).parts[:-1])
    return PurePosixPath(*folders, "_".join((path.stem if is_zip(path) else stem or path.name or "series", *tags)))
