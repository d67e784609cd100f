"""Compile a function with Numba, through its disk cache where that is usable."""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

import numba


def compile_function(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Return a Numba dispatcher that holds `function` compiled for `signature`."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except (RuntimeError, OSError, EOFError, UnpicklingError):  # read-only, full or corrupt
        return numba.njit(signature, **options)(function)
