"""The machine's graphics adapters. ONNX Runtime takes an adapter's index but cannot describe it.

wgpu enumerates them, in a subprocess: its instance options are process-wide, and a faulty graphics
driver must not crash a filter that would run on the CPU.
"""

import json
import subprocess
import sys
from functools import cache
from typing import NamedTuple

# The graphics API of ONNX Runtime's WebGPU provider, by platform. DirectML also uses DX12.
GRAPHICS_API = {"win32": "DX12", "darwin": "Metal"}.get(sys.platform, "Vulkan")
# The order in which the WebGPU provider numbers adapters, for the high-performance preference.
ADAPTER_TYPES = ("DiscreteGPU", "IntegratedGPU", "CPU", "Unknown")


class Adapter(NamedTuple):
    system_index: int  # In the graphics API's own order, which is DirectML's `device_id`.
    name: str
    adapter_type: str
    max_tensor_bytes: int
    has_fp16: bool

    @property
    def is_software(self) -> bool:
        return self.adapter_type == "CPU"


def _enumerate_adapters() -> list[Adapter]:
    from wgpu import gpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    set_instance_extras(backends=[GRAPHICS_API])
    return [
        Adapter(
            index,
            adapter.info["device"],
            adapter.info["adapter_type"],
            adapter.limits["max-storage-buffer-binding-size"],
            "shader-f16" in adapter.features,
        )
        for index, adapter in enumerate(gpu.enumerate_adapters_sync())
    ]


def sort_adapters(adapters: list[Adapter]) -> list[Adapter]:
    return sorted(adapters, key=lambda adapter: ADAPTER_TYPES.index(adapter.adapter_type))


@cache
def list_adapters() -> list[Adapter]:
    """The fastest type first, so that `webgpu:N` is item N. Empty if the enumeration fails."""
    # Running the file by its path imports neither the package nor torch.
    process = subprocess.run(
        [sys.executable, "-P", __file__], stdin=subprocess.DEVNULL, capture_output=True
    )
    rows = [] if process.returncode else json.loads(process.stdout.splitlines()[-1])
    return sort_adapters([Adapter(*row) for row in rows])


if __name__ == "__main__":
    sys.stdout.write(f"\n{json.dumps(_enumerate_adapters())}")  # A driver may have printed first.
