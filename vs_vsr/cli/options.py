"""The filters' arguments as command-line options, declared once for every subcommand."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from vs_vsr import api
from vs_vsr.filters.settings import Settings
from vs_vsr.render.job import FilterSpec
from vs_vsr.utils.errors import VsrError

FILTER_LABELS = {"OVSR": "OVSR", "TDAN": "TDAN", "Model": "a single-image model"}
FILTER_PARAMETERS = {
    name: inspect.signature(getattr(api, name)).parameters for name in FILTER_LABELS
}


def _make_option(help: str) -> Any:
    return Option(help=help, rich_help_panel="Filter", show_default=False)


def _check_arguments(spec: FilterSpec) -> None:
    if extra := spec.settings.model_fields_set - FILTER_PARAMETERS[spec.name].keys():
        argument = min(extra)
        owner = next(name for name in FILTER_LABELS if argument in FILTER_PARAMETERS[name])
        raise VsrError(
            f"--{argument.replace('_', '-')} is for {FILTER_LABELS[owner]}; leave it out with "
            f"{FILTER_LABELS[spec.name]}"
        )


@dataclass(frozen=True)
class FilterSelection:
    """The validated filter options. Resolving `filter` may load the model, and so import torch."""

    requested_name: str | None
    settings: Settings
    devices: tuple[str, ...]

    @cached_property
    def filter(self) -> FilterSpec:
        name, model, model_scale = self.requested_name, self.settings.model, None
        if model:
            from vs_vsr.checkpoints.registry import is_model_name
            from vs_vsr.filters.model_selection import identify_model

            if not name:
                name, model_scale = identify_model(model)
            if not is_model_name(model):  # Workers have another working directory.
                model = str(Path(model).expanduser().absolute())
        spec = FilterSpec(name or "OVSR", self.settings).override(model=model)
        _check_arguments(spec)
        has_size = self.settings.scale or self.settings.width or self.settings.height
        return spec if has_size or not model_scale else spec.override(scale=model_scale)

    @property
    def name(self) -> str:
        return self.filter.name

    def bind_device(self) -> FilterSpec:
        if self.devices[1:]:
            raise VsrError("this command runs on one device; give --device once")
        return self.filter.override(device=self.devices[0])

    def get_arguments(self) -> dict[str, Any]:
        return self.bind_device().get_arguments()


def _parse_size(option: str, text: str) -> list[int | None]:
    if not re.fullmatch(r"\d+[x×X]\d*|[x×X]?\d+", text):
        raise VsrError(f"{option} {text!r} is invalid; give a size like 1920x1080")
    return [int(side) if side else None for side in re.split("[x×X]", text)]


def _parse_filter_options(
    filter: Annotated[
        Literal["ovsr", "tdan"] | None, _make_option("The model's network, or else ovsr.")
    ] = None,
    mode: Annotated[
        Literal["global", "local"] | None, _make_option("OVSR's mode; global by default.")
    ] = None,
    model: Annotated[str | None, _make_option("A bundled model's name, or a model file.")] = None,
    sharpen: Annotated[
        float | None, _make_option("From 0 to 1; estimated from the source by default.")
    ] = None,
    denoise: Annotated[
        float | None, _make_option("From 0 to 1; 0 by default, which keeps grain.")
    ] = None,
    strength: Annotated[
        float | None, _make_option("From 0, the default model, to 1, which is --model itself.")
    ] = None,
    stabilize: Annotated[
        float | None, _make_option("From 0 to 1, for a single-image model; 1 by default.")
    ] = None,
    correct_colour: Annotated[
        bool | None, _make_option("Undo a single-image model's colour shifts; on by default.")
    ] = None,
    scale: Annotated[float | None, _make_option("The scale factor; 4 by default.")] = None,
    size: Annotated[
        str | None, _make_option("1920x1080, or 1920x or x1080 to keep the aspect ratio.")
    ] = None,
    length: Annotated[
        int | None, _make_option("Frames in one of OVSR's blocks; 0 is the whole shot.")
    ] = None,
    warmup: Annotated[
        int | None, _make_option("Frames that OVSR runs before it enters a block.")
    ] = None,
    sc: Annotated[
        bool | None, _make_option("Reset the state at scene cuts; on by default.")
    ] = None,
    sc_threshold: Annotated[
        float | None, _make_option("From 0 to 1; lower finds more cuts.")
    ] = None,
    recenter: Annotated[bool | None, _make_option("Undo the shift of an off-centre model.")] = None,
    tile: Annotated[str | None, _make_option("512 or 640x360, to save device memory.")] = None,
    tile_pad: Annotated[int | None, _make_option("Pixels of context around each tile.")] = None,
    backend: Annotated[Literal["auto", "torch", "ort"] | None, _make_option("The runtime.")] = None,
    device: Annotated[
        list[str] | None, _make_option("cpu, cuda, cuda:1, xpu, mps, webgpu, trt, dml or coreml.")
    ] = None,
    fp16: Annotated[bool | None, _make_option("16-bit states, and on a GPU 16-bit layers.")] = None,
    compile: Annotated[
        bool | None, _make_option("On a GPU, use CUDA graphs and torch.compile.")
    ] = None,
) -> FilterSelection:
    arguments = {k: v for k, v in locals().items() if k not in ("filter", "size", "device")}
    if size and scale:
        raise VsrError("give --scale or --size, but not both")
    if size:
        sides = _parse_size("--size", size)
        if len(sides) == 1:
            raise VsrError(f"--size {size} could be either side; give {size}x or x{size}")
        arguments |= {"width": sides[0], "height": sides[1]}
    arguments["tile"] = _parse_size("--tile", tile) if tile else None
    return FilterSelection(
        filter and filter.upper(), Settings.from_arguments(arguments), tuple(device or ["auto"])
    )


def with_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options above to a command, which gets them as its keyword `selection`.

    A command that declares some of them itself takes `select_filter` instead, to call with those.
    """
    declared = inspect.signature(command).parameters
    options = inspect.signature(_parse_filter_options).parameters
    shared = {name: parameter for name, parameter in options.items() if name not in declared}

    @wraps(command)
    def run_command(**values: Any) -> None:
        shared_values = {name: values.pop(name) for name in shared}
        if "select_filter" in declared:
            command(**values, select_filter=partial(_parse_filter_options, **shared_values))
        else:
            command(**values, selection=_parse_filter_options(**shared_values))

    parameters = [p for p in declared.values() if p.name not in ("selection", "select_filter")]
    parameters += shared.values()
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command
