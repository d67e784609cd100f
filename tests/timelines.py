"""Media whose frames show their own number, timelines as editors export them, and a player."""

import math
from fractions import Fraction
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import av
import numpy as np
import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

NTSC, FILM = Fraction(30000, 1001), Fraction(24000, 1001)
BIT_VALUES = 1 << np.arange(12).reshape(3, 4)
TICKS_PER_SECOND = 254016000000


def write_numbered_video(path, numbers, rate=25, timecode=None, reel=None, block_size=8):
    """Each frame shows one of `numbers` in 12 blocks, and each audio sample holds it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        video = container.add_stream(
            "libx264", rate, {"qp": "0"}, width=4 * block_size, height=3 * block_size
        )
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        tags = {"timecode": timecode, "reel_name": reel}
        video.metadata.update({key: value for key, value in tags.items() if value})
        for index, number in enumerate(numbers):
            luma = np.kron(BIT_VALUES & number > 0, np.full((block_size,) * 2, 255, np.uint8))
            container.mux(video.encode(av.VideoFrame.from_ndarray(luma, "gray")))
            start, stop = (round(8000 * n / rate) for n in (index, index + 1))
            samples = np.full((1, stop - start), number, np.int16)
            frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            frame.sample_rate, frame.pts = 8000, start
            container.mux(audio.encode(frame))
        container.mux(video.encode())


@cache
def _read_numbers(path, modification_time):
    with av.open(path) as container:
        frames = (f.to_ndarray(format="gray") for f in container.decode(video=0))
        blocks = (f.reshape(3, len(f) // 3, 4, -1).mean((1, 3)) > 128 for f in frames)
        return [int((bits * BIT_VALUES).sum()) for bits in blocks]


def read_numbers(path):
    return _read_numbers(Path(path).absolute(), Path(path).stat().st_mtime_ns)


def read_tag(path, name):
    with av.open(path) as container:
        return next((s.metadata[name] for s in container.streams if name in s.metadata), None)


def find_file(name, directory):
    return next(Path(directory).rglob(Path(unquote(name).replace("\\", "/")).name))


def play_timeline(timeline, directory):
    """The numbers that each video clip shows, with its transitions, by OpenTimelineIO's rules."""
    shown = []
    for clip in (clip for track in timeline.video_tracks() for clip in track.find_clips()):
        reference = clip.media_reference
        if isinstance(reference, otio.schema.GeneratorReference):
            continue
        path = find_file(getattr(reference, "target_url", clip.name), directory)
        with av.open(path) as container:
            rate = float(container.streams.video[0].base_rate)
        origin = reference.available_range and reference.available_range.start_time
        if origin is None:
            origin = otio.opentime.from_timecode(read_tag(path, "timecode") or "00:00:00:00", rate)
        speed = math.prod(getattr(effect, "time_scalar", 1) for effect in clip.effects)
        start, visible = clip.source_range.start_time, clip.visible_range()
        head = (visible.start_time - start).to_seconds()
        offsets = head + np.arange(round(visible.duration.value)) / visible.duration.rate
        indexes = np.floor(((start - origin).to_seconds() + offsets * speed) * rate + 1e-4)
        assert indexes.min() >= 0
        shown.append([read_numbers(path)[int(index)] for index in indexes])
    return shown


def make_otio_clip(url, start, duration, origin=None, rate=25, speed=None, clip_rate=None):
    """`start` counts from the media's `origin`, which is a frame number and a frame count."""
    available = origin and TimeRange(*(RationalTime(value, rate) for value in origin))
    first = RationalTime(start + (origin[0] if origin else 0), rate)
    clip = otio.schema.Clip(
        Path(url).name,
        otio.schema.ExternalReference(url, available),
        TimeRange(first, RationalTime(duration, clip_rate or rate)),
        {"Resolve_OTIO": {"Link Group ID": 1}},
    )
    if speed is not None:
        clip.effects.append(otio.schema.LinearTimeWarp(time_scalar=speed))
    return clip


def write_otio(path, video, audio=()):
    tracks = [otio.schema.Track("V1", video), otio.schema.Track("A1", list(audio), kind="Audio")]
    otio.adapters.write_to_file(otio.schema.Timeline("cut", tracks), str(path))


def format_xml_rate(rate):
    ntsc = str(rate != round(rate)).upper()
    return f"<rate><timebase>{round(rate)}</timebase><ntsc>{ntsc}</ntsc></rate>"


def format_xml_file(name, rate, frame_count, start_frame=0):
    return (
        f'<file id="{name}"><name>{name}</name>'
        f"<pathurl>file://localhost/D%3a/footage/{name.replace(' ', '%20')}</pathurl>"
        f"{format_xml_rate(rate)}<duration>{frame_count}</duration>"
        f"<timecode>{format_xml_rate(rate)}<frame>{start_frame}</frame></timecode>"
        "<media><video><samplecharacteristics><width>32</width><height>24</height>"
        "</samplecharacteristics></video></media></file>"
    )


def format_xml_effect(effect_id, **parameters):
    """A list of pairs gives a parameter's keyframes."""

    def format_value(value):
        if not isinstance(value, list):
            return f"<value>{value}</value>"
        return "".join(f"<keyframe><when>{t}</when><value>{v}</value></keyframe>" for t, v in value)

    elements = (
        f"<parameter><parameterid>{name}</parameterid>{format_value(value)}</parameter>"
        for name, value in parameters.items()
    )
    return f"<filter><effect><effectid>{effect_id}</effectid>{''.join(elements)}</effect></filter>"


def format_xml_item(file, record, source, rate=25, extra="", is_premiere=True):
    """`file` is a file element, or the name of one that occurred before."""
    ticks = "".join(
        f"<pproTicks{tag}>{round(frame * TICKS_PER_SECOND / rate)}</pproTicks{tag}>"
        for tag, frame in zip(("In", "Out"), source, strict=True)
    )
    file = file if file.startswith("<") else f'<file id="{file}"/>'
    return (
        f"<clipitem><masterclipid>masterclip-1</masterclipid><name>shot</name>"
        f"{format_xml_rate(rate)}<start>{record[0]}</start><end>{record[1]}</end>"
        f"<in>{source[0]}</in><out>{source[1]}</out>{ticks * is_premiere}{file}{extra}</clipitem>\n"
    )


def write_xml(path, video, audio=(), rate=25, size=(64, 48)):
    Path(path).write_text(
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n<xmeml version="4">'
        f'<sequence id="sequence-1"><name>cut</name>{format_xml_rate(rate)}<media><video><format>'
        f"<samplecharacteristics><width>{size[0]}</width><height>{size[1]}</height>"
        f"</samplecharacteristics></format><track>\n{''.join(video)}</track></video>"
        f"<audio><track>\n{''.join(audio)}</track></audio></media></sequence></xmeml>\n"
    )
