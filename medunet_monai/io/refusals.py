"""How the readers refuse an input, and the size limits that they share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from medunet_monai.errors import InputError, MedunetError

MAX_VOXELS = 2**30  # over all frames and channels: 512 x 512 x 4096
EXPORT_AGAIN = "Copy or export it again."


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def refusal(name: Path | str, reason: str) -> InputError:
    return InputError(one_line(f"{name}: {reason}"))


@contextmanager
def refusing(name: Path | str, kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises into a refusal. Its own words stay out: they can quote the header."""
    try:
        yield
    except MedunetError:
        raise
    except MemoryError as error:
        raise refusal(name, "does not fit in the free memory. Crop it, or use a larger machine.") from error
    except (FileNotFoundError, PermissionError) as error:
        raise refusal(error.filename or name, f"cannot be opened ({error.strerror}). Check path and rights.") from error
    except Exception as error:
        raise refusal(name, f"is damaged, truncated or not {kind}. {EXPORT_AGAIN}") from error


def check_shape(name: Path | str, shape: Sequence[int]) -> None:
    """Refuse a claimed shape before anything is allocated for it."""
    claimed = " x ".join(str(size) for size in shape)
    if min(shape) < 1:
        raise refusal(name, f"has no voxels (its size is {claimed}). {EXPORT_AGAIN}")
    if math.prod(int(size) for size in shape) > MAX_VOXELS:
        raise refusal(name, f"claims {claimed} voxels, past the limit of {MAX_VOXELS:,}. Crop or split it.")
