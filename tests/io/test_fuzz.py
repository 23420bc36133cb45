import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_corrupt_files_end_in_a_result_or_a_refusal():
    script = Path(__file__).parents[2] / "scripts" / "fuzz_inputs.py"
    run = subprocess.run([sys.executable, script, "--count", "100"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    assert "100 corruptions" in run.stdout
