"""The filters' signatures. Importing this does not import torch."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal

import vapoursynth as vs

from vs_vsr.utils import hugepages
from vs_vsr.utils.errors import VsrError


def OVSR(
    clip: vs.VideoNode,
    width: int | None = None,
    height: int | None = None,
    *,
    mode: Literal["global", "local"] | None = None,
    model: str | PathLike[str] | None = None,
    sharpen: float | None = None,
    denoise: float = 0,
    strength: float | None = None,
    scale: float | None = None,
    src_left: float = 0,
    src_top: float = 0,
    src_width: float | None = None,
    src_height: float | None = None,
    format: int | vs.VideoFormat | None = None,
    sc: bool = True,
    sc_threshold: float = 0.3,
    recenter: bool | None = None,
    tile: int | Sequence[int] | None = None,
    tile_pad: int = 24,
    backend: Literal["auto", "torch", "ort"] = "auto",
    device: str = "auto",
    fp16: bool | None = None,
    compile: bool = False,
    length: int = 128,
    warmup: int = 12,
) -> vs.VideoNode:
    """Upscale with a recurrent network.

    A default of `None` follows from the clip, the model or the other arguments, as said below.

    Args:
        clip: Progressive Gray, RGB or YUV of any constant format.
        width: Of the output. Without it, `height` or `scale` decides, and the shape is kept.
        height: Of the output, likewise.
        mode: "global" draws on past and future frames, and "local" looks three frames ahead.
            By default it is the model's own, and "global" if no model is given.
        model: A bundled model's name, or a model file's path. By default, the one for `mode`.
        sharpen: From 0 to 1: how much blur to undo. By default it is estimated from the source.
        denoise: From 0, which keeps grain, to 1: how much noise, halos, smeared colour and
            leftover combing to take out.
        strength: From 0 to 1: how far to go from the default model to `model`, such as "restore"
            or "animation". By default it is 1.
        scale: The enlargement, instead of `width` and `height`. With none of the three, it is 4.
        src_left: The left edge of the part that fills the output, in source pixels.
        src_top: Its top edge.
        src_width: Its width; the clip's by default.
        src_height: Its height; the clip's by default.
        format: Of the output; the clip's by default.
        sc: Start afresh at cuts.
        sc_threshold: From 0 to 1. Lower finds more cuts.
        recenter: Undo the shift of a model trained off centre. By default, the model says.
        tile: Work in tiles of this size, or this width and height, to save device memory.
        tile_pad: Source pixels of context around each tile.
        backend: The runtime.
        device: "auto", "cpu", "cuda", "cuda:N", "xpu", "mps", "webgpu", "trt", "dml" or "coreml".
        fp16: Keep states in 16 bits, and on a GPU run the learned layers so too. By default it
            is on, except for the papers' networks on a CPU.
        compile: On a GPU, fuse each stage's operators with `torch.compile`. It needs Triton.
        length: Frames in a block, after which the state restarts. 0 is the whole shot.
        warmup: Frames that each pass runs before it enters a block.
    """
    return _call_filter("OVSR", locals())


def TDAN(
    clip: vs.VideoNode,
    width: int | None = None,
    height: int | None = None,
    *,
    model: str | PathLike[str] | None = None,
    sharpen: float | None = None,
    denoise: float = 0,
    strength: float | None = None,
    scale: float | None = None,
    src_left: float = 0,
    src_top: float = 0,
    src_width: float | None = None,
    src_height: float | None = None,
    format: int | vs.VideoFormat | None = None,
    sc: bool = True,
    sc_threshold: float = 0.3,
    recenter: bool | None = None,
    tile: int | Sequence[int] | None = None,
    tile_pad: int = 24,
    backend: Literal["auto", "torch", "ort"] = "auto",
    device: str = "auto",
    fp16: bool | None = None,
    compile: bool = False,
) -> vs.VideoNode:
    """Upscale each frame from a window of five, with no state. The arguments are `OVSR`'s."""
    return _call_filter("TDAN", locals())


def Model(
    clip: vs.VideoNode,
    width: int | None = None,
    height: int | None = None,
    *,
    model: str | PathLike[str] | None = None,
    stabilize: float = 1,
    correct_colour: bool = True,
    scale: float | None = None,
    src_left: float = 0,
    src_top: float = 0,
    src_width: float | None = None,
    src_height: float | None = None,
    format: int | vs.VideoFormat | None = None,
    sc: bool = True,
    sc_threshold: float = 0.3,
    tile: int | Sequence[int] | None = None,
    tile_pad: int = 24,
    backend: Literal["auto", "torch", "ort"] = "auto",
    device: str = "auto",
    fp16: bool | None = None,
) -> vs.VideoNode:
    """Upscale with a single-image model, and remove its flicker. Other arguments are `OVSR`'s.

    Args:
        model: The path of a checkpoint that spandrel loads, or of an ONNX file. It is required.
        stabilize: From 0 to 1: the weight of the two frames on each side, where they match.
        correct_colour: Replace the output's low frequencies with the source's.
        scale: The enlargement. With no `width` or `height` either, it is the model's own.
    """
    return _call_filter("Model", locals())


def Stabilize(
    clip: vs.VideoNode,
    source: vs.VideoNode,
    *,
    stabilize: float = 1,
    correct_colour: bool = True,
    sc: bool = True,
    sc_threshold: float = 0.3,
    device: str = "auto",
) -> vs.VideoNode:
    """Remove the flicker of `clip`, which any filter upscaled from `source`, as `Model` does."""
    return _call_filter("Stabilize", locals())


def _call_filter(name: str, arguments: dict[str, Any]) -> vs.VideoNode:
    hugepages.import_torch()
    from vs_vsr.filters.graph import build_filter, build_stabilizer

    try:
        return (
            build_stabilizer(**arguments)
            if name == "Stabilize"
            else build_filter(name, **arguments)
        )
    except (VsrError, vs.Error) as error:
        raise vs.Error(f"vsr.{name}: {error}") from None
