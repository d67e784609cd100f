"""Video and audio stay in sync, whatever faults the file's timestamps have."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import (
    detect_sync_events,
    make_pattern_input,
    make_sync_inputs,
    make_tone_input,
    read_audio_duration,
    read_timestamps,
    write_concatenated,
    zero_byte_range,
)

from vs_vsr.decoders import open_input, timestamps
from vs_vsr.media.timeline import Timeline

pytestmark = needs_ffmpeg
H264 = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
MPEG2, MPEG4 = (["-c:v", codec, "-bf", 2] for codec in ("mpeg2video", "mpeg4"))
# The extension, the video codec, the audio codec, and the faults that such a file can have.
FILE_TYPES = [
    (
        ".ts",
        H264,
        ["aac"],
        ["restart", "forward jump", "dropout", "early audio", "gap", "truncated"],
    ),
    (".ts", MPEG2, ["mp2"], ["restart", "forward jump", "dropout", "late audio"]),
    (".vob", MPEG2, ["ac3"], ["restart", "early audio", "truncated"]),
    (".mpg", ["-c:v", "mpeg1video"], ["mp2"], ["restart", "late audio"]),
    (".avi", MPEG4, ["libmp3lame"], ["dropped frames", "truncated"]),
    (".avi", H264, ["pcm_s16le"], ["truncated"]),
    (".mkv", H264, ["pcm_s16le"], ["gap", "dropped frames", "early audio", "late audio"]),
    (".mkv", ["-c:v", "ffv1"], ["truehd", "-strict", -2], ["late audio"]),
    (".mkv", H264, ["ac3"], ["gap", "drift", "truncated"]),
    (".mp4", H264, ["aac"], ["trim", "dropped frames", "early audio", "late audio"]),
    (".mov", ["-c:v", "mjpeg"], ["pcm_s24le"], ["trim", "dropped frames"]),
    (".webm", ["-c:v", "libvpx"], ["libopus"], ["gap", "dropped frames"]),
    (".flv", ["-c:v", "flv"], ["aac"], ["dropped frames", "late audio"]),
    (".wmv", ["-c:v", "wmv2"], ["wmav2"], []),
]
RATES, OUTPUTS = ["24000/1001", "25", "30000/1001", "50"], ["o.mp4", "o.mkv", "o.mov"]
# Every file type with every fault, and the rates and outputs in rotation.
SYNC_CASES = [
    (*case, RATES[n % 4], OUTPUTS[n % 3])
    for n, case in enumerate(
        (*file[:3], fault) for file in FILE_TYPES for fault in [None, *file[3]]
    )
]
SYNC_CASES.append((".vob", MPEG2, ["ac3"], "restart", "30000/1001", "o.mov"))


def write_sync_file(path, codecs, rate, fault):
    source, extension = make_sync_inputs(3, rate), Path(path).suffix
    filters = {
        "gap": ["-af", "aselect='not(between(t,0.8,1.2))'"],
        "drift": ["-af", "asetpts=PTS*1.03"],
        "dropped frames": ["-vf", "select='not(between(t,0.7,1.2))'", "-vsync", "vfr"],
    }
    if fault in ("restart", "forward jump"):
        offset = ["-output_ts_offset", 500 * (fault == "forward jump")]
        part = [*make_sync_inputs(2, rate), *codecs]
        return write_concatenated(path, part, [*part, *offset])
    if fault in ("early audio", "late audio"):
        source.insert(4 * (fault == "late audio"), "-itsoffset")
        source.insert(source.index("-itsoffset") + 1, 0.3)
        codecs = [*codecs, "-vsync", "passthrough"]
    run_ffmpeg(*source, *codecs, *filters.get(fault, []), intact := f"intact{extension}")
    if fault == "trim":
        return run_ffmpeg("-ss", 0.85, "-i", intact, "-c", "copy", path)
    data = Path(intact).read_bytes()
    if fault == "dropout":
        data = (
            data[: len(data) * 30 // 100 // 188 * 188] + data[len(data) * 36 // 100 // 188 * 188 :]
        )
    Path(path).write_bytes(data[: len(data) * 7 // 10] if fault == "truncated" else data)


@pytest.mark.parametrize(("extension", "video", "audio", "fault", "rate", "output"), SYNC_CASES)
def test_audio_video_sync_matches_ffmpeg(resize_file, extension, video, audio, fault, rate, output):
    write_sync_file(path := f"in{extension}", [*video, "-g", 5, "-c:a", *audio], rate, fault)
    resize_file(path, output, "--scale", 1, "--fields", "progressive")
    (flashes, beeps), (output_flashes, output_beeps) = map(detect_sync_events, (path, output))
    frame, count = float(1 / Fraction(rate)), min(len(flashes), len(beeps))
    assert count >= 2 and (len(output_flashes), len(output_beeps)) == (len(flashes), len(beeps))
    offsets = flashes[:count] - beeps[:count]
    output_offsets = output_flashes[:count] - output_beeps[:count]
    intervals, join_tolerance = np.diff(flashes), 0
    if fault in ("restart", "forward jump"):
        # ffmpeg can close a discontinuity twice, so the first part stands for the identical second.
        # Only the interval across the join may be longer, to make room for the audio.
        offsets = np.tile(offsets[:2], 2)
        intervals = np.tile(intervals[0], 3)
        join_tolerance = [0, 0.1, 0]
    assert output_offsets == pytest.approx(offsets, abs=frame)
    assert (abs(np.diff(output_flashes) - intervals) <= np.add(frame, join_tolerance)).all()


def make_two_hour_timestamps(rate):
    count = int(7200 * rate)
    return np.arange(count + 1) / float(rate), np.zeros(count, np.int8)


def build_timeline(times, repeated_fields, nominal_rate, **options):
    durations = timestamps.estimate_frame_durations(times, repeated_fields, float(nominal_rate))
    repaired, restarts = timestamps.repair_frame_timestamps(times, durations)
    assert not restarts
    film = timestamps.remove_soft_pulldown(repaired, repeated_fields)
    return Timeline.from_timestamps(
        np.append(film, film[-1] + durations[-1]), nominal_rate, **options
    )


@pytest.mark.parametrize("rate", [Fraction(24000, 1001), Fraction(25), Fraction(2997, 100)])
@pytest.mark.parametrize("fault", ["rounded", "missing", "reordered", "outlier", "dropout"])
def test_two_hours_of_faulty_timestamps_are_repaired(rate, fault):
    expected, repeated_fields = make_two_hour_timestamps(rate)
    expected = expected[:-1]
    if fault == "dropout":
        expected, repeated_fields = (
            np.delete(a, range(90000, 90040)) for a in (expected, repeated_fields)
        )
    times = expected.round(3)
    if fault == "missing":
        times[np.random.default_rng(0).random(len(times)) < 0.8] = np.nan
        times[-5:] = np.nan
    elif fault == "reordered":
        times[1:-4:4], times[4:-1:4] = times[4:-1:4].copy(), times[1:-4:4].copy()
    elif fault == "outlier":
        times[[500, 9000]] = 40000, 3
    timeline = build_timeline(times, repeated_fields, rate)
    assert timeline.rate == rate and timeline.is_constant_frame_rate == (fault != "dropout")
    assert np.abs(timeline.to_seconds()[:-1] - expected).max() < 0.002


@pytest.mark.parametrize("breaks", [0, 5])
def test_two_hours_of_soft_pulldown_are_film(breaks):
    film = Fraction(24000, 1001)
    repeated_fields = (np.arange(int(7200 * film)) % 2).astype(np.int8)
    repeated_fields[np.arange(breaks) * 30000 + 1000] = 1  # An edit breaks the pattern.
    expected = (np.cumsum(2 + repeated_fields) - 2 - repeated_fields) * 1001 / 60000
    times = np.where(np.arange(len(expected)) % 12, np.nan, expected)
    timeline = build_timeline(times, repeated_fields, Fraction(30000, 1001), has_jitter=True)
    assert timeline.rate == film and timeline.is_constant_frame_rate == (not breaks)
    assert np.abs(timeline.to_seconds()[:-1] - expected).max() < 1 / film


def test_temporary_timestamp_jitter_gives_a_constant_frame_rate():
    times, repeated_fields = np.arange(1000) / 25, np.zeros(1000, np.int8)
    times[500:650] -= 2 / 25
    timeline = build_timeline(times, repeated_fields, Fraction(25), has_jitter=True)
    assert (timeline.rate, timeline.is_constant_frame_rate) == (25, True)


def test_two_hours_of_discontinuities_add_no_drift():
    """A discontinuity each minute, with audio that never ends exactly with the video."""
    random, packets = np.random.default_rng(0), []
    for part in range(120):
        start = random.uniform(0, 90000)
        packets += [(part, n / 25, 0, start + n / 25) for n in range(1500)]
        audio_lead = random.uniform(0, 0.3)
        packets += [
            (part, n * 0.032 - audio_lead + 0.4, 1, start + n * 0.032 - audio_lead)
            for n in range(1875)
        ]
    table = np.array(sorted(packets))
    packet_indexes = [np.flatnonzero(table[:, 2] == kind) for kind in (0, 1)]
    video, audio = (
        timestamps.StreamTimestamps(table[indexes, 3], np.full(len(indexes), duration), indexes)
        for indexes, duration in zip(packet_indexes, (0.04, 0.032), strict=True)
    )
    restarts = timestamps.repair_frame_timestamps(video.timestamps, video.durations)[1]
    assert timestamps.close_discontinuities(video, restarts, [audio], [], close_gaps=True) == 119
    shifts = [track.timestamps - table[track.packet_indexes, 3] for track in (video, audio)]
    assert np.abs(shifts[0][::1500].repeat(1875) - shifts[1]).max() < 1e-6
    assert np.diff(video.timestamps).min() > 0.039 and np.diff(video.timestamps).max() < 0.4


@pytest.mark.parametrize("jumped", [slice(0, 20), slice(300, 400), slice(900, None)])
@pytest.mark.parametrize("offset", [-5000, 5000])
def test_audio_only_timestamp_jumps_are_closed(jumped, offset):
    expected = np.arange(1000) / 25
    durations = np.full(1000, 0.04)
    packet_indexes = 2 * np.arange(1000)
    video, audio = (
        timestamps.StreamTimestamps(expected.copy(), durations, packet_indexes + n) for n in (0, 1)
    )
    audio.timestamps[jumped] += offset
    timestamps.close_discontinuities(video, [], [audio], [], close_gaps=True)
    assert audio.timestamps == pytest.approx(expected, abs=1e-6)


def test_restarts_with_coarsely_interleaved_audio_are_closed():
    order = np.tile([0] * 40 + [1] * 25 + [0] * 10 + [1] * 25, 4)
    times, durations = np.tile(np.arange(50) / 25, 4), np.full(200, 0.04)
    video, audio = (
        timestamps.StreamTimestamps(times.copy(), durations, np.flatnonzero(order == n))
        for n in (0, 1)
    )
    timestamps.close_discontinuities(video, [50, 100, 150], [audio], [], close_gaps=True)
    assert audio.timestamps == pytest.approx(np.arange(200) / 25) == video.timestamps


def test_a_long_still_frame_with_audio_is_not_a_discontinuity():
    video = timestamps.StreamTimestamps(
        np.array([0, 0.04, 30, 30.04]), np.full(4, 0.04), np.array([0, 1, 32, 34])
    )
    audio = timestamps.StreamTimestamps(np.arange(31.0), np.ones(31), np.array([*range(2, 32), 33]))
    assert timestamps.close_discontinuities(video, [], [audio], [], close_gaps=True) == 0


@pytest.mark.parametrize(
    ("name", "codec"), [("in.mpg", MPEG2), ("in.avi", MPEG4), ("in.h264", H264)]
)
def test_missing_timestamps_do_not_change_the_frame_rate(cli, name, codec):
    run_ffmpeg("-f", "lavfi", "-i", "color=black:32x32:25:d=3", *codec, name)
    timeline = open_input(Path(name).absolute()).timeline
    assert (len(timeline), timeline.rate, timeline.is_constant_frame_rate) == (75, 25, True)


def test_soft_pulldown_gives_the_constant_film_rate(cli):
    run_ffmpeg(
        *make_pattern_input(1, rate="30000/1001"),
        "-c:v",
        "mpeg2video",
        "-flags",
        "+ildct",
        "plain.m2v",
    )
    data, start, n = bytearray(Path("plain.m2v").read_bytes()), 0, 0
    while (start := data.find(b"\0\0\1\xb5", start) + 4) > 3:
        if data[start] >> 4 == 8:  # a picture's coding extension
            data[start + 3] = data[start + 3] & 0x7D | (0x82, 0, 2, 0x80)[n % 4]
            data[start + 4] |= 0x80
            n += 1
    Path("in.m2v").write_bytes(data)
    timeline = open_input(Path("in.m2v").absolute()).timeline
    assert (len(timeline), timeline.rate, timeline.is_constant_frame_rate) == (
        30,
        Fraction(24000, 1001),
        True,
    )


@pytest.mark.parametrize("output", ["o.mp4", "o.mkv"])
def test_a_long_last_frame_is_kept(resize_file, output):
    with av.open("in.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=24)
        for time in (0, 1, 2, 10, 11):
            frame = av.VideoFrame.solid(32, 24)
            frame.pts = time
            for packet in stream.encode(frame):
                packet.duration = 100 if time == 11 else 1
                container.mux(packet)
    resize_file("in.mp4", output)
    assert float(run_ffprobe(output)["format"]["duration"]) == pytest.approx(4.44, abs=0.002)


def test_audio_before_the_first_frame_is_kept(resize_file):
    run_ffmpeg(
        "-itsoffset",
        1,
        *make_pattern_input(),
        *make_tone_input(1.2),
        "-vsync",
        "passthrough",
        "-c:a",
        "flac",
        "in.mkv",
    )
    resize_file("in.mkv", "o.mov")
    assert read_timestamps("o.mov")[0] == pytest.approx(1) and read_audio_duration(
        "o.mov"
    ) == pytest.approx(1.2, 0.01)


def test_a_trimmed_mp4_keeps_all_its_audio_in_matroska(resize_file):
    run_ffmpeg(*make_pattern_input(2), *make_tone_input(2), *H264, "intact.mp4")
    run_ffmpeg("-ss", 1.4, "-i", "intact.mp4", "-c", "copy", "in.mp4")
    resize_file("in.mp4", "o.mkv")
    assert (
        read_audio_duration("o.mkv") == pytest.approx(0.6, abs=0.03)
        and read_timestamps("o.mkv")[0] == 0
    )


@pytest.mark.parametrize("flags", [[], ["--fps", 10]])
def test_a_scripts_durations_are_kept(resize_file, flags):
    run_ffmpeg(
        *make_pattern_input(2, rate=10),
        "-vf",
        "select='lt(t,0.5)+gt(t,1.3)'",
        "-vsync",
        "vfr",
        "in.mkv",
    )
    source = 'from vapoursynth import core\ncore.bs.VideoSource("in.mkv", cachemode=0)'
    Path("in.vpy").write_text(f"{source}.set_output()")
    resize_file("in.vpy", "o.mkv", *flags)
    assert read_timestamps("o.mkv") == pytest.approx(
        np.arange(20) / 10 if flags else read_timestamps("in.mkv")
    )


def test_a_truncated_file_renders_its_readable_frames_with_one_warning(resize_file):
    run_ffmpeg(
        *make_pattern_input(4, rate=10),
        *make_tone_input(4),
        *H264,
        "-g",
        10,
        "-movflags",
        "faststart",
        "in.mp4",
    )
    Path("in.mp4").write_bytes(Path("in.mp4").read_bytes()[: Path("in.mp4").stat().st_size // 2])
    stderr = resize_file("in.mp4", "o.mkv")
    assert stderr.count("Warning") == 1 and "of a stated 00:04.0" in stderr
    assert (
        f"{len(read_timestamps('o.mkv'))} frames can be read" in stderr
        and 12 < len(read_timestamps("o.mkv")) < 25
    )


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", H264), ("in.avi", ["-c:v", "mjpeg"])])
def test_damage_in_the_middle_does_not_stop_the_render(resize_file, name, codec):
    run_ffmpeg(*make_pattern_input(4, "64x48", 10), *codec, "-g", 10, name)
    zero_byte_range(name, 0.5, 2500)
    assert "damaged" in resize_file(name, "o.mkv", "--scale", 1)
    decodable_count = run_ffprobe(name, "-count_frames")["streams"][0]["nb_read_frames"]
    assert (
        len(read_timestamps("o.mkv")) >= int(decodable_count) - 1
        and read_timestamps("o.mkv")[-1] > 3.6
    )


@pytest.mark.parametrize("name", ["in.ts", "in.mkv", "in.mp4", "in.vob"])
def test_the_error_tolerant_reader_seeks_to_any_frame(cli, name):
    run_ffmpeg(
        *make_pattern_input(8, "48x32"),
        *make_tone_input(8),
        *(MPEG2 if "vob" in name else H264),
        "-g",
        12,
        name,
    )
    indexed, error_tolerant = (
        open_input(Path(name).absolute(), error_tolerant=error_tolerant).clip
        for error_tolerant in (False, True)
    )
    for n in (199, 100, 101, 0, 150, 49, 198, 12):
        assert bytes(error_tolerant.get_frame(n)[0]) == bytes(indexed.get_frame(n)[0])
