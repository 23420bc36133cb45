"""Corrupt small files of every format, and check that each ends in a sound result or a one-line refusal.

Linux only. Needs the test extra. Repeat one trial with `--first N --count 1`.
"""

import argparse
import gzip
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' file writers

from medunet_monai.errors import InputError
from medunet_monai.io.dicom.rtstruct import write_rtstruct
from medunet_monai.io.dicom.seg import write_dicom_seg
from medunet_monai.io.discovery import find_sources
from medunet_monai.io.geometry import is_usable
from medunet_monai.io.quiet import silence_file_libraries
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import label_grid, label_suffix, write_labels
from medunet_monai.scan import Format
from tests.io import files

SECONDS = 30
SLICES = 4
MEMORY = 2**31
EXTREMES = [
    *(struct.pack("<h", value) for value in (0, 1, -1, 32767, -32768)),
    *(struct.pack("<i", value) for value in (0, -1, 2**31 - 1, 2**30)),
    *(struct.pack("<f", value) for value in (np.nan, np.inf, 1e38, 1e-38, -1)),
    *(b"nan", b"1e99", b"9999", b"-", b"\\", b"\n"),
]


class TimeUp(BaseException):
    """Not an Exception, which the readers would turn into a refusal."""


def time_up(*_: object) -> None:
    raise TimeUp


def write_originals(root: Path) -> list[Path]:
    """One folder per form, named `format-form`."""

    def place(folder: str, name: str) -> Path:
        (root / folder).mkdir()
        return root / folder / name

    data, affine = files.volume((17, 15, SLICES)), files.random_affine(0)
    for form in ("plain", "packed-after", "packed-before"):
        files.write_nifti(place(f"nifti-{form}", "a.nii"), data, affine)
    files.write_nifti(place("nifti-qform", "a.nii"), data, affine, sform_code=0, scl_slope=2, order=">")
    files.write_nifti(place("nifti-2", "a.nii"), files.volume((5, 4, 3, 2), float), affine, kind=nib.Nifti2Header)
    nib.Nifti1Pair(data, affine).to_filename(place("nifti-pair", "a.img"))
    for name, syntax in files.SYNTAXES.items():
        files.save(root / f"dicom-{name}", files.slices(data, affine, RescaleSlope=2), syntax=syntax)
    files.save(root / "dicom-enhanced", [files.enhanced(files.slices(data, affine))])
    shutil.make_archive(str(place("zip-dicom", "a")), "zip", root / "dicom-explicit")
    files.write_nrrd(place("itk-nrrd", "a.nrrd"), data, affine)
    files.write_metaimage(place("itk-mha", "a.mha"), data, affine)
    picture = Image.fromarray(data[..., :3].astype(np.uint8))
    for extension in ("png", "jpg", "gif", "bmp"):
        picture.save(place(f"picture-{extension}", f"a.{extension}"))
    picture.save(place("picture-tif", "a.tif"), save_all=True, append_images=[picture])
    return sorted(root.iterdir())


def corrupted(content: bytes, rng: np.random.Generator) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        at = int(rng.integers(min(len(data), rng.choice([128, 400, 1200, len(data)])) or 1))
        match rng.integers(10):
            case 0:
                del data[at:]
            case 1:
                data[at : at + rng.integers(9)] = rng.bytes(int(rng.integers(9)))
            case 2 | 3 | 4:
                extreme = EXTREMES[rng.integers(len(EXTREMES))]
                at -= at % 2
                data[at : at + len(extreme)] = extreme
            case _:
                data[at : at + 1] = rng.bytes(1)
    return bytes(data)


def prepare(original: Path, folder: Path, rng: np.random.Generator) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    paths = sorted(shutil.copytree(original, folder).iterdir())
    victim = paths[rng.integers(len(paths))]
    content = victim.read_bytes()
    content = corrupted(gzip.compress(content, mtime=0) if "packed-before" in original.name else content, rng)
    victim.write_bytes(gzip.compress(content) if "packed-after" in original.name else content)


def outcome(folder: Path) -> str:
    """Find, read and write back whatever is in the folder."""
    found = find_sources(folder)
    messages = [message for _, message in found.refused]
    assert found.sources or found.refused or found.skipped, "passed over in silence"
    for source in found.sources:
        output = folder / f"out{label_suffix(source)}"
        try:
            scan = read_scan(source)
        except InputError as error:
            messages.append(str(error))
            continue
        assert scan.voxels.ndim == 4 and np.isfinite(scan.voxels).all() and is_usable(scan.affine)
        write_labels(np.zeros((1, *scan.voxels.shape[1:]), np.uint8), scan, output)
        again = read_scan(output)
        grid = label_grid(scan)
        assert again.voxels.shape[1:] == grid.shape and np.allclose(again.affine, grid.affine, atol=1e-4)
        if source.format is Format.DICOM:
            # One slice that is hurt must not leave a shorter series, unless the report says what became of it.
            assert scan.voxels.shape[3] == SLICES or found.skipped or found.refused or len(found.sources) > 1
            for write in (write_dicom_seg, write_rtstruct):
                write(np.ones(scan.voxels.shape, np.uint8), scan, ["background", "liver"], folder / "out.dcm")
    for message in messages:
        assert message.isprintable() and str(folder) in message and "secret" not in message.lower(), message
    return "refused" if messages or not found.sources else "read"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--first", type=int, default=0, help="the first trial's seed")
    options = parser.parse_args()
    silence_file_libraries()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGALRM, time_up)
    tally: Counter[tuple[str, str]] = Counter()
    slowest = (0.0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        originals, folder = write_originals(Path(scratch)), Path(scratch) / "trial"
        for seed in range(options.first, options.first + options.count):
            original = originals[seed % len(originals)]
            prepare(original, folder, np.random.default_rng(seed))
            start = time.perf_counter()
            signal.alarm(SECONDS)
            try:
                result = outcome(folder)
            except (Exception, TimeUp):
                result = "failed"
                print(f"seed {seed}, {original.name}:\n{traceback.format_exc()}")
            signal.alarm(0)
            slowest = max(slowest, (time.perf_counter() - start, seed))
            tally[original.name.split("-")[0], result] += 1
    for (kind, result), count in sorted(tally.items()):
        print(f"{kind:8} {result:8} {count}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{options.count} corruptions; slowest {slowest[0]:.1f} s (seed {slowest[1]}); peak {peak:.0f} MiB")
    return int(any(result == "failed" for _, result in tally))


if __name__ == "__main__":
    sys.exit(main())
