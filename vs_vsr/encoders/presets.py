"""Output codecs, and the containers that hold them."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import av
import vapoursynth as vs

from vs_vsr.media.pixel_formats import get_pixel_format
from vs_vsr.utils.errors import VsrError


class PresetName(StrEnum):
    H264 = "h264"
    H265 = "h265"
    AV1 = "av1"
    H264_NVENC = "h264-nvenc"
    H265_NVENC = "h265-nvenc"
    AV1_NVENC = "av1-nvenc"
    PRORES_PROXY = "prores-proxy"
    PRORES_LT = "prores-lt"
    PRORES_422 = "prores-422"
    PRORES = "prores"
    PRORES_4444 = "prores-4444"
    PRORES_4444_XQ = "prores-4444-xq"
    DNXHR = "dnxhr"
    FFV1 = "ffv1"
    PNG = "png"
    TIFF = "tiff"
    Y4M = "y4m"


@dataclass(frozen=True)
class Preset:
    encoder: str
    extensions: tuple[str, ...]
    formats: tuple[int, int] | None  # for 8 bits and for more; None keeps the source's
    options: dict[str, str] = field(default_factory=dict)
    quality_option: str | None = None  # the encoder option that --crf sets
    codec_tag: str | None = None  # in MP4 and QuickTime
    is_mezzanine: bool = False  # for editors, which assume limited range and expect PCM audio
    matrices: tuple[int, ...] = ()  # those that the codec can signal, if not all
    supports_alpha: bool = False
    min_size: tuple[int, int] = (2, 2)
    segment_container: str = "mov"

    @property
    def is_sequence(self) -> bool:
        return self.encoder in ("png", "tiff")


STDOUT_NAME = "-"
_AV1_EXTENSIONS = (".mkv", ".mp4", ".m4v")
_H26X_EXTENSIONS = (*_AV1_EXTENSIONS, ".mov")
_YUV420_FORMATS, _RGB_FORMATS = (vs.YUV420P8, vs.YUV420P10), (vs.RGB24, vs.RGB48)


def _make_nvenc_preset(codec: str, quality: int, **overrides: Any) -> Preset:
    options = {"preset": "p5", "tune": "hq", "rc": "vbr", "b": "0", "cq": str(quality)}
    extensions = _AV1_EXTENSIONS if codec == "av1" else _H26X_EXTENSIONS
    return Preset(
        f"{codec}_nvenc",
        extensions,
        _YUV420_FORMATS,
        options,
        "cq",
        segment_container="mp4",
        **overrides,
    )


def _make_prores_preset(profile: int, tag: str) -> Preset:
    format = vs.YUV444P10 if profile > 3 else vs.YUV422P10
    return Preset(
        "prores_aw",
        (".mov", ".mkv", ".mxf"),
        (format, format),
        {"profile": str(profile), "vendor": "apl0"},
        codec_tag=tag,
        is_mezzanine=True,
        matrices=(vs.MATRIX_BT709, vs.MATRIX_BT470_BG, vs.MATRIX_ST170_M, vs.MATRIX_BT2020_NCL),
        supports_alpha=profile > 3,
    )


# Segments are encoded separately, so an encoder's headers must not depend on the frames.
PRESETS = {
    PresetName.H264: Preset(
        "libx264",
        _H26X_EXTENSIONS,
        _YUV420_FORMATS,
        {"crf": "16", "x264-params": "stitchable=1"},
        "crf",
    ),
    PresetName.H265: Preset(
        "libx265",
        _H26X_EXTENSIONS,
        _YUV420_FORMATS,
        {"crf": "18", "x265-params": "log-level=none:open-gop=0:info=0"},
        "crf",
        "hvc1",
        min_size=(16, 16),
    ),
    PresetName.AV1: Preset(
        "libsvtav1",
        _AV1_EXTENSIONS,
        _YUV420_FORMATS,
        {"crf": "22", "preset": "8"},
        "crf",
        segment_container="mp4",
    ),
    PresetName.H264_NVENC: _make_nvenc_preset("h264", 19),
    PresetName.H265_NVENC: _make_nvenc_preset("hevc", 21, codec_tag="hvc1"),
    PresetName.AV1_NVENC: _make_nvenc_preset("av1", 26),
    PresetName.PRORES_PROXY: _make_prores_preset(0, "apco"),
    PresetName.PRORES_LT: _make_prores_preset(1, "apcs"),
    PresetName.PRORES_422: _make_prores_preset(2, "apcn"),
    PresetName.PRORES: _make_prores_preset(3, "apch"),
    PresetName.PRORES_4444: _make_prores_preset(4, "ap4h"),
    PresetName.PRORES_4444_XQ: _make_prores_preset(5, "ap4x"),
    PresetName.DNXHR: Preset(
        "dnxhd",
        (".mxf", ".mov"),
        (vs.YUV422P8, vs.YUV422P10),
        codec_tag="AVdh",
        is_mezzanine=True,
        matrices=(vs.MATRIX_BT709,),  # FFmpeg's encoder writes this into every frame.
        min_size=(256, 120),
    ),
    PresetName.FFV1: Preset(
        "ffv1", (".mkv",), None, {"level": "3", "g": "1"}, segment_container="nut"
    ),
    PresetName.PNG: Preset(
        "png", (".png",), _RGB_FORMATS, {"compression_level": "3"}, supports_alpha=True
    ),
    PresetName.TIFF: Preset(
        "tiff",
        (".tif", ".tiff"),
        _RGB_FORMATS,
        {"compression_algo": "deflate"},
        supports_alpha=True,
    ),
    PresetName.Y4M: Preset("rawvideo", (), None, segment_container="yuv4mpegpipe"),
}
CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mkv": "matroska", ".mov": "mov", ".mxf": "mxf"}


def get_container(path: Path) -> str | None:
    """FFmpeg's name for the container, or None for an image sequence."""
    return CONTAINERS.get(path.suffix.lower())


