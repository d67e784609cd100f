"""Resolve `backend`, `device`, `fp16` and `compile` to a target, by fixed rules and no timing."""

import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from vs_vsr.checkpoints import Model
from vs_vsr.utils.errors import VsrError

from . import devices
from .onnx import adapters, providers, webgpu
from .target import CPU_AS_GPU, Target, parse_device

DEVICE_PATTERN = rf"auto|cpu|{CPU_AS_GPU}|mps|coreml|(cuda|xpu|webgpu|trt|dml)(:\d{{1,3}})?"
ORT_ONLY_DEVICE_TYPES = ("webgpu", "trt", "dml", "coreml")


def _make_torch_target(model: Model | None, name: str, fp16: bool | None, compile: bool) -> Target:
    device = name if name == CPU_AS_GPU else str(devices.resolve_torch_device(name))
    is_gpu = device != "cpu"
    # On a CPU, fp16 only saves memory, and the papers' networks keep their exact results.
    use_fp16 = (is_gpu or bool(model and model.description.sizes.base)) if fp16 is None else fp16
    dtype = torch.float16 if use_fp16 else torch.float32
    compile = compile and device not in ("cpu", "mps")
    return Target("torch", device, dtype, compile, devices.get_device_name(device))


def _make_webgpu_target(index: int, fp16: bool | None) -> Target:
    adapter = webgpu.get_adapter(index)
    if fp16 and not adapter.has_fp16:
        raise VsrError(f"webgpu:{index} ({adapter.name}) has no fp16 shaders; omit fp16=True")
    dtype = torch.float16 if adapter.has_fp16 and fp16 is not False else torch.float32
    return Target(
        "ort",
        f"webgpu:{index}",
        dtype,
        name=adapter.name,
        max_tensor_bytes=adapter.max_tensor_bytes,
    )


def _make_ort_target(device: str, fp16: bool | None) -> Target:
    providers.check_device(device)
    device_type, index = parse_device(device)
    if device_type == "webgpu":
        return _make_webgpu_target(index, fp16)
    name = "with bicubic sampling on the CPU" if device_type == "coreml" else None
    if device_type == "dml":
        name = {each.system_index: each.name for each in adapters.list_adapters()}.get(index)
    dtype = torch.float32 if device == "cpu" or fp16 is False else torch.float16
    return Target("ort", device, dtype, name=name)


def _iterate_ort_gpus() -> Iterator[str]:
    """The GPUs that "auto" tries, in order: never TensorRT, CoreML or a software adapter."""
    packages = providers.list_installed_packages()
    if "onnxruntime-gpu" in packages:
        yield "cuda"
    if not webgpu.is_installed() and "onnxruntime-directml" not in packages:
        return
    available = adapters.list_adapters()
    if webgpu.is_installed() and available and not available[0].is_software:
        yield "webgpu"
    if "onnxruntime-directml" in packages and not (available and available[0].is_software):
        yield f"dml:{available[0].system_index if available else 0}"


def _select_auto_target(
    model: Model | None, backend: str, fp16: bool | None, compile: bool
) -> Target:
    device, problem = ("cpu", None) if backend == "ort" else devices.select_default_device()
    for gpu in _iterate_ort_gpus() if device == "cpu" and backend != "torch" else ():
        try:
            return replace(_make_ort_target(gpu, fp16), problem=None if gpu == "cuda" else problem)
        except VsrError as error:
            problem = problem or str(error)
    if backend == "ort":
        return replace(_make_ort_target("cpu", fp16), problem=problem)
    return replace(_make_torch_target(model, device, fp16, compile), problem=problem)


def select_target(
    model: Model | None, backend: str, device: str, fp16: bool | None, compile: bool = False
) -> Target:
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise VsrError(
            f"device={device!r} is unknown; "
            "give auto, cpu, cuda, cuda:N, xpu, mps, webgpu, webgpu:N, trt, dml or coreml"
        )
    if device == "auto":
        return _select_auto_target(model, backend, fp16, compile)
    device_type = parse_device(device)[0]
    if backend == "ort" or (backend == "auto" and device_type in ORT_ONLY_DEVICE_TYPES):
        return _make_ort_target(device, fp16)
    try:
        return _make_torch_target(model, device, fp16, compile)
    except VsrError:
        has_cuda_provider = "onnxruntime-gpu" in providers.list_installed_packages()
        if backend == "auto" and device_type == "cuda" and has_cuda_provider:
            return _make_ort_target(device, fp16)
        raise
