"""Read the tensors out of a pickled torch file without running any of its code."""

import pickle
import types
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

MAX_ENTRIES = 100_000


class PickleStub:
    """Stands in for every class and function that a file names, and only keeps its attributes."""

    dump_patches = False  # torch asks this of each module class in an old file.

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class Parameter(PickleStub):
    """Files from PyTorch 0.3 give the tensor as the first item of the state."""


def _rebuild_tensor(storage: Any, offset: int, size: Any, stride: Any, *rest: object) -> Tensor:
    flat = torch.empty(0, dtype=storage.dtype).set_(storage._untyped_storage)
    view = flat.as_strided(size, stride, offset)
    if view.numel() > flat.numel():
        raise ValueError("a tensor claims more values than the file holds")
    return view


def _rebuild_parameter(tensor: object = None, *rest: object) -> object:
    return Parameter() if tensor is None else tensor


class _Unpickler(pickle._Unpickler):
    """The one in Python: the one in C fills gigabytes if a damaged byte names a far memo slot."""

    # This opcode fills as many bytes as it names, and torch never writes it.
    dispatch: ClassVar = {
        opcode: load
        for opcode, load in pickle._Unpickler.dispatch.items()
        if opcode != pickle.BYTEARRAY8[0]
    }

    def find_class(self, module: str, name: str) -> object:
        # A file can set attributes on what it is handed, so it gets no function of ours as such.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: _rebuild_tensor(*args)
            case ("torch._utils", "_rebuild_parameter") | ("torch.nn.parameter", "Parameter"):
                return lambda *args: _rebuild_parameter(*args)
        return type("Stub", (PickleStub,), {"__module__": "builtins"})


def _load_pickle(file: Any, **options: Any) -> object:
    return _Unpickler(file, **options).load()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file, by the dotted path of dictionary keys and submodules to it."""
    restricted = types.SimpleNamespace(
        Unpickler=_Unpickler, load=_load_pickle, __name__="restricted"
    )
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        root = torch.load(file, "cpu", restricted, weights_only=False, encoding="latin1")
    tensors: dict[str, Tensor] = {}
    pending: list[tuple[str, object]] = [("", root)]
    for _ in range(MAX_ENTRIES):
        if not pending:
            return tensors
        name, value = pending.pop()
        state = getattr(value, "state", None) if isinstance(value, PickleStub) else None
        if isinstance(value, Tensor):
            tensors[name[:-1]] = value
        elif isinstance(value, Parameter) and isinstance(state, tuple):
            pending.append((name, state[0]))
        elif isinstance(state, dict):
            pending += [(name, state.get("_parameters")), (name, state.get("_modules"))]
        elif isinstance(value, dict) and len(name) < 500:
            pending += [(f"{name}{key}.", item) for key, item in value.items() if type(key) is str]
    raise ValueError("it has too many entries")
