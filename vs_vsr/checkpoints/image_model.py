"""Users' single-image models: checkpoints that spandrel knows, and ONNX files."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from vs_vsr.utils.errors import VsrError, summarize_error

ONNX_EXTENSION = ".onnx"
ONNX_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
PROBE_SIZE = 64
SPANDREL_REMEDY = 'spandrel: run `pip install "vs_vsr[community]"`'


class MissingSpandrelError(VsrError):
    pass


@dataclass(frozen=True)
class ImageModel:
    path: Path
    scale: int
    supports_fp16: bool = False
    descriptor: Any = None  # spandrel's, for a checkpoint
    onnx_graph: bytes | None = None
    has_controls = False

    def compute_digest(self) -> str:
        """The SHA-256 of the file. Unfinished renders store it."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def load_image_model(path: Path) -> ImageModel:
    """No code in the file is run."""
    try:
        return _load_onnx(path) if path.suffix.lower() == ONNX_EXTENSION else _load_checkpoint(path)
    except MissingSpandrelError:
        raise
    except VsrError as error:
        reason = str(error)
    except Exception as error:  # A damaged file can make the readers raise anything at all.
        reason = f"it is damaged, or holds more than tensors ({summarize_error(error)[:120]})"
    raise VsrError(f"cannot use model {str(path)!r}: {reason}")


def _load_checkpoint(path: Path) -> ImageModel:
    try:
        import spandrel
    except ImportError:
        raise MissingSpandrelError(f"model {str(path)!r} needs {SPANDREL_REMEDY}") from None
    # spandrel's own reader would run a TorchScript file.
    if path.suffix.lower() == ".safetensors":
        state_dict = safetensors.torch.load_file(path)
    else:
        state_dict = torch.load(path, "cpu", weights_only=True)
    try:
        with torch.random.fork_rng([]):  # It initializes the weights before it loads them.
            descriptor = spandrel.ModelLoader().load_from_state_dict(state_dict)
    except spandrel.UnsupportedModelError:
        raise VsrError("spandrel does not know its architecture; try an ONNX export") from None
    if not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise VsrError("it is an inpainting model, which needs a mask; choose another")
    _check_channels(descriptor.input_channels, descriptor.output_channels)
    descriptor.eval().model.requires_grad_(False)
    return ImageModel(path, descriptor.scale, descriptor.supports_half, descriptor)


def _load_onnx(path: Path) -> ImageModel:
    """Only a run can tell the scale, so the model runs once on a small image."""
    try:
        import onnxruntime
    except ImportError:
        raise VsrError('it needs ONNX Runtime; run `pip install "vs_vsr[ort]"`') from None
    graph, options = path.read_bytes(), onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors come as exceptions.
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    image, *other_inputs = session.get_inputs()
    is_image = len(image.shape) == 4 and image.type in ONNX_DTYPES
    if other_inputs or session.get_outputs()[1:] or not is_image:
        raise VsrError("it must have one float image as its input, and one output; choose another")
    if any(isinstance(side, int) for side in image.shape[2:]):
        raise VsrError(f"its input has the fixed shape {image.shape}; export it with dynamic axes")
    _check_channels(image.shape[1] if isinstance(image.shape[1], int) else 3, 3)
    probe = np.zeros((1, 3, PROBE_SIZE, PROBE_SIZE), ONNX_DTYPES[image.type])
    _, channels, height, width = session.run(None, {image.name: probe})[0].shape
    _check_channels(3, channels)
    if height != width or width % PROBE_SIZE:
        raise VsrError(f"it turns {PROBE_SIZE}×{PROBE_SIZE} into {width}×{height}; choose another")
    return ImageModel(path, width // PROBE_SIZE, onnx_graph=graph)


def _check_channels(input_channels: int, output_channels: int) -> None:
    if (input_channels, output_channels) != (3, 3):
        raise VsrError(
            f"it turns {input_channels} channels into {output_channels}; choose an RGB model"
        )
