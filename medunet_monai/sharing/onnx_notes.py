"""A plan in words, for someone who holds an ONNX file and nothing else."""

from medunet_monai.inference.steps import Step, foreign_steps, name_of, steps_of
from medunet_monai.plan import ACQUIRED, PLANES, Plan
from medunet_monai.preprocessing.intensity import AIR, BRIGHTEST
from medunet_monai.preprocessing.transforms import ScaleIntensityByPland

_TOWARDS = ("the patient's right", "anterior", "superior")


def describe_slices(plan: Plan, preprocessing: Step | None = None) -> dict[str, str]:
    """A sentence or two for each metadata key. Without `preprocessing`, the default one is meant."""
    steps = steps_of(preprocessing)
    by_plan = not steps or any(isinstance(step, ScaleIntensityByPland) for step in steps)
    notes = {
        "orientation": _orientation(plan),
        "scaling": _scaling(plan) if by_plan else "Values are scaled by the steps under `preprocessing`.",
        "size": _size(plan),
        "channels": _channels(plan),
        "classes": ", ".join(f"{index} {name}" for index, name in enumerate(plan.class_names)),
    }
    if steps and (foreign_steps(preprocessing) or not by_plan):
        names = ", ".join(map(name_of, steps))
        notes["preprocessing"] = f"Volumes first go through {names}, as the bundle's inference.json sets them."
    return notes


def _orientation(plan: Plan) -> str:
    def cut(plane: str) -> str:
        rows, columns = (towards for other, towards in zip(PLANES, _TOWARDS, strict=True) if other != plane)
        return f"In {plane} slices the row index rises towards {rows}, and the column index towards {columns}."

    if plan.plane == ACQUIRED:
        choice, planes = "across their coarsest axis", PLANES
    else:
        choice, planes = f"into {' or '.join(plan.planes)} slices", plan.planes  # type: ignore[assignment]
    pictures = [] if plan.spacing else ["A picture is given as displayed: rows from the top, columns from the left."]
    return " ".join([*pictures, f"Volumes are put in RAS order and cut {choice}.", *map(cut, planes)])


def _scaling(plan: Plan) -> str:
    low, high = plan.intensity_range or (0, 0)
    rules = {
        "range": f"values are clipped to {low:g} to {high:g}, which become 0 and 1",
        "zscore": "the mean becomes 0 and the standard deviation 1, both taken with values clipped to their "
        "0.1th and 99.9th percentiles",
        "body": "air (the 0.5th percentile) becomes 0, the 99th percentile of the body becomes 1, and values are "
        f"clipped to 0 to {BRIGHTEST:g}; the body is what lies {AIR:.0%} or more of the way from air to the 98th "
        "percentile of the voxels above air",
    }
    text = f"Each channel is scaled by itself, over the whole scan without its zero padding: {rules[plan.scaling]}."
    if plan.scaling_for("CT") != plan.scaling:
        text += f" For CT, in Hounsfield units, {rules[plan.scaling_for('CT')]}."
    return text


def _size(plan: Plan) -> str:
    if plan.spacing:
        resized = f"Slices are resized linearly to {plan.spacing[0]:g} mm per row and {plan.spacing[1]:g} mm per column"
    elif plan.longest_side:
        resized = f"Slices are resized linearly so that their longer side has {plan.longest_side} pixels"
    else:
        resized = "Slices keep their pixels"
    rows, columns = plan.window
    if plan.fixed_window:
        padded = f"padded with zeros or tiled to exactly {rows} by {columns}"
    else:
        padded = f"centred in zeros to multiples of {plan.size_multiple}, and to at least 3/4 of {rows} by {columns}"
    return f"{'A scan is cropped to the body. ' if plan.skip_air else ''}{resized}, and {padded}."


def _channels(plan: Plan) -> str:
    offsets = ", ".join(f"{offset:+g}" for offset in plan.context_mm)
    neighbours = f", then those of the slices at {offsets} mm" if offsets else ""
    return f"The slice's {plan.channels} channel(s){neighbours}."