def select_preset(
    output: Path, requested: PresetName | None, is_high_depth: bool = False, has_alpha: bool = False
) -> PresetName:
    if output.name == STDOUT_NAME or requested == PresetName.Y4M:
        if output.name != STDOUT_NAME or requested not in (None, PresetName.Y4M):
            raise VsrError("standard output (-) takes only y4m, and y4m goes only there")
        return PresetName.Y4M
    extension = output.suffix.lower()
    if requested:
        if extension not in (extensions := PRESETS[requested].extensions):
            raise VsrError(
                f"{requested} cannot go in {output.name}; end it in {' or '.join(extensions)}"
            )
        return requested
    compatible = [name for name, preset in PRESETS.items() if extension in preset.extensions]
    if not compatible:
        raise VsrError(
            f"cannot write {output.name}; end it in .mp4, .mkv, .mov, .mxf, .png or .tif"
        )
    prores = PresetName.PRORES_4444 if has_alpha else PresetName.PRORES
    name = {".mov": prores, ".mxf": PresetName.DNXHR}.get(extension, compatible[0])
    # Few players decode 10-bit H.264.
    return PresetName.H265 if is_high_depth and name == PresetName.H264 else name


def select_output_format(
    preset: Preset, source: vs.VideoFormat, bits: int | None
) -> vs.VideoFormat:
    depth = min(bits or source.bits_per_sample, 16)
    if preset.formats:
        # NVENC's H.264 is limited to 8 bits on all but the newest GPUs.
        is_high_depth = depth > 8 and (bool(bits) or preset.encoder != "h264_nvenc")
        return vs.core.get_video_format(preset.formats[is_high_depth])
    if preset is PRESETS[PresetName.Y4M]:
        subsampling = source.subsampling_w, source.subsampling_h
        subsampling = subsampling if subsampling in ((1, 0), (1, 1)) else (0, 0)
        depth = next(standard for standard in (8, 10, 12, 16) if standard >= depth)
        return vs.core.query_video_format(vs.YUV, vs.INTEGER, depth, *subsampling)
    same = source.replace(sample_type=vs.INTEGER, bits_per_sample=depth)
    upsampled = same.replace(subsampling_w=min(1, same.subsampling_w), subsampling_h=0)
    fallback = upsampled.replace(bits_per_sample=16)
    supported = {format.name for format in av.Codec(preset.encoder, "w").video_formats or ()}
    supported.add("gbrp")  # It is packed for the encoder.
    candidates = (same, upsampled, fallback, same.replace(bits_per_sample=16))
    return next((f for f in candidates if get_pixel_format(f, False) in supported), fallback)
