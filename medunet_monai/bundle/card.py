"""A bundle's model card and licence, written from its metadata and plan alone."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from medunet_monai.bundle.layout import TEMPLATES
from medunet_monai.plan import Plan
from medunet_monai.tables import markdown_table, markdown_text

# The Hub's identifier, and what it means for weights trained on such data.
_TERMS = {
    "cc-by-nc-sa-4.0": "CC BY-NC-SA 4.0: for non-commercial use only, with credit, and shared on the same terms. "
    "https://creativecommons.org/licenses/by-nc-sa/4.0/",
    "cc-by-nc-4.0": "CC BY-NC 4.0: for non-commercial use only, with credit. "
    "https://creativecommons.org/licenses/by-nc/4.0/",
    "cc-by-sa-4.0": "CC BY-SA 4.0: with credit, and shared on the same terms. "
    "https://creativecommons.org/licenses/by-sa/4.0/",
    "cc-by-4.0": "CC BY 4.0: with credit. https://creativecommons.org/licenses/by/4.0/",
    "cc0-1.0": "CC0 1.0: without conditions. https://creativecommons.org/publicdomain/zero/1.0/",
    "apache-2.0": "the Apache License 2.0. https://www.apache.org/licenses/LICENSE-2.0",
}
_MEASURES = {
    "dice_before": "Dice before",
    "dice": "Dice",
    "iou": "IoU",
    "surface_dice": "Surface Dice",
    "chaos_score": "CHAOS score",
}
_NON_COMMERCIAL_TERMS = "the terms of the data that they were trained on, which allow non-commercial use only."
_UNKNOWN_TERMS = "the terms of the data that they were trained on. Ask whoever shared this bundle."


def scores_table(validation: Mapping[str, Any], class_names: Sequence[str]) -> str:
    """Dice for each class and sequence, with the means, and the CHAOS score where distances are in mm."""
    columns = {f"Dice, {name}": dice for name, dice in validation["dice_by_sequence"].items()}
    columns |= {title: validation[measure] for measure, title in _MEASURES.items() if measure in validation}
    cells = {}
    for title, values in columns.items():
        if known := [value for value in values if value is not None]:
            digits = 1 if title == "CHAOS score" else 3
            cells[title] = ["" if v is None else f"{v:.{digits}f}" for v in (*values, sum(known) / len(known))]
    return markdown_table(["Class", *cells], list(zip([*class_names[1:], "mean"], *cells.values(), strict=True)))


def _benchmarks_table(rows: Sequence[Mapping[str, Any]], plan: Plan) -> str:
    """Each cell holds a class's Dice and its volume error."""
    lines = []
    for row in rows:
        cells = [
            "" if dice is None else f"{dice:.3f}" + ("" if error is None else f", {error:+.0%}")
            for dice, error in zip(row["dice"], row["volume_error"], strict=True)
        ]
        scored = [dice for dice in row["dice"] if dice is not None]
        lines.append([row["title"], row["size"], f"{sum(scored) / len(scored):.3f}", *cells])
    return markdown_table(["Dice, volume error", "Scored on", "Mean Dice", *plan.class_names[1:]], lines)


def _render(name: str, metadata: Mapping[str, Any], **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    licence = metadata["data"]["licence"]
    non_commercial = licence == "non-commercial" or "-nc" in (licence or "")
    other = _NON_COMMERCIAL_TERMS if non_commercial else _UNKNOWN_TERMS
    terms = {"licence": licence if licence in _TERMS else "other", "terms": _TERMS.get(licence, other)}
    return environment.get_template(name).render({**metadata, **terms, **values})


def _as_markdown(value: Any) -> Any:
    """Much of the metadata is a user's or a stranger's text."""
    if isinstance(value, Mapping):
        return {key: _as_markdown(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_markdown(item) for item in value]
    return markdown_text(value.strip()) if isinstance(value, str) else value


def model_card(metadata: Mapping[str, Any], plan: Plan) -> str:
    scores, test_scores = (
        metadata.get(part) and scores_table(metadata[part], plan.class_names).strip() for part in ("validation", "test")
    )
    columns = {"Index": range(plan.classes), "Class": plan.class_names, "Value in the training set": plan.label_values}
    columns = {title: cells for title, cells in columns.items() if cells}
    options = metadata["training"].get("options", {})
    return _render(
        "card.md",
        _as_markdown(metadata),
        plan=plan,
        modality=markdown_text(" and ".join(plan.modalities)),
        scores=scores,
        test_scores=test_scores,
        benchmarks_table="benchmarks" in metadata and _benchmarks_table(metadata["benchmarks"]["rows"], plan).strip(),
        classes=markdown_table(list(columns), list(zip(*columns.values(), strict=True))).strip(),
        options=markdown_text(", ".join(f"{key}={json.dumps(value)}" for key, value in options.items())),
    )


def licence_text(metadata: Mapping[str, Any]) -> str:
    return _render("licence.txt", metadata)
