"""An input and an output folder, and a stand-in for the network, so that a whole job takes milliseconds."""

import csv
import json

import nibabel as nib
import numpy as np
import torch
from PIL import Image

from medunet_monai.errors import InputError
from medunet_monai.io.read import read_scan
from medunet_monai.io.write import write_scan
from medunet_monai.plan import Plan
from medunet_monai.prediction.options import JobOptions
from medunet_monai.prediction.predictor import Predictor
from medunet_monai.scan import Scan
from tests.io.files import save, slices

PLAN = Plan(class_names=("air", "organ"))
AFFINE = np.diag([1.0, 2, 5, 1])
FOLDER_FILES = ["batch.json", "report.html", "volumes.csv"]


class Threshold:
    """Class 1 is whatever is above 100. Other weights, settings or versions leave out a row of it."""

    def __init__(self, weights="a", settings=None, version="1", plan=PLAN, refuses=False, meanwhile=None):
        self.plan, self.refuses, self.meanwhile = plan, refuses, meanwhile
        self.provenance = {"bundle": f"net_{weights}", "weights_sha256": weights, "version": version}
        self.provenance["settings"] = settings or {"t": (1,)}
        self.left_out = [
            row for row, other in zip((3, 4, 5), (weights != "a", settings, version != "1"), strict=True) if other
        ]

    def prepare(self, item):
        if self.refuses:
            raise InputError("its header says MR, and this bundle is for CT.")
        return item | {"scan": read_scan(item["image"])}

    def segment(self, item):
        if self.meanwhile:
            self.meanwhile()
        labels = (item["scan"].voxels > 100).astype(np.uint8)
        labels[:, :, self.left_out] = 0
        return item | {"pred": torch.from_numpy(labels)} | self.more(labels)

    def more(self, labels):
        return {}


class ThresholdWithProbabilities(Threshold):
    def more(self, labels):
        return {"probabilities": np.concatenate([1 - labels[:1], labels[:1]]) * 255}


def voxels(size=4, seed=0):
    """Each unit of `size` is 8 voxels of 10 mm³, so 0.08 mL."""
    values = np.random.default_rng([size, seed]).integers(1, 50, (14, 10, 6)).astype(np.int16)
    values[2 : 2 + size, 3:7, 2:4] = 200
    return values


def labels_in(path):
    return np.asarray(nib.load(path).dataobj)


def edit(path, change):
    """As a viewer saves a label map in place."""
    image = nib.load(path)
    labels = np.array(image.dataobj)
    change(labels)
    nib.save(nib.Nifti1Image(labels, image.affine), path)
    return labels


def erase_one_column(labels):
    labels[2] = 0


class Site:
    def __init__(self, root):
        self.input, self.output = root / "in", root / "out"
        self.input.mkdir()

    def add(self, name, size=4, seed=0):
        write_scan(Scan(voxels=voxels(size, seed)[None], affine=AFFINE), self.input / name)
        return self.input / name

    def add_picture(self, name, size=4):
        Image.fromarray(voxels(size)[..., 2].astype(np.uint8)).save(self.input / name)

    def add_series(self, folder, number=1, *, size=4, seed=0, values=None, part=slice(None), affine=AFFINE, **tags):
        values = voxels(size, seed) if values is None else values
        datasets = slices(values, affine, series=number, **{"SeriesDescription": "t2 tse"} | tags)
        save(self.input / folder, datasets[part], name=f"{number}-{{}}.dcm")
        return sorted((self.input / folder).glob(f"{number}-*"))

    def predictor(self, output_dir=None, **settings):
        options = {key: settings.pop(key) for key in vars(JobOptions()) if key in settings}
        kind = ThresholdWithProbabilities if options.get("probabilities") else Threshold
        return Predictor(kind(**settings), output_dir or self.output, JobOptions(**options))

    def run(self, input_path=None, **settings):
        return self.predictor(**settings).add(input_path or self.input, report=True)

    def files(self, pattern="*"):
        found = (path for path in self.output.rglob(pattern) if path.is_file() and path.name != ".medunet.lock")
        return sorted(path.relative_to(self.output).as_posix() for path in found)

    def contents(self, pattern="*"):
        return {name: (self.output / name).read_bytes() for name in self.files(pattern)}

    def record(self, stem):
        return json.loads((self.output / f"{stem}_record.json").read_text())

    def table(self, *columns, name="volumes.csv"):
        with (self.output / name).open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        return [tuple(row[column] for column in columns) for row in rows] if columns else rows


def counts(result):
    return result.done, result.already_done
