"""The test degradations: how each protocol derives its input from the ground truth."""

from pathlib import Path
from typing import Literal

import av
import av.filter
import numpy as np
import vapoursynth as vs
from PIL import Image

from vs_vsr.architectures import SCALE
from vs_vsr.clip_tools.arrays import Pixels, convert_to_pixels
from vs_vsr.clip_tools.colour import Colour, to_rgb
from vs_vsr.decoders import open_input
from vs_vsr.media.extensions import VIDEO_EXTENSIONS
from vs_vsr.training.data import codecs
from vs_vsr.training.data.image_ops import downscale_bd, pack_pixels, unpack_pixels
from vs_vsr.utils.errors import VsrError

from .metrics import BORDER, END_FRAME_COUNT

Protocol = Literal["bi", "h264", "worn", "damaged", "bd"]
# Defined by FFmpeg's filters: the blur's σ in LR pixels, later filters, the codec, its quantiser.
FILTER_PROTOCOLS = {
    "worn": (0.6, {"noise": "c0s=5:c0f=t"}, "mpeg2video", 4),
    "damaged": (0.7, {"unsharp": "5:5:0.8", "noise": "alls=10:allf=t"}, "mpeg4", 12),
}


def find_clips(paths: list[Path]) -> list[Path]:
    """A directory of videos or of directories stands for those; one of images is a single clip."""
    clips = []
    for path in paths:
        children = sorted(path.glob("[!.]*")) if path.is_dir() else []
        clips += [p for p in children if p.is_dir() or p.suffix.lower() in VIDEO_EXTENSIONS] or [
            path
        ]
    return clips


def read_ground_truth(path: Path, max_frame_count: int) -> Pixels:
    clip = open_input(path.absolute()).clip[:max_frame_count]
    if len(clip) < 2 * END_FRAME_COUNT + 2 or min(clip.width, clip.height) < 4 * BORDER:
        raise VsrError(f"{path} is too small to score; give at least 6 frames of 32×32")
    rgb = to_rgb(clip, Colour.from_frame(clip.get_frame(0))).resize.Point(
        format=vs.RGB24, range_s="full"
    )
    return convert_to_pixels(rgb.std.Crop(right=clip.width % SCALE, bottom=clip.height % SCALE))


def resize_pixels(pixels: Pixels, width: int, height: int, kernel: Image.Resampling) -> Pixels:
    return np.array([Image.fromarray(frame).resize((width, height), kernel) for frame in pixels])


def _apply_filter_protocol(ground_truth: Pixels, protocol: str, scale: int) -> Pixels:
    (_, height, width, _), graph = ground_truth.shape, av.filter.Graph()
    sigma, filters, codec, quantizer = FILTER_PROTOCOLS[protocol]
    chain = {
        "gblur": f"sigma={sigma * scale}:steps=3",
        "scale": f"{width // scale}:{height // scale}:flags=bicubic+accurate_rnd+full_chroma_int",
        "format": "yuv420p",
        **filters,
        "buffersink": None,
    }
    source = graph.add_buffer(width=width, height=height, format="gbrp", time_base=codecs.TIME_BASE)
    graph.link_nodes(source, *(graph.add(*link) for link in chain.items())).configure()
    frames = []
    for pixels in ground_truth:
        graph.vpush(av.VideoFrame.from_ndarray(pixels, "gbrp"))
        frames.append(graph.vpull())
    return codecs.transcode_frames(frames, codec, codecs.get_codec_options(codec, quantizer))


def apply_protocol(ground_truth: Pixels, protocol: Protocol, scale: int = SCALE) -> Pixels:
    if protocol in FILTER_PROTOCOLS:
        return _apply_filter_protocol(ground_truth, protocol, scale)
    if protocol == "bd":
        if scale != SCALE:
            raise VsrError("bd is defined for scale 4 only; choose bi or h264")
        return np.concatenate(
            [pack_pixels(downscale_bd(unpack_pixels(x[None]))) for x in ground_truth]
        )
    height, width = (side // scale for side in ground_truth.shape[1:3])
    lr = resize_pixels(ground_truth, width, height, Image.Resampling.BICUBIC)
    if protocol == "bi":
        return lr
    padded = np.pad(lr, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
    return codecs.compress_pixels(padded, "libx264", 23)[:, :height, :width]
