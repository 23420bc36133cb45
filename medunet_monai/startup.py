"""A quicker `import monai`, after which everything in MONAI still works.

MONAI and Ignite import every optional package that is installed, which takes longer than torch itself. While they load,
those packages are represented by stand-ins, and the real one is imported when a stand-in is first used.
"""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Each module, and the names that MONAI or Ignite take from it as they load. Any other name imports the real module.
_POSTPONED = {
    "huggingface_hub": ("hf_hub_download",),
    "huggingface_hub.utils._errors": ("EntryNotFoundError",),
    "itk": (),
    "jsonschema": ("validate",),
    "jsonschema.exceptions": ("ValidationError",),
    "matplotlib": ("pyplot",),
    "matplotlib.pyplot": (),
    "mlflow": (),
    "mlflow.entities": (),
    "mlflow.exceptions": ("MlflowException",),
    "mlflow.system_metrics.system_metrics_monitor": ("SystemMetricsMonitor",),
    "optuna": (),
    "pandas": ("DataFrame",),
    "requests": ("get",),
    "scipy.optimize": ("linear_sum_assignment",),
    "scipy.signal": ("hilbert", "iirnotch"),
    "scipy.sparse.csgraph": ("dijkstra",),
    "scipy.sparse.linalg": ("cg", "spsolve"),
    "scipy.spatial": ("KDTree",),
    "skimage.morphology": ("disk", "opening"),
    "skimage.segmentation": ("watershed",),
    "sklearn": (),
    "sklearn.linear_model": ("LogisticRegression",),
    "sklearn.metrics": ("silhouette_score",),
    "tensorboard.compat.proto.summary_pb2": ("Summary",),
    "torch.distributed.optim": ("ZeroRedundancyOptimizer",),
    "torch.utils.tensorboard": ("SummaryWriter",),
}
# A `from` statement asks for `__path__`. Elsewhere that means that a submodule is wanted, and so the real package.
_NAMED_IN_FROM_STATEMENTS = ("torch.distributed.optim",)


class _StandIn(ModuleType):
    """Stands for a module, or for one name in it."""

    def __init__(self, module: str, member: str | None = None) -> None:
        super().__init__(module)
        self._member, self._package = member, module.partition(".")[0]
        self.__file__ = __file__  # without one, MONAI takes a module for a stray folder
        if module in _NAMED_IN_FROM_STATEMENTS and (spec := find_spec(module)):
            self.__path__ = spec.submodule_search_locations or []
        if member is None:
            vars(self).update({name: _StandIn(module, name) for name in _POSTPONED[module]})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__path__", "__version__"):
            raise AttributeError(name)  # introspection is not use
        return getattr(self._arrive(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._arrive()(*arguments, **options)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._arrive())

    def _real(self) -> Any:
        if self._member is None or f"{self.__name__}.{self._member}" in _POSTPONED:
            return import_module(".".join(filter(None, (self.__name__, self._member))))
        return getattr(import_module(self.__name__), self._member)

    def _arrive(self) -> Any:
        """Imports the real thing. The package's other stand-ins make way too, as `except` accepts only a real class."""
        _withdraw(self._package)
        real = self._real()
        for name, module in list(sys.modules.items()):
            if name.startswith(("monai.", "ignite.")):
                for key, value in list(vars(module).items()):
                    if type(value) is _StandIn and value._package == self._package and value.__name__ in sys.modules:
                        setattr(module, key, value._real())
        return real


def _withdraw(package: str = "") -> None:
    for name in _POSTPONED:
        if name.startswith(package) and type(sys.modules.get(name)) is _StandIn:
            del sys.modules[name]


def import_monai() -> None:
    """Leaves `sys.modules` and the garbage collector as a plain import would, less the packages not yet needed."""
    if "monai" in sys.modules:
        return
    collecting = gc.isenabled()
    gc.disable()  # imports make many objects and no garbage
    try:
        import_module("torch")  # it looks for some of the packages, and must see them as they are
        waiting = [name for name in _POSTPONED if name not in sys.modules and find_spec(name.partition(".")[0])]
        sys.modules.update({name: _StandIn(name) for name in waiting})
        import_module("monai")
    finally:
        _withdraw()
        if collecting:
            gc.enable()


def import_monai_for_command() -> None:
    """For a process that is ours alone: what is loaded so far is never searched for garbage, not even at exit."""
    import_monai()
    gc.freeze()
