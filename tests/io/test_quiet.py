import subprocess
import sys

SCRIPT = """
import logging, warnings
import nibabel, pydicom, scipy.ndimage, PIL.Image  # what these change is their own affair
before = list(warnings.filters)
from medunet_monai.io import pictures, quiet, read, slicer, write
from medunet_monai.io.dicom import read, rtstruct, seg, series
assert warnings.filters == before and not logging.getLogger("PIL").handlers

logging.basicConfig()
pydicom.Dataset().PatientBirthDate = "BEFORE"
quiet.silence_file_libraries()
pydicom.Dataset().PatientBirthDate = "SECRET"
"""


def test_only_commands_silence_the_libraries():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0 and "BEFORE" in run.stderr and "SECRET" not in run.stderr, run.stderr
