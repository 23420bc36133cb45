"""The stock MONAI chain with one of our bundles' weights: the baseline of the inference benchmarks.

    python scripts/stock_predict.py BUNDLE INPUT_FOLDER OUTPUT_DIR

It runs the network as its paper writes it, in fp32. Its intensity scaling is MONAI's nearest, not ours.
"""

import json
import sys
from pathlib import Path

import torch
from monai import transforms as T
from monai.bundle import ConfigParser
from monai.inferers import SliceInferer, SlidingWindowInferer


class StockChain:
    def __init__(self, bundle: Path, output_dir: Path) -> None:
        plan = json.loads((bundle / "configs/plan.json").read_bytes())
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = ConfigParser(ConfigParser.load_config_file(bundle / "configs/inference.json")).network_def
        self.network.load_state_dict(torch.load(bundle / "models/model.pt"))
        self.network.to(self.device).eval().folded = False
        self.context_mm = plan["context_mm"]
        steps = [T.LoadImaged("image", ensure_channel_first=True)]
        if plan["spacing"]:
            steps += [T.Orientationd("image", "RAS"), T.Spacingd("image", (*plan["spacing"], -1))]
            steps += [T.ScaleIntensityRangePercentilesd("image", 0.5, 99.5, 0, 1, clip=True)]
            self.inferer = SliceInferer(spatial_dim=2, roi_size=plan["window"], sw_batch_size=4)
        else:
            steps += [T.NormalizeIntensityd("image", channel_wise=True)]
            self.inferer = SlidingWindowInferer(plan["window"], sw_batch_size=4)
        self.before = T.Compose(steps)
        self.after = T.Compose(
            [
                T.Activationsd("pred", softmax=True),
                T.Invertd("pred", self.before, orig_keys="image", nearest_interp=False),
                T.AsDiscreted("pred", argmax=True),
                T.SaveImaged("pred", output_dir=output_dir, output_dtype="uint8", resample=False, print_log=False),
            ]
        )

    @torch.no_grad()
    def __call__(self, path: Path) -> None:
        item = self.before({"image": path})
        image = item["image"].to(self.device)
        shifts = [round(offset / float(image.pixdim[2])) for offset in self.context_mm]
        image = torch.cat([image, *(image.roll(-shift, -1) for shift in shifts)])
        self.after(item | {"pred": self.inferer(image[None], self.network)[0]})


if __name__ == "__main__":
    bundle, inputs, output_dir = map(Path, sys.argv[1:])
    chain = StockChain(bundle, output_dir)
    for path in sorted(inputs.iterdir()):
        chain(path)
