"""Rewrite the shipped bundles' configs and cards from the templates, or with --check, list those that have drifted.

A shipped bundle's own parts are its weights, picture, plan, metadata and `network_def`.
"""

import sys

from medunet_monai.bundle.layout import SHIPPED, read_json, read_metadata, shipped_folder
from medunet_monai.bundle.load import load_plan
from medunet_monai.bundle.recipe import template
from medunet_monai.bundle.write import bundle_texts
from medunet_monai.io.atomic import write_text

drifted = {}
for root in map(shipped_folder, SHIPPED):
    recipe = template("train") | {"network_def": read_json(root / "configs/train.json")["network_def"]}
    for name, text in bundle_texts(recipe, load_plan(root), read_metadata(root)).items():
        if not (root / name).is_file() or (root / name).read_text(encoding="utf-8") != text:
            drifted[root / name] = text
if "--check" in sys.argv and drifted:
    raise SystemExit("\n".join(["Run scripts/refresh_bundles.py to rewrite:", *map(str, drifted)]))
for path, text in drifted.items():
    write_text(path, text)
