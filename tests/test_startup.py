from tests.helpers import python

LATER_USE = """
import gc, sys
from medunet_monai import startup

startup.import_monai()
assert gc.isenabled() and not gc.get_freeze_count()
assert not [name for name in startup._POSTPONED if name in sys.modules], "a package was loaded, or its stand-in stayed"

import numpy, torch
from ignite.handlers import checkpoint
from monai.handlers import mlflow_handler
from monai.visualize import matshow3d

sys.modules["monai.transforms.signal.array"].iirnotch(50, 5, 1000)
assert sys.modules["monai.transforms.signal.array"].iirnotch is sys.modules["scipy.signal"].iirnotch
figure, _ = matshow3d(numpy.ones((2, 4, 4)))
assert isinstance(figure, sys.modules["matplotlib.figure"].Figure)
assert not isinstance(torch.nn.Linear(1, 1), checkpoint.ZeroRedundancyOptimizer)
assert checkpoint.ZeroRedundancyOptimizer is sys.modules["torch.distributed.optim"].ZeroRedundancyOptimizer
mlflow_handler.mlflow.MlflowClient
assert issubclass(mlflow_handler.MlflowException, Exception)
"""


def test_optional_packages_wait_until_monai_uses_them_and_then_work():
    run = python("-c", LATER_USE)
    assert run.returncode == 0, run.stderr
