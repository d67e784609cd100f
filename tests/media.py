"""Generate small media files, and read back what they contain."""

import struct
from pathlib import Path

import av
import numpy as np
from helpers import run_ffmpeg, run_program

VIDEO_SAMPLE_RATE = 400  # Hz, at which flashes are detected


def make_pattern_input(seconds=0.2, size="32x24", rate=25):
    return ["-f", "lavfi", "-i", f"testsrc2={size}:{rate}:d={seconds}"]


def make_tone_input(seconds=0.2, rate=48000):
    return ["-f", "lavfi", "-i", f"sine=d={seconds}:r={rate}"]


def make_sync_inputs(seconds, rate=10, size="32x32", samples=48000):
    """ffmpeg inputs with a flash and a beep 0.4 s into each second."""
    flash = "drawbox=c=white:t=fill:enable='between(mod(t,1),0.399,0.6)'"
    beep = "0.8*sin(2*PI*1000*t)*between(mod(t,1),0.4,0.6)"
    return [
        *("-f", "lavfi", "-i", f"color=0x202020:{size}:{rate}:d={seconds},{flash}"),
        *("-f", "lavfi", "-i", f"aevalsrc='{beep}':s={samples}:d={seconds}:c=stereo"),
    ]


def _find_onsets(is_on, rate):
    indexes = np.flatnonzero(is_on)
    return indexes[np.diff(indexes, prepend=-rate) > rate // 4] / rate


def detect_sync_events(path):
    """The times of the flashes and of the beeps, for a player that follows the timestamps."""
    video_filter = f"scale=2:2,format=gray,fps={VIDEO_SAMPLE_RATE}:start_time=0"
    audio_filter = "aresample=8000:async=1:first_pts=0:min_hard_comp=0.01"
    run_program(
        *("ffmpeg", "-v", "quiet", "-y", "-max_error_rate", 1, "-i", path),
        *("-map", "0:v:0", "-vf", video_filter, "-f", "rawvideo", "luma.raw"),
        *("-map", "0:a:0", "-af", audio_filter, "-ac", 1, "-f", "f32le", "samples.raw"),
    )
    luma, samples = np.fromfile("luma.raw", np.uint8)[::4], np.fromfile("samples.raw", np.float32)
    return _find_onsets(luma > 150, VIDEO_SAMPLE_RATE), _find_onsets(np.abs(samples) > 0.3, 8000)


def read_timestamps(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def read_frames(path, format="rgb24"):
    with av.open(path) as container:
        return [frame.to_ndarray(format=format) for frame in container.decode(video=0)]


def read_audio_duration(path):
    with av.open(path) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


def write_concatenated(target, *parts):
    """Each part is ffmpeg's arguments, and the files are joined as `cat` would."""
    data = b""
    for arguments in parts:
        run_ffmpeg(*arguments, part := f"part{Path(target).suffix}")
        data += Path(part).read_bytes()
    Path(target).write_bytes(data)


def zero_byte_range(path, fraction, length):
    data = bytearray(Path(path).read_bytes())
    start = int(len(data) * fraction)
    data[start : start + length] = bytes(length)
    Path(path).write_bytes(data)


def read_audible_duration(path):
    """The seconds of the first audio track that are not digital silence."""
    samples = run_ffmpeg("-i", path, "-map", "0:a:0", "-ac", 1, "-ar", 8000, "-f", "s16le", "-")
    return np.count_nonzero(np.frombuffer(samples.stdout, np.int16)) / 8000


def write_pgs_subtitle(path, start=0.5, end=2.5):
    """A 32×8 white bar, centred horizontally on a 64×48 canvas."""
    window = "17 01 00 0010 0024 0020 0008"
    display_sets = {
        start: [
            "16 0040 0030 10 0000 80 00 00 01 0000 00 00 0010 0024",
            window,
            "14 00 00 0010808000 01eb8080ff",
            "15 0000 00 c0 00002c 0020 0008" + "00a0010000" * 8,
            "80",
        ],
        end: ["16 0040 0030 10 0001 00 00 00 00", window, "80"],
    }
    with Path(path).open("wb") as file:
        for time, segments in display_sets.items():
            for segment in map(bytes.fromhex, segments):
                header = struct.pack(">IIBH", round(time * 90000), 0, segment[0], len(segment) - 1)
                file.write(b"PG" + header + segment[1:])


def insert_sample_entry_box(path, box_type, payload):
    """Add a box before the `pasp` box of an MP4 file whose `moov` box comes last."""
    data = bytearray(Path(path).read_bytes())
    movie = data.rindex(b"moov")
    entry = data.index(b"stsd", movie) + 16
    parents = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")
    for offset in [*(data.index(name, movie) - 4 for name in parents), entry - 4]:
        struct.pack_into(
            ">I", data, offset, int.from_bytes(data[offset : offset + 4]) + 8 + len(payload)
        )
    offset = data.index(b"pasp", entry) - 4
    data[offset:offset] = struct.pack(">I4s", 8 + len(payload), box_type) + payload
    Path(path).write_bytes(data)
