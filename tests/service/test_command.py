"""`medunet serve` as a process of its own."""

import json
import shutil
import subprocess
import sys

import pytest
from pydicom import dcmread

pytest.importorskip("pynetdicom")

from tests.io.files import save
from tests.service.peers import REPOSITORY, system_program
from tests.service.series import BRIGHT_ARGUMENTS, series, uids
from tests.service.storm import storm


def test_kills_and_an_outage_leave_one_whole_result_for_each_series(tmp_path):
    sent = [series(number, PatientName="Secret\\Name^" * 9) for number in range(1, 9)]
    outcome = storm(tmp_path, sent, BRIGHT_ARGUMENTS, senders=4, kills=1, outage_seconds=1, quiet_seconds=3, seed=0)
    assert outcome.results == {images[0].SeriesInstanceUID: [uids(images)] for images in sent}
    assert (outcome.rows, outcome.exit_code) == (8, 0)
    assert "secret" not in outcome.log.lower()


@pytest.fixture
def only_loopback():
    """The start of a command that runs in a network namespace of its own."""
    programs = {name: system_program(name) for name in ("storescu", "Orthanc", "unshare", "ip")}
    if missing := [name for name, path in programs.items() if not path]:
        pytest.skip(f"{', '.join(missing)} not installed")
    start = [
        programs["unshare"],
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        '"$0" link set lo up && exec "$@"',
        programs["ip"],
    ]
    if subprocess.run([*start, "true"]).returncode:
        pytest.skip("network namespaces are not allowed here, and Orthanc cannot be kept to loopback without one")
    return start


@pytest.mark.parametrize("scans", ["drawn", "chaos"])
def test_orthanc_files_each_result_with_its_series(only_loopback, real_data, tmp_path, scans):
    if scans == "chaos":
        patient, arguments, results = real_data("chaos") / "Train_Sets/MR/1", [], 3  # T1 has two echoes
        folders = [shutil.copytree(patient / name / "DICOM_anon", tmp_path / name) for name in ("T2SPIR", "T1DUAL")]
    else:
        arguments, results = BRIGHT_ARGUMENTS, 2
        folders = [save(tmp_path / str(number), series(number)) for number in (1, 2)]
    command = [sys.executable, "-m", "tests.service.with_orthanc", tmp_path, results, *folders, *arguments]
    run = subprocess.run([*only_loopback, *map(str, command)], cwd=REPOSITORY, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:] + (tmp_path / "node.log").read_text()

    held, sources = json.loads(run.stdout), [dcmread(next(folder.rglob("*.dcm"))) for folder in folders]
    assert len(held["segmentations"]) == results
    assert {found["source"] for found in held["segmentations"]} == {source.SeriesInstanceUID for source in sources}
    assert all(found["source"] in found["in_its_study"] for found in held["segmentations"])
    assert held["patients"] == len({source.PatientID for source in sources})
    assert held["studies"] == len({source.StudyInstanceUID for source in sources})
