"""Looking at a data set's folders and file names."""

import re
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path

from medunet_monai.errors import DatasetError
from medunet_monai.io.labels.read import LABEL_WORDS
from medunet_monai.io.names import PAIR_IMAGES, image_extension, image_stem, is_junk

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "imagestr")
LABEL_FOLDERS = ("labels", "label", "masks", "mask", "labelstr", "segmentations", "annotations", "gt", "ground_truth")

_ROLE = f"{LABEL_WORDS}|image|img|volume"
_ROLE_MARK = re.compile(rf"^(?:{_ROLE})(?:[-_. ]|(?=\d))|[-_. ](?:{_ROLE})$")


def natural_order(name: object) -> list[tuple[str, int]]:
    """A sort key that puts 2 before 10."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", str(name))]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order and without the litter that file managers leave."""
    try:
        found = [path for path in folder.iterdir() if not is_junk(Path(path.name))]
    except OSError as error:
        raise DatasetError(f"{folder}: cannot be listed ({error.strerror}). Check its path and rights.") from error
    return sorted(found, key=lambda path: (natural_order(path.name), path.name))


def subfolders(folder: Path, names: Collection[str] | None = None) -> list[Path]:
    """The folders in this one, or only those with these lower-case names, in any case."""
    return [path for path in entries(folder) if (names is None or path.name.lower() in names) and path.is_dir()]


def subfolder(folder: Path | None, name: str) -> Path | None:
    return next(iter(subfolders(folder, [name.lower()])), None) if folder else None


def file_named(folder: Path, name: str) -> Path | None:
    """The file with this lower-case name, in any case."""
    spelled = (path for path in folder.glob("".join(f"[{c}{c.upper()}]" for c in name)) if path.is_file())
    return min(spelled, key=lambda path: path.name != name, default=None)


def is_image(path: Path) -> bool:
    """By its extension. A header and its data file count once."""
    return image_extension(path) not in ("", *PAIR_IMAGES)


def image_files(
    folder: Path, *, deep: bool = True, accept: Callable[[Path], bool] = is_image, _above: tuple[Path, ...] = ()
) -> list[Path]:
    above = (*_above, folder.resolve())
    found = []
    for path in entries(folder):
        if not path.is_dir():
            found += [path] if accept(path) else []
        elif deep and path.resolve() not in above:  # a link may lead in a circle
            found += image_files(path, accept=accept, _above=above)
    return found


def stem_of(path: Path) -> str:
    return image_stem(path) or path.name


def folded(name: str) -> str:
    """A name as compared: file systems differ in case, and in how they spell accents."""
    return unicodedata.normalize("NFC", name).casefold()


def without_role(stem: str) -> str:
    """`x_mask`, `x_img` and `label_x` all become `x`."""
    return _ROLE_MARK.sub("", folded(stem), count=1) or folded(stem)


def without_last_role(stem: str) -> str:
    """`img_1_mask` becomes `img_1`."""
    return re.sub(rf"[-_. ](?:{_ROLE})$", "", folded(stem))
