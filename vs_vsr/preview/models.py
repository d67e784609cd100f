"""The models that the page offers, and the filter that a choice among them gives."""

from dataclasses import dataclass

from vs_vsr.checkpoints.registry import ENTRIES, list_bundled_models, resolve_model_name
from vs_vsr.render.job import FilterSpec
from vs_vsr.utils.errors import VsrError

from .requests import Variant

OVSR_DEFAULTS = {"mode": None, "length": None, "warmup": None}


@dataclass(frozen=True)
class ModelOption:
    name: str
    architecture: str
    has_mode: bool
    has_strength: bool


def get_initial_variant(filter: FilterSpec) -> Variant:
    name = resolve_model_name(filter.settings.model, filter.name, filter.settings.mode)
    return Variant.model_validate(filter.get_arguments() | {"model": name})


def list_model_options(filter: FilterSpec) -> dict[str, ModelOption]:
    """The bundled models and the command line's. The page can name no other file."""
    options = {}
    for name in (*list_bundled_models(), get_initial_variant(filter).model):
        entry = ENTRIES.get(name)
        architecture, mode = (entry.architecture, entry.mode) if entry else (filter.name, None)
        is_default = name == resolve_model_name(None, architecture, mode)
        has_mode = architecture == "OVSR" and mode is None
        options[name] = ModelOption(name, architecture, has_mode, not is_default)
    return options


def apply_variant(
    filter: FilterSpec, variant: Variant, options: dict[str, ModelOption]
) -> FilterSpec:
    if not (option := options.get(variant.model)):
        raise VsrError(f"model {variant.model!r} is not offered; start the preview with --model")
    overrides = variant.model_dump() | (OVSR_DEFAULTS if option.architecture == "TDAN" else {})
    return FilterSpec(option.architecture, filter.override(**overrides).settings)
