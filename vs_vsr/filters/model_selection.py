"""The model that a filter's arguments select."""

from pathlib import Path
from weakref import WeakValueDictionary

from vs_vsr import checkpoints
from vs_vsr.checkpoints import Mode, Model
from vs_vsr.checkpoints.image_model import (
    ONNX_EXTENSION,
    SPANDREL_REMEDY,
    ImageModel,
    MissingSpandrelError,
    load_image_model,
)
from vs_vsr.checkpoints.model import adopt_options
from vs_vsr.checkpoints.registry import ENTRIES, locate_model, resolve_model_name
from vs_vsr.utils.errors import VsrError

from .settings import Settings

# The models that are still referenced, so that a batch of clips loads its model once.
_loaded_models: WeakValueDictionary[object, Model] = WeakValueDictionary()
_loaded_image_models: WeakValueDictionary[object, ImageModel] = WeakValueDictionary()


def _get_file_key(path: Path) -> object:
    stat = path.stat()
    return path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns


def _load_for_mode(architecture: str, name: str, mode: Mode | None) -> Model:
    model = checkpoints.load_model(name)
    descriptor = model.description
    if descriptor.architecture != architecture:
        raise VsrError(f"model {name!r} is for vsr.{descriptor.architecture}; call that filter")
    if not (descriptor.mode and mode and descriptor.mode != mode):
        return model
    if descriptor.bidirectional and name not in ENTRIES:
        return model.reverse_precursor()
    raise VsrError(
        f"model {name!r} was trained for mode={descriptor.mode!r}, not mode={mode!r}; "
        "leave mode out"
    )


def _apply_strength(model: Model, name: str, strength: float) -> Model:
    descriptor = model.description
    faithful_name = resolve_model_name(None, descriptor.architecture, descriptor.mode)
    faithful = checkpoints.load_model(faithful_name)
    is_compatible = adopt_options(faithful.description.sizes, descriptor.sizes) == descriptor.sizes
    if name == faithful_name or not is_compatible:
        raise VsrError(
            f"strength does not apply to model {name!r}; give model='restore', 'animation' or a "
            f"model fine-tuned from {faithful_name!r}, or leave strength out"
        )
    return faithful.interpolate_weights(model, strength)


def choose_model(architecture: str, settings: Settings) -> tuple[Model, Mode | None]:
    """The model, and for OVSR the mode to run it in."""
    name = resolve_model_name(settings.model, architecture, settings.mode)
    key = _get_file_key(locate_model(name)), name, architecture, settings.mode, settings.strength
    if (model := _loaded_models.get(key)) is None:
        model = _load_for_mode(architecture, name, settings.mode)
        if settings.strength not in (None, 1):
            model = _apply_strength(model, name, settings.strength or 0)
        _loaded_models[key] = model
    if (settings.sharpen or settings.denoise) and not model.has_controls:
        raise VsrError(
            f"model {name!r} has no sharpen or denoise; leave them out, or leave model out"
        )
    mode = model.description.mode or settings.mode
    if architecture == "OVSR" and mode is None:
        raise VsrError(f"model {name!r} does not record its mode; give mode='global' or 'local'")
    return model, mode


def choose_image_model(settings: Settings) -> ImageModel:
    if not settings.model:
        raise VsrError("model is required; give the path of a checkpoint or ONNX file")
    path = Path(settings.model).expanduser()
    if not path.is_file():
        raise VsrError(
            f"model {settings.model!r} is not a file; give the path of a checkpoint or ONNX file"
        )
    if (model := _loaded_image_models.get(key := _get_file_key(path))) is None:
        model = _loaded_image_models[key] = load_image_model(path)
    return model


def identify_model(name: str) -> tuple[str, int | None]:
    """The filter that runs model `name`, and its scale if it is a single-image model."""
    if name.lower().endswith(ONNX_EXTENSION):
        return "Model", choose_image_model(Settings(model=name)).scale
    try:
        return checkpoints.get_architecture(name), None
    except VsrError as error:
        try:
            return "Model", choose_image_model(Settings(model=name)).scale
        except MissingSpandrelError:
            raise VsrError(f"{error}. A single-image model needs {SPANDREL_REMEDY}") from None
        except VsrError:
            raise error from None


def uses_estimator(filter_name: str, settings: Settings) -> bool:
    if filter_name == "Model" or settings.sharpen is not None:
        return False
    return choose_model(filter_name, settings)[0].has_controls


def compute_model_digest(filter_name: str, settings: Settings) -> str:
    if filter_name == "Model":
        return choose_image_model(settings).compute_digest()
    return choose_model(filter_name, settings)[0].compute_digest()
