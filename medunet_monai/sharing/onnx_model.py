"""A bundle's network as ONNX, for any batch and image size, with the plan in its metadata."""

import json
import os
import warnings
from collections.abc import Mapping
from io import BytesIO

import numpy as np
import torch
from torch import nn

from medunet_monai.errors import BundleError, import_extra
from medunet_monai.plan import Plan

_OPSET = 17
_FREE_AXES = {0: "batch", 2: "rows", 3: "columns"}


def onnx_bytes(network: nn.Module, plan: Plan, notes: Mapping[str, str]) -> bytes:
    """Tracing can freeze a size into the graph, so the result is run at another size and compared with torch."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnx, runtime = (import_extra(module, extra="onnx") for module in ("onnx", "onnxruntime"))
    generator, traced, name = torch.Generator().manual_seed(0), BytesIO(), type(network).__name__
    example, probe = (
        torch.rand(batch, plan.network_channels, *size, generator=generator)
        for batch, size in ((1, (64, 64)), (2, (96, 32)))
    )
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            # The tracing exporter takes a second where torch.export takes many, and writes no source paths.
            torch.onnx.export(
                network.cpu().eval(),
                (example,),
                traced,  # type: ignore[arg-type]
                input_names=["image"],
                output_names=["logits"],
                dynamic_axes={"image": _FREE_AXES, "logits": _FREE_AXES},
                opset_version=_OPSET,
                dynamo=False,
            )
            expected = network(probe).numpy()
        model = onnx.load_from_string(traced.getvalue())
        model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = plan.classes
        onnx.helper.set_model_props(model, {"plan": json.dumps(plan.to_dict()), **notes})
        content = model.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        found = session.run(None, {"image": probe.numpy()})[0]
    except Exception as error:  # neither library has a common error type
        raise BundleError(f"{name} cannot be exported to ONNX ({type(error).__name__}). Export a zip.") from error
    if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-3 * (1 + np.abs(expected).max())):
        raise BundleError(f"{name} gives other results in ONNX than in torch. Export a zip.")
    return content
