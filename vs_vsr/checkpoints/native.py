"""Our own model file: safetensors, with the description in its metadata."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch

from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import atomic_write

from .model import Model, ModelDescriptor

FORMAT_VERSION = "3"
READABLE_VERSIONS = ("1", "2", FORMAT_VERSION)  # Options that a version lacks are off by default.


def save_model(model: Model, path: Path, dtype: torch.dtype = torch.float16) -> None:
    weights = {k: v.to("cpu", dtype).contiguous() for k, v in model.network.state_dict().items()}
    metadata = {
        "vs_vsr_format": FORMAT_VERSION,
        "description": model.description.model_dump_json(exclude_none=True),
    }
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(weights, metadata))


def read_descriptor(metadata: dict[str, str]) -> ModelDescriptor | None:
    """None if the file is a third party's."""
    version = metadata.get("vs_vsr_format")
    if version is None:
        return None
    if version not in READABLE_VERSIONS:
        raise VsrError(
            f"its format version is {version[:20]!r}, which needs a newer vs_vsr; upgrade"
        )
    return ModelDescriptor.model_validate_json(metadata.get("description", ""))
