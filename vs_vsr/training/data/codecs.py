"""Round trips through lossy video codecs."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation
from numpy.random import Generator

from vs_vsr.clip_tools.arrays import Pixels

SWSCALE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
TIME_BASE = Fraction(1, 25)
DECODERS = {"libx264": "h264", "libvpx": "vp8"}


def get_codec_options(codec: str, quality: int) -> dict[str, str]:
    """`quality` is the CRF of libx264 and libvpx, and the quantiser of any other codec."""
    if codec == "libx264":
        return {"crf": str(quality)}
    if codec == "libvpx":
        limits = {"qmin": str(quality), "qmax": str(quality + 4)}
        return limits | {"crf": str(quality), "b": "2M", "cpu-used": "5"}
    b_frames = {"bf": "2"} if codec in ("mpeg2video", "mpeg4") else {}
    return {"qmin": str(quality), "qmax": str(quality), "g": "12"} | b_frames


def sample_codec_options(codec: str, severity: float, rng: Generator) -> dict[str, str]:
    """`severity` is 0 for visually lossless and 1 for very blocky."""
    qualities = {"libx264": 12 + 23 * severity, "libvpx": 6 + 46 * severity}
    options = get_codec_options(codec, round(qualities.get(codec, min(31, 2 * 10**severity))))
    if codec == "libx264":
        options["preset"] = str(rng.choice(["medium", "medium", "veryfast"]))
    for key, values in {"g": [12, 15, 30], "bf": [0, 2, 2]}.items():
        if key in options:
            options[key] = str(rng.choice(values))
    return options


def transcode_frames(frames: list[av.VideoFrame], codec: str, options: dict[str, str]) -> Pixels:
    """Encode and decode `frames`, and convert them to RGB. An empty `codec` only converts."""
    if codec:
        encoder = av.CodecContext.create(codec, "w")
        decoder = av.CodecContext.create(DECODERS.get(codec, codec), "r")
        assert isinstance(encoder, av.VideoCodecContext)
        assert isinstance(decoder, av.VideoCodecContext)
        for context in (encoder, decoder):
            context.height, context.width = frames[0].height, frames[0].width
            context.thread_count = 1
        encoder.pix_fmt, encoder.options = frames[0].format.name, {**options}
        encoder.time_base, encoder.framerate = TIME_BASE, 1 / TIME_BASE
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, TIME_BASE
        packets = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
        frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    return np.stack([_reformat(frame, "rgb24").to_ndarray() for frame in frames]).astype(np.uint8)


def _reformat(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    return frame.reformat(format=pixel_format, interpolation=SWSCALE, threads=1)


def transcode_pixels(pixels: Pixels, codec: str, options: dict[str, str]) -> Pixels:
    """Subsample to 4:2:0, then as `transcode_frames`."""
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    frames = [_reformat(av.VideoFrame.from_ndarray(x, "rgb24"), pixel_format) for x in pixels]
    return transcode_frames(frames, codec, options)


def compress_pixels(pixels: Pixels, codec: str, quality: int) -> Pixels:
    return transcode_pixels(pixels, codec, get_codec_options(codec, quality))
