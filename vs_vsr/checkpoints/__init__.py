"""Model files: ours, and third parties'."""

from pathlib import Path

import safetensors
from pydantic import ValidationError

from vs_vsr.utils.errors import VsrError, summarize_error

from . import key_mappings, native, unpickle
from .model import Mode, Model, ModelDescriptor, format_validation_error
from .native import save_model
from .registry import ENTRIES, MAX_MODEL_BYTES, locate_model, resolve_model_name

__all__ = ["Mode", "Model", "ModelDescriptor", "get_architecture", "load_model", "save_model"]


def load_model(model: str) -> Model:
    """Load a model by name or path. No code in the file is run."""
    name = resolve_model_name(model)
    path, entry = locate_model(name), ENTRIES.get(name)
    try:
        loaded = _read_model_file(path)
        is_reversed = entry and entry.mode != loaded.description.mode
        return loaded.reverse_precursor() if is_reversed else loaded
    except VsrError as error:
        reason = str(error)
    except ValidationError as error:
        reason = f"{format_validation_error(error)}; choose another"
    except Exception as error:  # A damaged file can make the readers raise anything at all.
        reason = f"it is damaged or cut short ({summarize_error(error)}); fetch it again"
    raise VsrError(f"cannot use model {str(path)!r}: {reason}")


def get_architecture(model: str) -> str:
    """Of a named model, this is known without its weights."""
    entry = ENTRIES.get(resolve_model_name(model))
    return entry.architecture if entry else load_model(model).description.architecture


def _read_model_file(path: Path) -> Model:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise VsrError(
            f"it is larger than the limit of {MAX_MODEL_BYTES >> 30} GiB; choose another"
        )
    with path.open("rb") as file:
        header = file.read(9)
    if not header:
        raise VsrError("it is empty; fetch it again")
    if header.startswith((b"PK\x03\x04", b"\x80")) and header[8:] != b"{":
        return Model.assemble(*key_mappings.convert_state_dict(unpickle.read_tensors(path)))
    if header[8:] != b"{":
        if header.lstrip().startswith(b"<"):
            raise VsrError("it is a web page; fetch the file that the page leads to")
        raise VsrError("it is not a safetensors or torch file; choose another")
    with safetensors.safe_open(path, "pt") as tensors:
        description = native.read_descriptor(tensors.metadata() or {})
        weights = {key: tensors.get_tensor(key) for key in tensors.keys()}  # noqa: SIM118
    if description is None:
        description, weights = key_mappings.convert_state_dict(weights)
    return Model.assemble(description, weights)
