"""Streams are chosen from the whole file, and a file's type from its content."""

import _thread
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import (
    make_pattern_input,
    make_tone_input,
    read_audible_duration,
    read_frames,
    read_timestamps,
    write_concatenated,
    write_pgs_subtitle,
)
from PIL import Image

from vs_vsr.decoders import MediaType, detect_media_type, open_input, video

pytestmark = needs_ffmpeg
H264 = ["-c:v", "libx264", "-preset", "veryfast"]


def make_counter_input(first, count, size="32x32"):
    """Frame n has the luma 20 + 2 (first + n)."""
    return ["-f", "lavfi", "-i", f"color=s={size}:r=25:d={count / 25},geq=20+2*({first}+N):128:128"]


def read_counters(path):
    return [round((frame[0, 0] - 20) / 2) for frame in np.int32(read_frames(path, "yuv420p"))]


def read_packet_times(path, selector):
    packets = run_ffprobe(path, "-show_packets", "-select_streams", selector)["packets"]
    return [float(packet["pts_time"]) for packet in packets if int(packet["size"]) > 4]


@pytest.mark.parametrize(("name", "codec"), [("in.ts", "ac3"), ("in.flv", "aac")])
def test_audio_that_starts_late_is_kept(resize_file, name, codec):
    inputs = [*make_pattern_input(254, rate=1), "-itsoffset", 250, *make_tone_input(3)]
    run_ffmpeg(*inputs, *H264, "-bf", 0, "-c:a", codec, name)
    assert "left out" not in resize_file(name, "o.mkv", "--scale", 1, "--start", "248s")
    times = read_packet_times("o.mkv", "a")
    assert (times[0], times[-1]) == pytest.approx((2, 5), abs=0.05)


def test_dvd_subtitles_that_start_late_are_kept(resize_file):
    write_pgs_subtitle("s.sup", 220, 222)
    # FFmpeg also finds streams in the last 250 kB, so more than that follows the subtitle.
    inputs = [*make_pattern_input(270, "64x48", 5), "-copyts", "-i", "s.sup", "-map", 0, "-map", 1]
    codecs = ["-c:v", "mpeg2video", "-g", 1, "-q:v", 1, "-c:s", "dvdsub", "-f", "vob"]
    run_ffmpeg(*inputs, *codecs, "in.vob")
    assert len(run_ffprobe("in.vob", "-analyzeduration", "200M")["streams"]) == 1
    resize_file("in.vob", "o.mkv", "--scale", 1, "--start", "219s", "--end", "221s")
    assert read_packet_times("o.mkv", "s") == pytest.approx([1], abs=0.21)


NEW_PIDS = ["-mpegts_start_pid", 512, "-tables_version", 1]


@pytest.mark.parametrize(
    "change",
    [
        [*NEW_PIDS, "-output_ts_offset", 0.8],
        [*NEW_PIDS, "-c:v", "mpeg2video", "-q:v", 1, "-c:a", "mp2"],
        [*NEW_PIDS, "-map", 1, "-map", 0, "-mpegts_pmt_start_pid", 4000],
        ["-mpegts_start_pid", 512, "-mpegts_service_id", 7, "-output_ts_offset", 500],
        ["-streamid", "1:600", "-tables_version", 1],
    ],
    ids=["continuous", "codecs", "order", "service", "audio only"],
)
@pytest.mark.parametrize("part_count", [2, 3])
def test_a_programme_is_followed_across_pid_changes(resize_file, change, part_count):
    """The third part returns to the PIDs of the first."""
    parts = [
        [*make_counter_input(20 * n, 20), *make_tone_input(0.8), *H264, "-qp", 1, "-c:a", "aac"]
        for n in range(part_count)
    ]
    parts[1] += change
    write_concatenated("in.ts", *parts)
    assert "left out" not in resize_file("in.ts", "o.mkv", "--scale", 1, "--preset", "ffv1")
    assert read_counters("o.mkv") == list(range(20 * part_count))
    assert [s["codec_type"] for s in run_ffprobe("o.mkv")["streams"]] == ["video", "audio"]
    assert read_audible_duration("o.mkv") == pytest.approx(0.8 * part_count, abs=0.08)
    assert read_timestamps("o.mkv")[-1] == pytest.approx(0.8 * part_count - 0.04, abs=0.09)


def test_audio_tracks_keep_their_languages_across_a_pid_change(resize_file):
    def make_part(*languages):
        inputs = [*make_pattern_input(0.8), *make_tone_input(0.8), "-f", "lavfi", "-i", "anullsrc"]
        maps = [("-map", 1 + (language == "deu")) for language in languages]
        tags = [(f"-metadata:s:a:{n}", f"language={name}") for n, name in enumerate(languages)]
        return [*inputs, "-t", 0.8, "-map", 0, *sum(maps + tags, ()), *H264, "-ar", 48000, "-ac", 2]

    write_concatenated("in.ts", make_part("eng", "deu"), [*make_part("deu", "eng"), *NEW_PIDS])
    resize_file("in.ts", "o.mkv", "--scale", 1)
    assert [s["tags"]["language"] for s in run_ffprobe("o.mkv")["streams"][1:]] == ["eng", "deu"]
    assert read_audible_duration("o.mkv") == pytest.approx(1.6, abs=0.08)


