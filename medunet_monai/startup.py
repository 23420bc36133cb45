"""A quicker `import monai`, for a process that is ours alone."""

import gc
import sys
from importlib import import_module

# MONAI imports each of these if it is installed, which is half of its import time. No component that an untrusted
# inference config may name asks MONAI for them.
_UNUSED_BY_MONAI = (
    *("scipy.signal", "scipy.sparse.linalg", "matplotlib", "sklearn", "pandas", "torchvision"),
    *("tensorboard", "torch.utils.tensorboard", "huggingface_hub", "httpx2", "jsonschema", "itk", "onnx"),
)


def import_monai_for_inference() -> None:
    """MONAI takes the unused packages for absent. They can be imported again afterwards."""
    hidden = [name for name in _UNUSED_BY_MONAI if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # imports make many objects and no garbage
    try:
        import_module("monai")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
