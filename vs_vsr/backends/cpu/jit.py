"""How kernels are compiled, cached and distributed over torch's number of threads."""

import hashlib
import inspect
import struct
import threading
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.np.ufunc import parallel
from torch import Tensor

from vs_vsr.utils.jit import compile_function

from .lanes import emit_pointer
from .memory import NULL_IMAGE, Image, get_address

type Function = Callable[..., Any]

# Numba notices a change only in a function's own file, and not in what the function calls.
_PACKAGE = Path(__file__).parent
_SOURCES = sorted([*_PACKAGE.glob("*.py"), *_PACKAGE.parent.parent.glob("architectures/*.py")])
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
COUNTER_STRIDE = 32  # floats between the threads' counters, so that no two share a cache line
_TYPES = {int: types.int64, float: types.float64, Image: numba.typeof(NULL_IMAGE)}
# Without OpenMP, as on macOS, Numba aborts if two threads start kernels at once.
_LAUNCH_LOCK = threading.Lock()


def kernel_function(function: Function) -> Function:
    """A function for kernels to call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, forceinline=True, error_model="numpy", **options)


def _make_tuple_reader(value_type: Any) -> Any:
    """Reads element `index` of an array of tuples."""

    @intrinsic
    def read(_: Any, address: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array = emit_pointer(builder, values[0], context.get_value_type(value_type))
            return builder.load(builder.gep(array, [values[1]]))

        return value_type(types.int64, types.int64), build

    return read


get_table_image = _make_tuple_reader(_TYPES[Image])


@intrinsic
def _atomic_increment(_: Any, counter: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter_pointer = emit_pointer(builder, values[0], values[0].type)
        return builder.atomic_rmw("add", counter_pointer, values[0].type(1), "monotonic")

    return types.int64(types.int64), build


@intrinsic
def _call_task(_: Any, function: Any, task_index: Any, scratch: Any, arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value_type = ir.FunctionType(ir.VoidType(), [values[0].type] * 3)
        builder.call(builder.inttoptr(values[0], value_type.as_pointer()), values[1:])

    return types.void(*[types.int64] * 4), build


def _run_tasks(
    function: int, count: int, block: int, threads: int, scratch: int, scratch_size: int
) -> None:
    """Each thread does its own partition of the tasks, and then helps slower cores with theirs.

    `block` holds a counter for each partition, and then the arguments.
    """
    for thread in numba.prange(threads):
        for offset in range(threads):
            partition = (np.int64(thread) + offset) % threads
            first, stop = count * partition // threads, count * (partition + 1) // threads
            task_index = first + _atomic_increment(block + partition * COUNTER_STRIDE)
            while task_index < stop:
                _call_task(
                    function,
                    task_index,
                    scratch + thread * scratch_size,
                    block + threads * COUNTER_STRIDE,
                )
                task_index = first + _atomic_increment(block + partition * COUNTER_STRIDE)


def _task_entry(task_index: int, scratch: int, arguments: int) -> None:
    task(task_index, scratch, *unpack(arguments, 0))  # type: ignore[name-defined]  # noqa: F821


def _compile_template(
    template: Any, name: str, names: dict[str, Any], arity: int, **options: Any
) -> Any:
    """Numba cannot cache a closure, so what varies goes among the globals of a renamed copy."""
    function = FunctionType(template.__code__, globals() | names)
    function.__qualname__ = name + _SOURCE_DIGEST
    signature = (types.int64,) * arity
    return compile_function(function, signature, **options).overloads[signature]


@cache
def _get_scratch(floats: int) -> Tensor:
    return torch.empty(floats, dtype=torch.float32, device="cpu")


@cache
def _get_launcher() -> Any:
    # Starting Numba's threads would fix multiprocessing's start method to get a lock, and reset
    # torch's thread count in the thread that does it.
    parallel._backend_init_process_lock = nullcontext()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(numba.get_num_threads).result()
    return _compile_template(_run_tasks, "share", {}, 6, parallel=True)


class Kernel:
    """Decorates `task(task_index, scratch, *arguments)`, which does one task of a job.

    Its arguments are annotated as int, float or Image. `scratch` is the thread's own memory. Since
    the tasks do not depend on the number of threads, neither does the result.
    """

    def __init__(self, task: Function) -> None:
        self._task = task
        parameters = list(inspect.signature(task).parameters.values())
        self._argument_types = [parameter.annotation for parameter in parameters[2:]]
        codes = {int: "q", float: "d", Image: f"{len(Image._fields)}q"}
        self._layout = struct.Struct(
            "".join(codes[value_type] for value_type in self._argument_types)
        )

    @cached_property
    def _address(self) -> int:
        unpack = _make_tuple_reader(
            types.Tuple([_TYPES[value_type] for value_type in self._argument_types])
        )
        names = {"task": kernel_function(self._task), "unpack": unpack}
        name = self._task.__module__.rpartition(".")[2] + self._task.__name__
        # The machine code lives as long as this does.
        self._code = code = _compile_template(_task_entry, name, names, 3, no_cpython_wrapper=True)
        return code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)

    def __call__(self, count: int, *arguments: Any, scratch: int = 0) -> None:
        """Run the tasks 0 to `count` - 1. Each has at least 1024 + `scratch` floats."""
        flat = [
            x
            for argument in arguments
            for x in (argument if type(argument) is Image else [argument])
        ]
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        block = array("q", bytes(4 * COUNTER_STRIDE * threads) + self._layout.pack(*flat))
        scratch_size = 2 ** (scratch + 1024).bit_length()
        with _LAUNCH_LOCK:
            memory = _get_scratch(threads * scratch_size)
            launcher = _get_launcher()
            numba.set_num_threads(threads)
            launcher.entry_point(
                self._address,
                count,
                block.buffer_info()[0] // 4,
                threads,
                get_address(memory),
                scratch_size,
            )
