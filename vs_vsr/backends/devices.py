"""List torch's devices, probe them, and query their properties."""

import re
import shutil
import threading
import warnings
from functools import cache

import torch
import torch.nn.functional as F

from vs_vsr.utils.errors import VsrError, summarize_error

from .memory import is_out_of_memory
from .target import CPU_AS_GPU

SIMULATED_GPU_BYTES = 8 << 30  # the memory size that `CPU_AS_GPU` reports
BUILDS_URL = "pytorch.org/get-started/locally"

MPS_LOCK = threading.RLock()  # MPS is not thread-safe.


def list_gpus() -> list[str]:
    """The GPUs that torch detects, the preferred first. It may be unable to use some."""
    with warnings.catch_warnings(action="ignore"):
        counts = {"cuda": torch.cuda.device_count(), "xpu": torch.xpu.device_count()}
    gpus = [
        f"{device_type}:{index}" for device_type, count in counts.items() for index in range(count)
    ]
    return gpus + ["mps"] * torch.backends.mps.is_available()


def _run_probe(device: str) -> None:
    """Run the kinds of operator that the networks need. Some libraries load only then."""
    x = torch.ones(1, 2, 2, 2, device=device)
    sampled = F.grid_sample(F.conv2d(x, x, padding=1), x, "bicubic", "border", False)
    F.embedding_bag(x[0, 0].long(), sampled[0, 0], mode="sum", per_sample_weights=x[0, 0]).cpu()


def _suggest_remedy(device: str, error: Exception) -> str:
    if device.startswith("cuda") and torch.version.cuda:
        if not torch.cuda.is_available():
            return (
                f"its driver is too old for this torch's CUDA {torch.version.cuda}, or is not "
                "running; update the NVIDIA driver, or install an older CUDA build from "
                f"{BUILDS_URL}"
            )
        major, minor = torch.cuda.get_device_capability(device)
        capabilities = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
        if 10 * major + minor < min(capabilities, default=0):
            return (
                f"the {torch.cuda.get_device_name(device)} is too old for this build of torch; "
                f"install its CUDA 12.6 build from {BUILDS_URL}"
            )
    return f"{summarize_error(error)}; update its driver, or install its build from {BUILDS_URL}"


@cache
def probe_device(gpu: str) -> str | None:
    """None if a listed GPU works, and otherwise one line with the remedy."""
    with warnings.catch_warnings(action="ignore"):  # They repeat the error, at length.
        try:
            _run_probe(gpu)
        except Exception as error:
            # The amount of free memory must not decide which device runs a clip.
            if not is_out_of_memory(error):
                return f"torch cannot use {gpu}: {_suggest_remedy(gpu, error)}"
    return None


def list_working_gpus() -> list[str]:
    return [gpu for gpu in list_gpus() if not probe_device(gpu)]


def _diagnose_build() -> str | None:
    if torch.version.cuda or torch.version.hip or not shutil.which("nvidia-smi"):
        return None
    return (
        f"an NVIDIA driver is installed, but this torch has no CUDA; "
        f"install a CUDA build from {BUILDS_URL}"
    )


def select_default_device() -> tuple[str, str | None]:
    """The first GPU that works or else the CPU, and why a GPU was skipped, if one was."""
    first_problem = _diagnose_build()
    for gpu in list_gpus():
        if not (problem := probe_device(gpu)):
            return gpu, first_problem
        first_problem = first_problem or problem
    return "cpu", first_problem


def resolve_torch_device(name: str) -> torch.device:
    """The device that `name` denotes, after a successful probe."""
    if name in ("cpu", "auto"):
        return torch.device(name if name == "cpu" else select_default_device()[0])
    indexed_name, gpus = re.sub("^(cuda|xpu)$", r"\1:0", name), list_gpus()
    if indexed_name not in gpus:
        raise VsrError(
            (name.startswith("cuda") and _diagnose_build())
            or f"torch cannot use device {name!r} here; choose from {', '.join([*gpus, 'cpu'])}"
        )
    if problem := probe_device(indexed_name):
        raise VsrError(problem)
    return torch.device(indexed_name)


def get_tensor_device(device: str) -> torch.device:
    return torch.device("cpu" if device == CPU_AS_GPU else device)


def get_device_name(device: str) -> str | None:
    if get_tensor_device(device).type not in ("cuda", "xpu"):
        return None
    return torch.get_device_module(device).get_device_name(device)


def get_total_memory(device: str) -> int:
    if device == CPU_AS_GPU:
        return SIMULATED_GPU_BYTES
    if device == "mps":
        return torch.mps.recommended_max_memory()
    return torch.get_device_module(device).get_device_properties(device).total_memory


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
