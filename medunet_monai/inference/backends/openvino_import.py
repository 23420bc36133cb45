"""OpenVINO, imported so that it reports nothing to its makers. Import `ov` from here only."""

import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

__all__ = ["ov", "without_telemetry"]


@contextmanager
def _set_meanwhile(mapping: MutableMapping[str, Any], key: str, value: Any) -> Iterator[None]:
    before = {key: mapping[key]} if key in mapping else {}
    mapping[key] = value
    try:
        yield
    finally:
        del mapping[key]
        mapping.update(before)


@contextmanager
def without_telemetry() -> Iterator[None]:
    """OpenVINO reports its own import, and each conversion.

    If it finds no telemetry package at import, it takes a stub that does nothing. The variable serves where the caller
    has imported it before us.
    """
    with (
        _set_meanwhile(sys.modules, "openvino_telemetry", None),
        _set_meanwhile(os.environ, "OPENVINO_TELEMETRY_OPTOUT", "1"),
    ):
        yield


with without_telemetry():
    import openvino as ov
