"""Import ONNX Runtime, and set its options that exist only as environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def import_runtime() -> Any:
    """Import `onnxruntime`, whose official builds upload telemetry unless this variable is set."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


@contextmanager
def override_environment(name: str, value: str) -> Iterator[None]:
    """Set an environment variable within the block, for an option that has no other interface."""
    previous = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous
