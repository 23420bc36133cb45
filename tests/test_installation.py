"""The package as users install it, outside the checkout. Its dependencies are borrowed from this environment."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from medunet_monai.datasets.phantom import phantom
from medunet_monai.io.write import write_scan
from tests.sharing.samples import write_labelled_set

CHECKOUT = Path(__file__).parents[1]
SOURCES = ("medunet_monai", "bundles", "overlays", "pyproject.toml", "README.md", "LICENSE", ".gitignore")
# Loaded by every Python process of the new environment. It records a connection, and stops it.
WATCH = """
import os, sys

def watch(event, arguments):
    looks_up = event in ("socket.getaddrinfo", "socket.gethostbyname")
    if looks_up or (event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)):
        with open(os.path.expanduser("~/connections"), "a") as log:
            print(event, arguments, file=log)
        raise OSError("no connection is allowed")

sys.addaudithook(watch)
"""


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)  # by way of the sdist
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Test")):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def install(requirement, root):
    venv.create(root, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": root, "platbase": root})
    packages, python = Path(paths["purelib"]), shutil.which("python", path=paths["scripts"])
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-cache-dir")
    run(python, "-m", "pip", "install", "--disable-pip-version-check", *options, requirement, cwd=root)
    (packages / "watch.py").write_text(WATCH)
    (packages / "watch.pth").write_text("import watch")
    return python, shutil.which("medunet", path=paths["scripts"])


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_package_trains_and_predicts_anywhere_and_offline(package, tmp_path):
    source, work, home = (tmp_path / name for name in ("source", "work", "home"))
    for folder in (source, work, home):
        folder.mkdir()
    for name in SOURCES:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / name)
    python, medunet = install(package(source), tmp_path / "environment")
    source.rename(tmp_path / "gone")

    # Without CI's or the user's own settings, which would turn telemetry off for us.
    environment = {key: os.environ[key] for key in ("PATH", "SYSTEMROOT", "OMP_NUM_THREADS") if key in os.environ}
    environment |= {"HOME": str(home), "USERPROFILE": str(home), "MEDUNET_CACHE": str(tmp_path / "cache")}
    there = {"cwd": work, "env": environment}
    found = run(python, "-c", "from medunet_monai.store.locate import locate; print(locate('medu_net'))", **there)
    assert Path(found.strip()).is_relative_to((tmp_path / "environment").resolve())

    write_labelled_set(work / "set")
    run(medunet, "train", "set", "run", "--epochs", "1", "--set", "network_def::features=[4,4,4,4,4]", **there)
    write_scan(phantom(1000).scan, work / "scan.nii.gz")
    run(medunet, "predict", "scan.nii.gz", "out", "--device", "cpu", **there)
    assert (work / "out/scan_seg.nii.gz").is_file()
    # A connection would have left its record here, and OpenVINO's and ONNX Runtime's telemetry an identifier.
    left = [path.relative_to(home) for path in home.rglob("*") if path.is_file()]
    assert not [path for path in left if not {"matplotlib", ".matplotlib", "fontconfig", ".nv"} & set(path.parts)]