def test_only_the_audio_of_the_videos_programme_is_kept(resize_file):
    inputs = [*make_tone_input(), *make_pattern_input(), *make_pattern_input(size="64x48")]
    maps = ["-map", 0, "-map", 1, "-map", 0, "-map", 2, "-map", 0]
    tags = [(f"-metadata:s:a:{n}", f"language={v}") for n, v in enumerate(["deu", "eng", "fra"])]
    programs = ["-program", "st=0", "-program", "st=1:st=2", "-program", "st=3:st=4"]
    run_ffmpeg(*inputs, *maps, *sum(tags, ()), *programs, *H264, "-c:a", "aac", "in.ts")
    assert "other programmes (0, 1, 2)" in resize_file("in.ts", "o.mp4", "--scale", 1)
    main, audio = run_ffprobe("o.mp4")["streams"]
    assert (main["width"], audio["tags"]["language"]) == (64, "fra")


@pytest.mark.parametrize(
    ("first", "options"),
    [
        (make_counter_input(50, 1), []),
        (make_counter_input(50, 1, "64x64"), []),
        (make_counter_input(50, 3), []),
        (make_counter_input(50, 10, "16x16"), []),
        (make_counter_input(50, 10), ["-disposition:0", 0, "-disposition:1", "default"]),
    ],
    ids=["still", "large still", "intro", "proxy", "not default"],
)
def test_the_main_video_is_chosen_over_a_preview(resize_file, first, options):
    run_ffmpeg(*first, *make_counter_input(0, 10), "-map", 0, "-map", 1, *options, *H264, "in.mkv")
    assert "video track 0 (h264) is left out" in resize_file("in.mkv", "o.mkv", "--scale", 1)
    assert read_counters("o.mkv") == pytest.approx(list(range(10)), abs=1)


@pytest.mark.parametrize("codec", [[*H264, "-x264-params", "open-gop=1:tff=1"], ["-bf", 2]])
def test_a_capture_cut_at_both_ends_gives_the_frames_that_ffmpeg_decodes(cli, codec):
    run_ffmpeg(*make_pattern_input(4, "128x96"), *codec, "-g", 25, "-b:v", "600k", "intact.ts")
    data = Path("intact.ts").read_bytes()
    Path("in.ts").write_bytes(data[len(data) // 8 // 188 * 188 : len(data) * 7 // 8])
    expected = run_ffmpeg("-v", "quiet", "-i", "in.ts", "-vsync", 0, "-f", "rawvideo", "-").stdout
    expected = np.frombuffer(expected, np.uint8).reshape(-1, 144, 128)[:, :96]
    for error_tolerant in (False, True):
        clip = open_input(Path("in.ts").absolute(), error_tolerant=error_tolerant).clip
        assert len(clip) == len(expected) > 50
        clip.get_frame(len(clip) - 1)  # It is damaged, so its pixels depend on the decoder.
        for n in (2, 3, 0, 50, 24, 1):
            assert np.array_equal(clip.get_frame(n)[0], expected[n])


@pytest.mark.parametrize("percent", [72, 80, 91])
def test_a_truncated_mp4_gives_every_frame_that_ffmpeg_decodes(cli, percent):
    run_ffmpeg(*make_pattern_input(2, "64x48"), *H264, "-movflags", "faststart", "intact.mp4")
    data = Path("intact.mp4").read_bytes()
    Path("in.mp4").write_bytes(data[: len(data) * percent // 100])
    hashes = run_ffmpeg("-threads", 1, "-i", "in.mp4", "-vsync", 0, "-f", "framecrc", "-").stdout
    clip = open_input(Path("in.mp4").absolute()).clip
    assert sum(1 for _ in clip.frames()) == hashes.count(b"\n0,")


def test_the_media_type_is_detected_from_the_content(cli):
    first, *rest = (Image.new("RGB", (16, 16), (60 * n,) * 3) for n in range(3))
    first.save("png.mp4", "PNG")
    first.save("100%d.jpg")
    first.save("still.avif")
    first.save("animated.avif", save_all=True, append_images=rest)
    first.save("animated.png", save_all=True, append_images=rest)
    outputs = ["-map", 0, "-f", "matroska", "video.jpg", "-map", 0, "-f", "mjpeg", "stream"]
    run_ffmpeg(*make_pattern_input(), *outputs)
    cover = [
        "-i",
        "png.mp4",
        "-map",
        0,
        "-map",
        1,
        "-c:v",
        "copy",
        "-disposition:v",
        "attached_pic",
    ]
    run_ffmpeg(*make_tone_input(), *cover, "song.mp3")
    for name in ("notes.txt", "text.png", "text.mkv", "script.vpy"):
        Path(name).write_text("a line of text\n" * 200)
    assert {path.name: detect_media_type(path) for path in Path().iterdir()} == {
        **dict.fromkeys(["png.mp4", "100%d.jpg", "still.avif"], MediaType.IMAGE),
        **dict.fromkeys(["animated.avif", "animated.png", "video.jpg", "stream"], MediaType.VIDEO),
        **dict.fromkeys(["song.mp3", "notes.txt", "text.png", "text.mkv"]),
        "script.vpy": MediaType.SCRIPT,
    }


def test_ctrl_c_does_not_wait_for_bestsource(cli, monkeypatch):
    """`interrupt_main` wakes no blocked wait, which is how Ctrl-C behaves on Windows."""
    release, has_returned = threading.Event(), threading.Event()

    def block_indexing(*_):
        release.wait(0.3)
        _thread.interrupt_main()
        release.wait(30)
        has_returned.set()

    monkeypatch.setattr(video, "open_bestsource", block_indexing)
    run_ffmpeg(*make_pattern_input(), "in.mkv")
    with pytest.raises(KeyboardInterrupt):
        open_input(Path("in.mkv").absolute())
    assert not has_returned.is_set()
    release.set()
