"""ONNX Runtime's execution providers, by the names that `device` gives them."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

import numpy as np

from vs_vsr.backends.target import CPU_AS_GPU, parse_device
from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.files import get_cache_directory

from . import webgpu
from .runtime import import_runtime, override_environment

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    CPU_AS_GPU: "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "trt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
    "dml": "DmlExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
REMEDIES = {
    "cuda": "it needs NVIDIA driver 580 or later, and cuDNN for CUDA 13 (nvidia-cudnn-cu13, which "
    "torch's default build brings); with torch's CUDA 12 build, use backend='torch'",
    "trt": "it needs NVIDIA driver 580 or later; install vs_vsr with the extra trt",
}
RUNTIME_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml")


def list_installed_packages() -> list[str]:
    return [name for name in RUNTIME_PACKAGES if any(metadata.distributions(name=name))]


def diagnose_install() -> str | None:
    """None if ONNX Runtime is usable, and otherwise one line with the cause and the remedy."""
    packages = list_installed_packages()
    if len(packages) > 1:
        return (
            f"{' and '.join(packages)} are both installed, and break each other; "
            "uninstall both, then install one"
        )
    if not packages or not util.find_spec("onnx"):
        return (
            "ONNX Runtime is not installed; "
            "install vs_vsr with the extra webgpu, ort, ort-gpu or ort-dml"
        )
    return None


def list_device_types() -> list[str]:
    """Those whose provider is installed. `probe_device` says whether one works."""
    providers = import_runtime().get_available_providers()
    return [
        device_type
        for device_type, provider in PROVIDERS.items()
        if (webgpu.is_installed() if device_type == "webgpu" else provider in providers)
        and device_type != CPU_AS_GPU
    ]


def get_memory_location(device: str) -> tuple[str, int]:
    """Where tensors stay between stages. DirectML can allocate them on adapter 0 only."""
    device_type, index = parse_device(device)
    if device_type in ("cuda", "trt"):
        return "cuda", index
    has_allocator = device_type == "webgpu" or (device_type, index) == ("dml", 0)
    return (device_type if has_allocator else "cpu"), 0


def _get_engine_directory(graph: bytes, shape: Sequence[int]) -> Path:
    """TensorRT identifies a cached engine by tensor names, and would run another's weights."""
    digest = hashlib.sha256(graph + repr([*shape]).encode()).hexdigest()
    return get_cache_directory("trt") / digest[:24]


@cache
def _load_nvidia_libraries(device_type: str) -> None:
    """Load the libraries that pip installed, which are outside the dynamic linker's path."""
    with redirect_stdout(io.StringIO()):  # It prints, and stdout may be the video.
        import_runtime().preload_dlls()
    if device_type == "trt":
        with suppress(ModuleNotFoundError):  # A system-wide TensorRT needs no preloading.
            import_module("tensorrt_libs")


def _get_provider_chain(
    graph: bytes, device: str, shape: Sequence[int]
) -> list[tuple[str, dict[str, Any]]]:
    """Providers and their options, in order of priority."""
    device_type, index = parse_device(device)
    chain: dict[str, dict[str, Any]] = {device_type: {}}
    if device_type == "trt":
        (directory := _get_engine_directory(graph, shape)).mkdir(parents=True, exist_ok=True)
        engine_cache = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(directory)}
        chain["trt"] = {"device_id": index, **engine_cache}
    if device_type in ("cuda", "trt"):
        _load_nvidia_libraries(device_type)
        chain["cuda"] = {"device_id": index, "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0}
    if device_type == "dml":
        chain["dml"] = {"device_id": index}
    if device_type == "coreml":
        chain["coreml"] = {"ModelFormat": "MLProgram"}
    return [(PROVIDERS[name], options) for name, options in chain.items()]


def create_session(
    graph: bytes, device: str, shape: Sequence[int], thread_count: int = 1, planar: bool = False
) -> Any:
    """A session on `device` for a first input of `shape`. It never falls back to the CPU.

    With `planar`, WebGPU does not transpose tensors to channels last around each convolution.
    """
    runtime, (device_type, index) = import_runtime(), parse_device(device)
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors come as exceptions.
    options.intra_op_num_threads = thread_count
    options.enable_mem_pattern = device_type != "dml"
    # Each session has its own threads, which must not spin while another session runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for name, size in zip(("height", "width"), shape[2:], strict=False):
        options.add_free_dimension_override_by_name(name, size)
    if device_type == "webgpu":
        session = webgpu.create_session(graph, index, options, planar)
    else:
        chain = _get_provider_chain(graph, device, shape)
        # The TensorRT provider has no `use_tf32` option. It builds its engine in this call.
        no_tf32 = override_environment("NVIDIA_TF32_OVERRIDE", "0")
        with no_tf32 if device_type == "trt" else nullcontext():
            session = runtime.InferenceSession(graph, options, chain, enable_fallback=0)
    if session.get_providers()[0] != PROVIDERS[device_type]:
        raise VsrError(f"it could not load the libraries of {PROVIDERS[device_type]}")
    return session


@cache
def probe_device(device: str) -> str | None:
    """None if `device` works, and otherwise one line with the cause and the remedy.

    The probe is a convolution, because cuDNN loads only when one runs.
    """
    import onnx.parser

    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> '
        "probe (float[1,1,1,1] x) => (float[1,1,1,1] y) { y = Conv(x, x) }"
    )
    try:
        with webgpu.DEVICE_LOCK:
            session = create_session(graph.SerializeToString(), device, ())
            session.run(None, {"x": np.ones((1, 1, 1, 1), np.float32)})
    except Exception as error:  # Each provider has exception types of its own.
        remedy = REMEDIES.get(parse_device(device)[0], "update the GPU's driver")
        return f"ONNX Runtime cannot use device {device!r} ({summarize_error(error)}); {remedy}"
    return None


def check_device(device: str) -> None:
    """Raise an error with the remedy unless ONNX Runtime works on `device`."""
    device_type, index = parse_device(device)
    if device_type == "webgpu":
        webgpu.get_adapter(index)
    if problem := diagnose_install():
        raise VsrError(problem)
    if device_type not in [*list_device_types(), CPU_AS_GPU]:
        raise VsrError(
            f"ONNX Runtime cannot use device {device!r} here; choose from "
            f"{', '.join(list_device_types())}, or run `vs-vsr info` to see why"
        )
    if device != "cpu" and (problem := probe_device(device)):
        raise VsrError(problem)


def list_working_devices() -> list[str]:
    """The device types that pass `check_device` at index 0."""
    working = []
    for device_type in [] if diagnose_install() else list_device_types():
        with suppress(VsrError):
            check_device(device_type)
            working.append(device_type)
    return working
