"""A bundle's network as ONNX, with metadata that says what slices it takes."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import torch
from torch import Tensor, nn

from medunet_monai.errors import import_extra
from medunet_monai.inference.steps import Step
from medunet_monai.networks.tracing import checked_conversion
from medunet_monai.plan import Plan
from medunet_monai.sharing.onnx_notes import describe_slices

_OPSET = 17


def onnx_bytes(network: nn.Module, plan: Plan, notes: Mapping[str, str], preprocessing: Step | None = None) -> bytes:
    """The batch is free, and so is the size unless the plan fixes it. ONNX Runtime must give torch's results."""
    free = {0: "batch"} if plan.fixed_window else {0: "batch", 2: "rows", 3: "columns"}
    metadata = {"plan": json.dumps(plan.to_dict()), **describe_slices(plan, preprocessing), **notes}

    def convert(module: nn.Module, example: Tensor) -> bytes:
        traced = BytesIO()
        # The tracing exporter takes a second. The one on torch.export takes twenty, and writes source paths.
        torch.onnx.export(
            module,
            (example,),
            traced,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": free, "logits": free},
            opset_version=_OPSET,
            dynamo=False,
        )
        model = onnx.load_from_string(traced.getvalue())
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = plan.classes
        onnx.helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def run(content: bytes, probe: np.ndarray) -> np.ndarray:
        return runtime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, {"image": probe})[0]

    with _without_telemetry():
        onnx, runtime = (import_extra(module, extra="onnx") for module in ("onnx", "onnxruntime"))
        return checked_conversion(network.cpu(), plan, runtime="ONNX Runtime", convert=convert, run=run, batch=2)


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """ONNX Runtime reads the variable as it starts."""
    name = "ORT_DISABLE_TELEMETRY"
    before, os.environ[name] = os.environ.get(name), "1"
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})
