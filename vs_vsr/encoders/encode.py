"""Encode VapourSynth frames into one segment file."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import vapoursynth as vs

from vs_vsr.media.pixel_formats import get_ffmpeg_planes, get_pixel_format
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import StageListener

from .presets import PRESETS, Preset, PresetName
from .video_tags import get_colour_tags, get_hdr_parameters, tag_stream

FRAME_STAGE = "frame"  # A frame has reached the encoder.
PACKET_STAGE = "packet"  # The encoder has finished a frame.
# Encoders that require packed pixels. swscale repacks the planes losslessly.
PACKED_FORMATS = {
    "png": {"gbrp": "rgb24", "gbrap": "rgba", "gbrp16le": "rgb48be", "gbrap16le": "rgba64be"},
    "tiff": {"gbrp": "rgb24", "gbrap": "rgba", "gbrp16le": "rgb48le", "gbrap16le": "rgba64le"},
    "ffv1": {"gbrp": "bgr0"},
    **{f"{codec}_nvenc": {"yuv420p10le": "p010le"} for codec in ("h264", "hevc", "av1")},
}


@dataclass(frozen=True)
class EncoderConfig:
    """Shared by all segments of a render, so that they get identical stream headers."""

    preset_name: PresetName
    template_frame: vs.VideoFrame  # blank, with the format and the props of the first frame
    rate: Fraction
    has_alpha: bool
    crf: float | None
    user_options: dict[str, str]

    @property
    def preset(self) -> Preset:
        return PRESETS[self.preset_name]

    def build_options(self) -> dict[str, str]:
        preset, options = self.preset, dict(self.preset.options)
        if preset.encoder.startswith("libx26"):
            key = f"{preset.encoder.removeprefix('lib')}-params"
            hdr_parameters = get_hdr_parameters(self.template_frame, preset.encoder)
            options[key] = ":".join([options[key], *hdr_parameters])
        if preset.quality_option and self.crf is not None:
            options[preset.quality_option] = f"{self.crf:g}"
        if preset.encoder == "dnxhd":
            is_high_depth = self.template_frame.format.bits_per_sample > 8
            options["profile"] = "dnxhr_hqx" if is_high_depth else "dnxhr_hq"
        for key, value in self.user_options.items():
            add_encoder_option(options, key, value)
        return options


def add_encoder_option(options: dict[str, str], key: str, value: str) -> None:
    """Set `key`. Parameter lists such as `x264-params` are extended instead of replaced."""
    is_extended = key.endswith("-params") and key in options
    options[key] = f"{options[key]}:{value}" if is_extended else value


def convert_frame(frame: vs.VideoFrame, pixel_format: str, codec: str) -> av.VideoFrame:
    converted = av.VideoFrame(frame.width, frame.height, pixel_format)
    alpha: Any = frame.props["_Alpha"] if pixel_format.startswith(("gbra", "yuva")) else None
    for source, target in zip(get_ffmpeg_planes(frame, alpha), converted.planes, strict=True):
        rows = np.frombuffer(target, source.dtype).reshape(target.height, -1)
        rows[:, : target.width] = source
    for name, value in get_colour_tags(frame, codec).items():
        setattr(converted, name, value)
    return converted


def encode_frames(
    config: EncoderConfig,
    frames: Iterable[vs.VideoFrame],
    target: Path | BinaryIO,
    report_stage: StageListener,
) -> None:
    """Each packet's pts is its frame's index in the file; the muxer assigns real timestamps."""
    codec, template = config.preset.encoder, config.template_frame
    pixel_format = get_pixel_format(template.format, config.has_alpha)
    format = config.preset.segment_container
    # FFmpeg writes y4m of over 8 bits only as an unofficial extension.
    container_options = {"strict": "unofficial"} if format == "yuv4mpegpipe" else {}
    os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 prints its settings for each segment.
    with av.open(target, "w", format, container_options=container_options) as container:
        stream = container.add_stream(codec, config.rate)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height = template.width, template.height
        context.pix_fmt = PACKED_FORMATS.get(codec, {}).get(pixel_format, pixel_format)
        context.options = {**config.build_options()}
        context.thread_type = "AUTO"
        tag_stream(stream, template)
        with warnings.catch_warnings(action="ignore"):  # Unused options are an error below.
            context.open()
        if unknown := [name for name in config.user_options if name in context.options]:
            raise VsrError(
                f"{codec} has no option {unknown[0]!r}; `ffmpeg -h encoder={codec}` lists them"
            )

        def mux_encoded(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                container.mux(packet)
                report_stage(PACKET_STAGE)

        for index, frame in enumerate(frames):
            report_stage(FRAME_STAGE)
            converted = convert_frame(frame, pixel_format, codec)
            converted.pts, converted.time_base = index, 1 / config.rate
            mux_encoded(converted)
        mux_encoded(None)
