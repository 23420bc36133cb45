"""Every table of docs/speed.md in one run: this checkout beside an earlier one, stock MONAI and nnU-Net, at AVX2.

python scripts/benchmark_speed.py CHAOS WORK_DIR --baseline CHECKOUT --nnunet VENV [--into docs/speed.md]
"""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import mean

from benchmark_inputs import DICOM_SLICES, EIGHT, LARGE, ONE, dicom_series, scan_folders
from common import AVX2_ONLY, SCRIPTS, Measurement, measure, put_table
from nnunet_baseline import NnUNet

from medunet_monai.tables import markdown_table

PYTHON = sys.executable
CHECKOUT = SCRIPTS.parent
MANY_CLASSES = 100
_TABLES = ("machine", "commands", "interfaces", "overhead", "classes", "backends", "training", "nnunet")


class Benchmark:
    """Each public method measures one table, and returns it."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.output_dir = options, options.work_dir / "out"
        # Every contender keeps its bytecode and its converted networks, as it would for a user.
        self.environment = AVX2_ONLY | {"MEDUNET_CACHE": str(options.work_dir / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
        self.scans = scan_folders(options.chaos, options.work_dir)
        self._ours: dict[str, Measurement] = {}

    def machine(self) -> str:
        describe = [PYTHON, "-c", "import common; print(common.hardware())"]
        hardware = measure(describe, environment=self.environment).output.splitlines()[-1]
        ours, baseline = (
            measure(["git", "describe", "--always", "--dirty"], checkout=checkout).output.strip()
            for checkout in (CHECKOUT, self.options.baseline)
        )
        return f"Commit {ours} beside the baseline {baseline}, on {hardware}."

    def commands(self) -> str:
        checkouts = {"medunet predict": CHECKOUT, "The baseline": self.options.baseline}
        for name, checkout in checkouts.items():
            self._run(f"{name}, first use", self._predict(ONE), checkout)
        rows = []
        for job in self.scans:
            turns = [  # a machine's speed drifts
                [self._run(f"{name}, {job}", self._predict(job), checkout) for name, checkout in checkouts.items()]
                for _ in range(self.options.rounds)
            ]
            self._ours[job], baseline = map(min, zip(*turns, strict=True))
            rows.append([job, str(self._ours[job]), str(baseline), _gain(baseline.seconds, self._ours[job].seconds)])
        return markdown_table(["Input", *checkouts, "Gain"], rows)

    def interfaces(self) -> str:
        bundle, scans = CHECKOUT / "bundles/mu_net", self.scans[ONE]
        config = ["--config_file", bundle / "configs/inference.json", "--dataset_dir", scans, "--output_dir"]
        call = "import sys, medunet_monai; medunet_monai.predict(*sys.argv[1:])"
        commands: dict[str, Sequence[object]] = {
            "medunet predict": self._predict(ONE),
            "medunet predict --bundle medu_net": [*self._predict(ONE), "--bundle", "medu_net"],
            "predict() from Python": [PYTHON, "-c", call, scans, self.output_dir],
            "python -m monai.bundle run": [PYTHON, "-m", "monai.bundle", "run", *config, self.output_dir],
        }
        rows = [[name, str(self._best(name, command))] for name, command in commands.items()]
        stock = [PYTHON, SCRIPTS / "stock_predict.py", bundle, scans, self.output_dir]
        rows.append(["Stock MONAI transforms and inferer, our weights", str(self._run("Stock MONAI", stock))])
        return markdown_table(["Interface", ONE], rows)

    def overhead(self) -> str:
        series = dicom_series(self.options.chaos, self.options.work_dir)
        command = [PYTHON, SCRIPTS / "benchmark_overhead.py", self.scans[ONE], self.scans[LARGE], series]
        runs = (self._run("Overhead", command, checkout) for checkout in (CHECKOUT, self.options.baseline))
        ours, baseline = (json.loads(re.findall(r"^\[.*\]$", run.output, re.MULTILINE)[-1]) for run in runs)
        jobs = (f"{LARGE} with a trivial network, from file to report", f"Reading {DICOM_SLICES} DICOM slices")
        rows = [
            [job, f"{new:.2f} s", f"{old:.2f} s", _gain(old, new)]
            for job, new, old in zip(jobs, ours, baseline, strict=True)
        ]
        return markdown_table(["Without imports", "This version", "The baseline", "Gain"], rows)

    def classes(self) -> str:
        names = ["background", *(f"class {index}" for index in range(1, MANY_CLASSES + 1))]
        plan = {"class_names": names, "single_piece": list(range(1, len(names)))}
        plan |= {field: [] for field in ("label_values", "volumes_ml", "left_classes", "right_classes")}
        mu_net = {"_target_": "medunet_monai.MUNet", "in_channels": "$@plan.network_channels"}
        network = {"_target_": "toy_networks.ManyClasses", "network": mu_net | {"out_channels": len(names)}}
        settings = {"plan_overrides": plan, "network": network | {"classes": len(names)}}
        flags = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        run = self._run(f"{MANY_CLASSES} classes", [*self._predict(LARGE), "--trust", *flags])
        return markdown_table(["medunet predict", LARGE], [[f"MU-Net with {MANY_CLASSES} classes", str(run)]])

    def backends(self) -> str:
        thin = [word for case in self.options.thin for word in ("--thin", *case)]
        run = self._run("Backends", [PYTHON, SCRIPTS / "benchmark_engines.py", self.options.chaos, *thin])
        return "\n".join(line for line in run.output.splitlines() if not line or line.startswith("|")).strip()

    def training(self) -> str:
        config = ["--config_file", CHECKOUT / "bundles/mu_net/train.json", "--output_dir", self.output_dir]
        run = self._run("Training", [PYTHON, "-m", "monai.bundle", "run", "training", *config])
        dice = json.loads((self.output_dir / "configs/metadata.json").read_bytes())["validation"]["dice"]
        row = ["The README's command, on the phantom", str(run), f"{mean(dice):.3f}"]
        return markdown_table(["Training", "Time and memory", "Mean Dice in validation"], [row])

    def nnunet(self) -> str:
        ours = self._ours.get(EIGHT) or self._best("medunet predict", self._predict(EIGHT))
        rows = []
        for name, flags in (("nnU-Net 2D without mirroring", ["--disable_tta"]), ("nnU-Net 2D", [])):
            command = [*self._peer.command(self.scans[EIGHT], self.output_dir), *flags]
            run = self._run(name, command, environment=self._peer.environment)
            rows.append([name, str(run), _gain(run.seconds, ours.seconds)])
        return markdown_table(["Command", EIGHT, "Our gain"], [["medunet predict", str(ours), "1×"], *rows])

    def preparation(self) -> str:
        """What a later run finds ready in the work folder."""
        return f"Ready: {dicom_series(self.options.chaos, self.options.work_dir)}, {self._peer.root}"

    @cached_property
    def _peer(self) -> NnUNet:
        peer = NnUNet(self.options.nnunet, self.options.work_dir / "nnunet")
        peer.plan(self.options.chaos)
        return peer

    def _predict(self, job: str) -> list[object]:
        return [PYTHON, "-m", "medunet_monai", "predict", self.scans[job], self.output_dir]

    def _best(self, name: str, command: Sequence[object]) -> Measurement:
        return min(self._run(name, command) for _ in range(self.options.rounds))

    def _run(
        self,
        name: str,
        command: Sequence[object],
        checkout: Path = CHECKOUT,
        environment: Mapping[str, str] | None = None,
    ) -> Measurement:
        shutil.rmtree(self.output_dir, ignore_errors=True)
        run = measure(command, checkout=checkout, environment={**self.environment, **(environment or {})})
        print(f"  {name}: {run}", file=sys.stderr, flush=True)
        return run


def _gain(before: float, after: float) -> str:
    return f"{before / after:.1f}×"


def _absolute(text: str) -> Path:
    return Path(text).absolute()  # commands run in their checkout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chaos", type=_absolute)
    parser.add_argument("work_dir", type=_absolute)
    parser.add_argument("--baseline", type=_absolute, required=True, help="a checkout of an earlier version")
    parser.add_argument("--nnunet", type=_absolute, required=True, help="a virtual environment with nnunetv2")
    parser.add_argument("--thin", nargs=3, action="append", default=[], metavar=("SCAN", "MASK", "CLASS"))
    parser.add_argument("--into", type=_absolute, metavar="PAGE", help="also put the tables into docs/speed.md")
    parser.add_argument("--rounds", type=int, default=2, help="of each quick command; the best counts")
    parser.add_argument("--only", nargs="+", choices=[*_TABLES, "preparation"], default=list(_TABLES))
    options = parser.parse_args()
    options.thin = [(_absolute(scan), _absolute(mask), name) for scan, mask, name in options.thin]
    benchmark, failed = Benchmark(options), []
    for name in options.only:
        try:
            table = getattr(benchmark, name)().strip()
        except RuntimeError as error:  # the other tables are still worth their time
            print(error, file=sys.stderr, flush=True)
            failed.append(name)
            continue
        print(f"\n## {name}\n\n{table}\n", flush=True)
        if options.into:
            put_table(table, name, options.into)
    if failed:
        raise SystemExit(f"Not measured: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
