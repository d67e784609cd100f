"""Build the clip that is encoded: the prepared source, upscaled and fitted to the frame."""

from dataclasses import dataclass
from typing import Any

import vapoursynth as vs

from vs_vsr.architectures import SCALE
from vs_vsr.clip_tools.alpha import resize_alpha
from vs_vsr.clip_tools.colour import Colour, from_rgb, select_dither_type, to_rgb
from vs_vsr.clip_tools.shaping import Size, pad_or_crop, set_pixel_aspect, swaps_dimensions
from vs_vsr.encoders.encode import EncoderConfig
from vs_vsr.encoders.presets import PRESETS, PresetName, select_output_format, select_preset
from vs_vsr.filters.props import output_props

from . import output_colour
from .framing import Framing, compute_framing
from .job import Fit, Job
from .source import PreparedSource, pad_to_length, select_frames


@dataclass(frozen=True)
class NetworkInput:
    clip: vs.VideoNode  # in the output's colour space
    format: vs.VideoFormat  # of the output
    framing: Framing
    preset_name: PresetName
    is_matrix_forced: bool
    messages: list[str]


@dataclass(frozen=True)
class OutputVideo:
    clip: vs.VideoNode  # all frames, in the encoder's format
    encoder: EncoderConfig
    is_matrix_forced: bool  # The codec cannot signal the source's colour matrix.
    messages: list[str]


def requires_pixel_rotation(job: Job) -> bool:
    """Whether the output cannot keep the source's rotation as a tag."""
    settings = job.filter.settings
    has_fixed_frame = settings.width and settings.height and job.fit != Fit.ANAMORPHIC
    return bool(job.crop or has_fixed_frame or job.container in (None, "mxf"))


def resize_clip(clip: vs.VideoNode, format: vs.VideoFormat, size: Size) -> vs.VideoNode:
    """Give `clip` the size, format and props that the filter would, by bicubic resizing."""
    props = output_props(clip, format, *size)
    if (clip.format, (clip.width, clip.height)) != (format, size):
        source_colour, target_colour = (
            Colour.from_frame(node.get_frame(0)) for node in (clip, props)
        )
        options: dict[str, Any] = {"width": size[0], "height": size[1]}
        options["dither_type"] = select_dither_type(clip.format, format)
        clip = from_rgb(to_rgb(clip, source_colour), target_colour, format, **options)
    return clip.std.CopyFrameProps(props)


def prepare_network_input(job: Job, source: PreparedSource, is_upscaled: bool) -> NetworkInput:
    """A source that `is_upscaled` keeps its size by default."""
    clip, settings, messages = source.clip, job.filter.settings, []
    is_high_depth = (job.bits or clip.format.bits_per_sample) > 8
    preset_name = select_preset(job.output, job.preset, is_high_depth, source.alpha is not None)
    preset = PRESETS[preset_name]
    format = select_output_format(preset, clip.format, job.bits)
    if source.alpha is not None and not preset.supports_alpha:
        messages.append("the alpha channel is left out; prores-4444, png or tiff would keep it")

    requested_size = settings.width, settings.height
    framing = compute_framing(
        (clip.width, clip.height),
        source.pixel_aspect,
        requested_size[::-1] if swaps_dimensions(source.display_matrix) else requested_size,
        1 if is_upscaled else settings.scale or SCALE,
        job.fit or Fit.PAD,
        format,
    )
    if not job.keep_colour and output_colour.needs_hd_conversion(clip, format, framing.frame_size):
        clip = output_colour.convert_to_hd(clip)
        messages.append("Converting the colours to BT.709, as is usual for HD.")
    elif preset.is_mezzanine:
        clip = output_colour.convert_to_limited_range(clip)
    matrix = Colour.from_frame(output_props(clip, format, *framing.image_size).get_frame(0)).matrix
    if is_matrix_forced := bool(preset.matrices) and matrix not in preset.matrices:
        clip = output_colour.convert_to_bt709_matrix(clip)
        messages.append(f"Converting the colour matrix to BT.709, as {preset_name} requires.")
    return NetworkInput(clip, format, framing, preset_name, is_matrix_forced, messages)


def build_output_video(job: Job, source: PreparedSource, is_upscaled: bool) -> OutputVideo:
    """A source that `is_upscaled` bypasses the network."""
    prepared = prepare_network_input(job, source, is_upscaled)
    clip, format, framing = prepared.clip, prepared.format, prepared.framing
    alpha = source.alpha if PRESETS[prepared.preset_name].supports_alpha else None
    blank = output_props(clip, format, *framing.image_size)
    is_full_range = Colour.from_frame(blank.get_frame(0)).full

    def fit_to_frame(image: vs.VideoNode) -> vs.VideoNode:
        framed = pad_or_crop(image, *framing.frame_size, is_full_range)
        framed = set_pixel_aspect(framed, framing.pixel_aspect)
        if alpha is not None:
            resized = resize_alpha(alpha, framing.image_size, format)
            framed = framed.std.ClipToProp(
                pad_or_crop(resized, *framing.frame_size, True), "_Alpha"
            )
        return select_frames(framed, source.frame_map)

    if is_upscaled:
        upscaled = resize_clip(clip, format, framing.image_size)
    else:
        window = source.get_window()
        part = job.filter.apply(clip[window.start : window.stop], framing.image_size, format=format)
        upscaled = pad_to_length(part, window, len(clip))
    encoder = EncoderConfig(
        prepared.preset_name,
        fit_to_frame(blank).get_frame(0),
        source.timeline.rate.limit_denominator(60000),
        alpha is not None,
        job.crf,
        job.encoder_options,
    )
    return OutputVideo(
        fit_to_frame(upscaled), encoder, prepared.is_matrix_forced, prepared.messages
    )
