"""The options of `vs-vsr upscale` that describe its output."""

import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from vs_vsr.clip_tools.borders import Borders
from vs_vsr.encoders.encode import add_encoder_option
from vs_vsr.encoders.presets import PresetName
from vs_vsr.render.job import Fit
from vs_vsr.utils.errors import VsrError


def _make_option(help: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Output", show_default=False, **options)


Container = Annotated[
    Literal["mkv", "mp4", "mov", "mxf"] | None,
    _make_option("For the outputs of a batch; mkv by default, or the preset's own."),
]
Preset = Annotated[
    PresetName | None,
    _make_option(f"{', '.join(PresetName)}. By default it follows the extension.", metavar="NAME"),
]
Crf = Annotated[
    float | None,
    _make_option("Lower is better. 16 for h264, 18 for h265, 22 for av1.", min=1, max=63),
]
Bits = Annotated[Literal["8", "10", "16"] | None, _make_option("By default as the input.")]
EncoderOptions = Annotated[
    list[str] | None,
    _make_option("NAME=VALUE for FFmpeg's encoder, such as tune=film.", "--encoder-option", "-x"),
]
FitOption = Annotated[
    Fit | None, _make_option("How the image is fitted to --size; pad by default.")
]
Crop = Annotated[
    str | None, _make_option("Borders to remove first: auto, or LEFT,TOP,RIGHT,BOTTOM.")
]
Fps = Annotated[
    str | None, _make_option("A constant rate to convert to; for images, their rate (24).")
]
Deinterlace = Annotated[
    Literal["double", "same"], _make_option("The rate after deinterlacing; double by default.")
]
KeepColour = Annotated[
    bool,
    _make_option("Do not convert SD that becomes HD to BT.709.", "--keep-colour", "--keep-color"),
]
TracksFrom = Annotated[
    Path | None, _make_option("A video whose audio, subtitles, chapters and tags the output gets.")
]
SourceCheck = Annotated[
    bool, _make_option("Compare the finished output with the source; on by default.")
]


def parse_frame_rate(text: str) -> Fraction:
    try:
        rate = Fraction(text)
    except (ValueError, ZeroDivisionError):
        rate = Fraction(0)
    if not Fraction(1, 1000) <= rate <= 1000:
        raise VsrError(f"--fps {text!r} is not a frame rate; give one like 25 or 24000/1001")
    ntsc_rate = Fraction(round(rate) * 1000, 1001)
    is_ntsc = abs(rate - ntsc_rate) < 0.005 and rate.denominator > 1 and ntsc_rate
    return ntsc_rate if is_ntsc else rate.limit_denominator(60000)


def parse_borders(text: str) -> Borders | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not re.fullmatch(r"\d+(,\d+){3}", text):
        raise VsrError(
            f"--crop {text!r} is invalid; give auto, or left,top,right,bottom like 8,0,8,0"
        )
    return Borders(*map(int, text.split(",")))


def parse_encoder_options(texts: list[str]) -> dict[str, str]:
    if invalid := [text for text in texts if not re.match(r"\w[^=]*=.", text)]:
        raise VsrError(f"--encoder-option {invalid[0]!r} is invalid; give one like preset=fast")
    options: dict[str, str] = {}
    for name, value in (text.split("=", 1) for text in texts):
        if not name.endswith("-params") and options.get(name, value) != value:
            raise VsrError(f"--encoder-option sets {name} twice; give it once")
        add_encoder_option(options, name, value)
    return options
