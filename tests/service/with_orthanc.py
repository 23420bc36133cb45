"""Sends folders of DICOM to a node and to Orthanc with storescu, and prints as JSON where Orthanc filed the SEGs.

Usage: with_orthanc.py FOLDER RESULTS DIRECT THROUGH_ORTHANC [NODE_ARGUMENT ...]. Orthanc listens on every interface
that there is, so this runs only in a network namespace that has none but loopback.
"""

import http.client
import json
import re
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.service.peers import LOOPBACK, REPOSITORY, NodeProcess, system_program, until


def rest(path):
    with suppress(ConnectionError), closing(http.client.HTTPConnection(LOOPBACK, 8042, timeout=30)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())
    return None


def start_orthanc(folder, node_port):
    """With the configuration and the script that the manual gives."""
    blocks = dict(re.findall(r"```(json|lua)\n(.*?)```", (REPOSITORY / "docs/node.md").read_text("utf-8"), re.DOTALL))
    config = json.loads(blocks["json"]) | {"StorageDirectory": "storage", "IndexDirectory": "storage", "StableAge": 2}
    config["DicomModalities"]["medunet"][2] = node_port
    (folder / "medunet.lua").write_text(blocks["lua"])
    (folder / "orthanc.json").write_text(json.dumps(config))
    return subprocess.Popen([system_program("Orthanc"), folder / "orthanc.json"], cwd=folder, stdout=sys.stderr)


def storescu(called, port, folder):
    options = ["-aec", called, "--no-halt", "--scan-directories", "--recurse"]
    subprocess.run([system_program("storescu"), *options, LOOPBACK, str(port), folder], check=True, stdout=sys.stderr)


def filed():
    found = []
    for series in rest("/series?expand"):
        if series["MainDicomTags"]["Modality"] == "SEG":
            for instance in series["Instances"]:
                tags = rest(f"/instances/{instance}/simplified-tags")
                neighbours = rest(f"/studies/{series['ParentStudy']}/series")
                found.append(
                    {
                        "source": tags["ReferencedSeriesSequence"][0]["SeriesInstanceUID"],
                        "in_its_study": [other["MainDicomTags"]["SeriesInstanceUID"] for other in neighbours],
                    }
                )
    return found


def main(folder, results, direct, through_orthanc, *arguments):
    assert [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)] == []
    folder = Path(folder)
    node = NodeProcess(folder, "--send", f"ORTHANC@{LOOPBACK}:4242", "--quiet_seconds", 2, *arguments)
    orthanc = start_orthanc(folder, node.port)
    try:
        with node:
            until(lambda: rest("/system"))
            subprocess.run([system_program("echoscu"), "-aec", "MEDUNET", LOOPBACK, str(node.port)], check=True)
            storescu("MEDUNET", node.port, direct)
            for scans in (direct, through_orthanc):
                storescu("ORTHANC", 4242, scans)
            until(lambda: node.log.read_text().count(" Sent ") >= int(results) and "already" in node.log.read_text())
            counts = {kind: len(rest(f"/{kind}")) for kind in ("patients", "studies")}
            json.dump({"segmentations": filed(), **counts}, sys.stdout)
    finally:
        orthanc.kill()
        orthanc.wait()


def is_up(interface):
    return bool(subprocess.check_output([system_program("ip"), "link", "show", "up", "dev", interface]))


if __name__ == "__main__":
    main(*sys.argv[1:])
