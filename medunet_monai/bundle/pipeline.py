"""A bundle's inference config, loaded once, for scans that are segmented in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from medunet_monai.bundle.workflow import open_config, plain_errors
from medunet_monai.inference.evaluator import Item, label_array, segment_item
from medunet_monai.io.scan import Scan


class Pipeline:
    def __init__(self, bundle: str | Path, *, trust: bool = False, options: Mapping[str, Any] | None = None) -> None:
        parser = open_config(bundle, "inference", trust=trust, options=options)
        with plain_errors():
            self.plan, self.preprocessing, self.inferer, self.network, self.postprocessing = map(
                parser.get_parsed_content, ("plan", "preprocessing", "inferer", "network", "postprocessing")
            )

    def __call__(self, image: Any) -> Item:
        with plain_errors():
            return segment_item(self.preprocessing({"image": image}), self.inferer, self.network, self.postprocessing)

    def labels(self, scan: Scan) -> np.ndarray:
        """(I, J, K) class indices, of the first frame."""
        return label_array(self(scan))[0]
