"""ONNX Runtime's WebGPU provider: a plugin that runs on Vulkan, Direct3D 12 or Metal."""

import threading
from functools import cache
from importlib import util
from typing import Any

from vs_vsr.utils.errors import VsrError

from . import adapters
from .runtime import import_runtime, override_environment

PROVIDER_OPTIONS = {
    "powerPreference": "high-performance",  # This sets the order of `adapterIndex`.
    "enableInt64": "1",  # Without it, index arithmetic runs on the host.
    "enableMatmulFp32Accumulation": "1",
}
# The provider has one device for the process, which is not thread-safe in every runtime version.
DEVICE_LOCK = threading.RLock()
_WARNING, _ERROR = 2, 3  # ONNX Runtime's log severities
_active_index: int | None = None


def is_installed() -> bool:
    return all(util.find_spec(name) for name in ("onnxruntime_ep_webgpu", "wgpu"))


def get_adapter(index: int) -> adapters.Adapter:
    """The adapter that `webgpu:index` names, or an error if this process cannot use it."""
    if not is_installed():
        raise VsrError("the WebGPU provider is not installed; install vs_vsr with the extra webgpu")
    available = adapters.list_adapters()
    if not available:
        raise VsrError(
            f"WebGPU finds no {adapters.GRAPHICS_API} adapter; install or update the GPU's driver "
            "(on Linux, its Vulkan driver and libvulkan.so.1)"
        )
    if index >= len(available):
        choices = ", ".join(f"webgpu:{i} ({each.name})" for i, each in enumerate(available))
        raise VsrError(f"there is no device 'webgpu:{index}'; choose from {choices}")
    if _active_index not in (None, index):
        raise VsrError(
            f"this process already uses webgpu:{_active_index}, and WebGPU allows it one adapter; "
            f"use webgpu:{index} in another process"
        )
    return available[index]


@cache
def _register_provider() -> Any:
    """Load the plugin, and return its entry among the runtime's devices."""
    import onnxruntime_ep_webgpu as plugin

    runtime = import_runtime()
    # Without the variable, the plugin offers nothing where the runtime's own hardware scan finds no
    # GPU, as in containers. `adapterIndex` still selects the adapter. Setting it logs a warning.
    runtime.set_default_logger_severity(_ERROR)
    with override_environment("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1"):
        runtime.register_execution_provider_library("vs_vsr_webgpu", plugin.get_library_path())
    runtime.set_default_logger_severity(_WARNING)
    return next(d for d in runtime.get_ep_devices() if d.ep_name == plugin.get_ep_name())


def create_session(graph: bytes, index: int, options: Any, planar: bool) -> Any:
    global _active_index
    with DEVICE_LOCK:
        provider_options = PROVIDER_OPTIONS | {"adapterIndex": str(index), "preserveDevice": "1"}
        provider_options["preferredLayout"] = "NCHW" if planar else "NHWC"
        options.add_provider_for_devices([_register_provider()], provider_options)
        session = import_runtime().InferenceSession(graph, options, enable_fallback=0)
        _active_index = index
        return session
