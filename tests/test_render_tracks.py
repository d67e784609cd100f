"""Audio, subtitles, cover art and tags are kept, or are reported before the render."""

import os
import re
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import (
    make_pattern_input,
    make_tone_input,
    read_audio_duration,
    read_timestamps,
    write_concatenated,
    write_pgs_subtitle,
)

from vs_vsr.encoders.tracks import mapping
from vs_vsr.media.timecode import offset_timecode
from vs_vsr.render import run
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg


def read_channel_levels(path):
    with av.open(path) as container:
        stream = container.streams.audio[0]
        samples = np.hstack([frame.to_ndarray() for frame in container.decode(stream)])
        names = [channel.name for channel in stream.codec_context.layout.channels]
        return dict(zip(names, np.abs(samples).max(1), strict=True)), stream.codec_context.extradata


def read_cues(path):
    text = (
        run_ffmpeg("-i", path, "-map", "0:s:0", "-f", "srt", "-").stdout.decode().replace("\r", "")
    )
    actual = re.findall(r":(\d\d),(\d+) --> \d+:\d+:(\d\d),(\d+)\n(.*?)\n\n", text, re.S)
    return [(int(a + b), int(c + d), re.sub("<.*?>", "", text)) for a, b, c, d, text in actual]


@pytest.mark.parametrize(
    ("layout", "channel", "configurations", "expected_channels"),
    [
        ("5.1(side)", "SL", {6}, {"BL", "SL"}),
        ("6.1", "BC", {7, 12}, {"BL", "BR"}),
        ("7.1", "FC", {7, 12}, {"FC"}),
        ("quad", "FL", {5}, {"FL"}),
    ],
)
def test_surround_becomes_aac_with_a_standard_layout(
    resize_file, layout, channel, configurations, expected_channels
):
    run_ffmpeg(
        *make_pattern_input(),
        *make_tone_input(),
        "-af",
        f"pan={layout}|{channel}=c0",
        "-c:a",
        "wavpack",
        "in.mkv",
    )
    resize_file("in.mkv", "o.mp4")
    actual, header = read_channel_levels("o.mp4")
    active_channels = {name for name, level in actual.items() if level > 0.05}
    assert (
        header[1] >> 3 & 15 in configurations
        and active_channels
        and active_channels <= expected_channels
    )


@pytest.mark.parametrize(("codec", "output"), [("mp2", "o.mp4"), ("aac", "o.mkv")])
def test_audio_that_changes_its_layout_and_rate_gets_the_larger(resize_file, codec, output):
    parts = ((1, 44100), (2, 48000))
    write_concatenated(
        "in.ts",
        *(
            [*make_pattern_input(1), *make_tone_input(1, rate), "-c:a", codec, "-ac", n]
            for n, rate in parts
        ),
    )
    resize_file("in.ts", output, "--scale", 1)
    audio = run_ffprobe(output)["streams"][1]
    assert (audio["channels"], audio["sample_rate"]) == (2, "48000")
    assert read_audio_duration(output) == pytest.approx(2, abs=0.1)


def test_a_damaged_adts_packet_does_not_stop_the_render(resize_file):
    run_ffmpeg(*make_pattern_input(4, rate=2), *make_tone_input(4), "-c:a", "aac", "in.ts")
    data = bytearray(Path("in.ts").read_bytes())
    header = data.index(b"\xff\xf1\x4c", len(data) * 3 // 4)
    data[header : header + 2] = bytes(2)
    Path("in.ts").write_bytes(data)
    assert "since it is damaged" in resize_file("in.ts", "o.mkv")
    assert read_audio_duration("o.mkv") == pytest.approx(4, abs=0.05)


def test_overlapping_subtitles_are_all_shown_in_quicktime(resize_file):
    lines = ("00,200 --> 00:00:01,500\nfirst", "00,800 --> 00:00:01,200\nsecond")
    Path("s.srt").write_text("".join(f"1\n00:00:{line}\n\n" for line in lines))
    run_ffmpeg(*make_pattern_input(2, rate=2), "-i", "s.srt", "-c:s", "copy", "in.mkv")
    resize_file("in.mkv", "o.mp4")
    assert read_cues("o.mp4") == [
        (200, 800, "first"),
        (800, 1200, "first\nsecond"),
        (1200, 1500, "first"),
    ]


@pytest.mark.parametrize("output", ["o.mp4", "o.mkv"])
@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("cp1252", "Où est le café ? Ça va très bien, merci à vous."),
        ("cp1251", "Привет! Я не знаю, где находится библиотека. Это очень далеко."),
    ],
)
def test_subtitles_become_utf8(resize_file, output, charset, text):
    Path("s.srt").write_bytes(f"1\n00:00:00,040 --> 00:00:00,160\n{text}\n".encode(charset))
    run_ffmpeg(*make_pattern_input(), "-i", "s.srt", "-c:s", "copy", "in.mkv")
    assert "read as" in resize_file("in.mkv", output) and read_cues(output) == [(40, 160, text)]


@pytest.mark.parametrize("output", ["o.mkv", "o.mp4"])
def test_dvd_subtitles_keep_their_times_across_a_discontinuity(resize_file, output):
    # Two lines of 2×2 pixels, shown for 0.3 s.
    spu = "0024 0006 0909 0000 001e 01 030123 04ffff 05000001000001 0600040005 ff 001a001e02ff"
    with av.open("s.mkv", "w", "matroska") as container:
        packet = av.Packet(bytes.fromhex(spu))
        packet.stream = container.add_mux_stream("dvd_subtitle")
        packet.time_base, packet.pts, packet.dts = Fraction(1, 1000), 400, 400
        container.mux(packet)
    part = [
        *make_pattern_input(1),
        *make_tone_input(1),
        "-copyts",
        "-i",
        "s.mkv",
        "-map",
        0,
        "-map",
        1,
        "-map",
        2,
    ]
    write_concatenated("in.vob", *[[*part, "-c:a", "ac3", "-c:s", "copy", "-f", "dvd"]] * 2)
    assert "left out" not in resize_file("in.vob", output, "--scale", 1)
    packets = run_ffprobe(output, "-show_packets", "-select_streams", "s")["packets"]
    starts = [float(packet["pts_time"]) for packet in packets if int(packet["size"]) > 4]
    assert np.subtract(starts, read_timestamps(output)[0]) == pytest.approx([0.4, 1.4], abs=0.02)


def test_quicktimes_subtitles_timecode_and_chapters_go_to_matroska(resize_file):
    Path("s.srt").write_text("1\n00:00:00,040 --> 00:00:00,160\nOlá\n", "utf-8")
    Path("meta").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=2\ntitle=One\n")
    metadata_options = ["-i", "s.srt", "-i", "meta", "-c:s", "mov_text", "-timecode", "01:00:00:00"]
    run_ffmpeg(*make_pattern_input(), *metadata_options, "in.mp4")
    assert "left out" not in resize_file("in.mp4", "o.mkv") and read_cues("o.mkv") == [
        (40, 160, "Olá")
    ]
    actual = run_ffprobe("o.mkv")
    assert len(actual["chapters"]) == 1 and actual["format"]["tags"]["TIMECODE"] == "01:00:00:00"


def test_cover_art_is_kept_or_reported(resize_file):
    run_ffmpeg(*make_pattern_input(), "-frames", 1, "cover.jpg")
    run_ffmpeg(
        *make_pattern_input(),
        "-attach",
        "cover.jpg",
        "-metadata:s:t",
        "mimetype=image/jpeg",
        "in.mkv",
    )
    for source, output in (("in.mkv", "o.mp4"), ("o.mp4", "o.mkv")):
        assert "left out" not in resize_file(source, output, "--scale", 1)
        kept = run_ffmpeg("-i", output, "-map", "0:v:1", "-c", "copy", "-f", "rawvideo", "-").stdout
        assert kept == Path("cover.jpg").read_bytes()
    assert "cover track 1 (mjpeg) is left out" in resize_file("in.mkv", "o.mov")


def test_tags_are_kept_or_reported(resize_file):
    tags = ["-metadata", "com.apple.quicktime.make=Apple", "-metadata", "title=Day"]
    run_ffmpeg(*make_pattern_input(), *tags, "-movflags", "use_metadata_tags", "in.mov")
    assert "left out" not in resize_file("in.mov", "o.mp4")
    actual = run_ffprobe("o.mp4")["format"]["tags"]
    assert (actual["com.apple.quicktime.make"], actual["title"]) == ("Apple", "Day")
    run_ffmpeg(*make_pattern_input(), "-metadata", "mood=calm", "in.mkv")
    assert "the tags MOOD are left out" in resize_file("in.mkv", "p.mp4")


def test_a_data_track_and_embedded_captions_are_reported(resize_file):
    run_ffmpeg(*make_pattern_input(), "-c:v", "mpeg2video", "plain.m2v")
    captions, first_slice = b"\0\0\1\xb2GA94\3\x41\xff\xfc\x94\x2c\xff", b"\0\0\1\1"
    Path("c.m2v").write_bytes(
        Path("plain.m2v").read_bytes().replace(first_slice, captions + first_slice)
    )
    Path("data").write_bytes(bytes(2000))
    inputs = ["-fflags", "genpts", "-i", "c.m2v", "-f", "data", "-i", "data"]
    run_ffmpeg(*inputs, "-map", 0, "-map", 1, "-c", "copy", "in.ts")
    stderr = resize_file("in.ts", "o.mkv")
    assert re.search("data track 1 .* is left out", stderr) and "closed captions" in stderr


def test_a_script_that_upscales_is_only_encoded_with_its_audio(upscale_file, tiny_models):
    run_ffmpeg(*make_pattern_input(), *make_tone_input(), "-c:a", "pcm_s24le", "in.mkv")
    Path("in.vpy").write_text(
        "from vapoursynth import core\n"
        'clip = core.bs.VideoSource("in.mkv", cachemode=0)\n'
        f"clip.vsr.TDAN(model={tiny_models['tdan']!r}).set_output()\n"
        'core.bs.AudioSource("in.mkv", cachemode=0).set_output(1)\n'
    )
    assert "only encoded" in upscale_file("in.vpy", "o.mkv")
    assert run_ffprobe("o.mkv")["streams"][0]["width"] == 128
    samples = [run_ffmpeg("-i", name, "-f", "s24le", "-").stdout for name in ("in.mkv", "o.mkv")]
    assert samples[0] == samples[1]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["o.mxf", "--size", "256x144"], "15 fps.*--fps"),
        (["o.mp4", "-x", "colour=red"], "libx264 has no option 'colour'"),
        (["o.mp4", "-x", "preset=quick"], "h264 cannot encode this .*quick"),
        (["o.mp4"], r"cannot hold audio track 1 \(truehd\)"),
    ],
)
def test_what_ffmpeg_rejects_is_reported_before_any_frame(
    upscale_file, monkeypatch, arguments, expected_error
):
    run_ffmpeg(
        *make_pattern_input(rate=15),
        *make_tone_input(),
        "-ac",
        2,
        "-c:a",
        "truehd",
        "-strict",
        -2,
        "in.mkv",
    )
    monkeypatch.setattr(mapping, "_can_copy", lambda _, container: container == "mp4")
    monkeypatch.delattr(run, "render_segments")
    with pytest.raises(VsrError, match=expected_error):
        upscale_file("in.mkv", *arguments)
    assert [path.name for path in Path().iterdir()] == ["in.mkv"]


def write_subtitled_video(texts, *options):
    """Cue n lasts from n s to n.5 s."""
    cues = (
        b"1\n00:00:%02d,000 --> 00:00:%02d,500\n%s\n\n" % (n, n, t) for n, t in enumerate(texts)
    )
    Path("s.srt").write_bytes(b"".join(cues))
    video = make_pattern_input(len(texts), rate=1)
    run_ffmpeg(*video, "-i", "s.srt", "-c:s", "copy", *options, "in.mkv")


@pytest.mark.parametrize("output", ["o.mkv", "o.mp4"])
def test_valid_utf8_is_unchanged_beside_invalid_bytes(resize_file, output):
    valid = ["Le café est déjà prêt", "Привет", "Order +ABCDEFGH now"]
    invalid = [b"One caf\xe9, please", "Déjà vu, caf".encode() + b"\xe9"]
    write_subtitled_video([*map(str.encode, valid), *invalid])
    resize_file("in.mkv", output)
    assert [cue[2] for cue in read_cues(output)] == [*valid, "One café, please", "Déjà vu, café"]


@pytest.mark.parametrize("text", [b"~{hi~} there", b"Order +ABCDEFGH now"])
def test_ascii_that_resembles_an_escape_sequence_is_unchanged(resize_file, text):
    write_subtitled_video([text])
    assert "read as" not in resize_file("in.mkv", "o.mkv")
    assert run_ffmpeg("-i", "o.mkv", "-map", "0:s", "-c", "copy", "-f", "data", "-").stdout == text


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no arguments of raw bytes")
def test_tags_in_a_legacy_encoding_become_utf8(resize_file):
    title = os.fsdecode("Café – été à Noël".encode("cp1252"))
    run_ffmpeg(
        *make_pattern_input(), "-metadata", f"title={title}", "-metadata", "artist=Zoë", "in.avi"
    )
    resize_file("in.avi", "o.mkv")
    tags = run_ffprobe("o.mkv")["format"]["tags"]
    assert (tags["title"], tags["ARTIST"]) == ("Café – été à Noël", "Zoë")


@pytest.mark.parametrize("output", ["o.mp4", "o.mov", "o.mkv"])
@pytest.mark.parametrize("disposition", ["0", "default"])
def test_subtitles_keep_their_default_flag(resize_file, output, disposition):
    write_subtitled_video([b"text"], "-disposition:s", disposition, "-default_mode", "passthrough")
    resize_file("in.mkv", output)
    assert run_ffprobe(output)["streams"][1]["disposition"]["default"] == (disposition == "default")


@pytest.mark.parametrize("output", ["o.mkv", "o.mp4"])
def test_a_subtitle_before_the_first_frame_is_kept(resize_file, output):
    Path("s.srt").write_text("1\n00:00:00,200 --> 00:00:00,600\nearly\n")
    inputs = ["-itsoffset", 1, *make_pattern_input(), "-i", "s.srt"]
    run_ffmpeg("-copyts", *inputs, "-vsync", "passthrough", "-c:s", "copy", "in.mkv")
    resize_file("in.mkv", output)
    assert read_cues(output) == [(0, 400, "early")]
    assert read_timestamps(output)[0] == pytest.approx(0.8)


def read_bitmaps(path):
    """The start time, the display duration and the rectangles of each bitmap subtitle."""
    with av.open(path) as container:
        stream = container.streams.subtitles[0]
        packets = [packet for packet in container.demux(stream) if packet.size > 4]
        decoded = [(packet, stream.codec_context.decode2(packet)) for packet in packets]
        return [
            (float(packet.pts * packet.time_base), each.end_display_time / 1000, each.rects)
            for packet, each in decoded
            if each and each.rects
        ]


@pytest.mark.parametrize(
    ("name", "codec"), [("in.mkv", "copy"), ("in.ts", "dvbsub"), ("in.vob", "dvdsub")]
)
def test_a_bitmap_subtitle_that_is_on_screen_at_the_start_is_shown(resize_file, name, codec):
    write_pgs_subtitle("s.sup")
    options = ["-fix_sub_duration"] if codec == "dvdsub" else []
    inputs = ["-copyts", *make_pattern_input(3, "64x48", 5), *options, "-i", "s.sup"]
    run_ffmpeg(*inputs, "-map", 0, "-map", 1, "-c:v", "mpeg2video", "-c:s", codec, name)
    resize_file(name, "o.mkv", "--scale", 1, "--start", "1.6s")
    ((start, duration, _),) = read_bitmaps("o.mkv")
    assert start == 0 and (codec != "dvdsub" or duration == pytest.approx(0.9, abs=0.03))
    resize_file(name, "cleared.mkv", "--scale", 1, "--start", "2.8s")
    assert not read_bitmaps("cleared.mkv")


@pytest.mark.parametrize("output", ["o.mkv", "o.mp4"])
def test_dvd_subtitles_state_the_canvas_of_the_source(resize_file, output):
    write_pgs_subtitle("s.sup", 0.1)
    inputs = [*make_pattern_input(0.4, "64x48"), "-i", "s.sup", "-map", 0, "-map", 1, "-t", 0.4]
    run_ffmpeg(*inputs, "-c:v", "mpeg2video", "-c:s", "dvdsub", "-f", "vob", "in.vob")
    resize_file("in.vob", output, "--scale", 2)
    subtitles = run_ffprobe(output)["streams"][1]
    assert (subtitles["width"], subtitles["height"]) == (64, 48)


def test_undecodable_audio_is_reported_and_never_written_as_silence(resize_file):
    inputs = [*make_pattern_input(), *make_tone_input(), "-c:a", "dca", "-strict", -2]
    run_ffmpeg(*inputs, "-bsf:a", "noise=amount=1", "in.mkv")
    assert "(dts) is left out, since it cannot be decoded" in resize_file("in.mkv", "o.mp4")
    assert len(run_ffprobe("o.mp4")["streams"]) == 1
    assert "cannot be decoded, and is copied" in resize_file("in.mkv", "o.mkv")


def test_audio_that_is_undecodable_in_part_is_reported(resize_file):
    inputs = [*make_pattern_input(3, rate=1), *make_tone_input(3), "-c:a", "dca", "-strict", -2]
    run_ffmpeg(*inputs, "-bsf:a", "noise=amount='gt(n\\,94)'", "in.mkv")
    seconds = re.search(r"about (\S+) s cannot be decoded", resize_file("in.mkv", "o.mp4"))[1]
    assert float(seconds) == pytest.approx(2, abs=0.4)


def test_truehd_is_not_taken_for_undecodable(resize_file):
    inputs = [*make_pattern_input(1, rate=2), *make_tone_input(1), "-ac", 2]
    run_ffmpeg(*inputs, "-c:a", "truehd", "-strict", -2, "in.mkv")
    assert "decoded" not in resize_file("in.mkv", "o.mp4")


@pytest.mark.parametrize("output", ["o.mov", "o.mxf"])
def test_the_reel_name_is_kept_and_unchanged_pcm_is_not_reported(resize_file, output):
    tags = ["-timecode", "01:00:00:00", "-metadata:s:v", "reel_name=A001C002"]
    run_ffmpeg(*make_pattern_input(), *make_tone_input(), *tags, "-c:a", "pcm_s24le", "in.mov")
    assert "pcm" not in resize_file("in.mov", output, "--size", "256x192")
    streams = run_ffprobe(output)["streams"]
    assert "A001C002" in [stream.get("tags", {}).get("reel_name") for stream in streams]


@pytest.mark.parametrize(
    ("rate", "expected"),
    [(30, "01:00:00:00"), (Fraction(60000, 1001), "01:00:00;00"), (25, "01:00:00:00")],
)
def test_only_ntsc_rates_have_drop_frame_timecode(rate, expected):
    assert offset_timecode("01:00:00;00", 0, Fraction(30000, 1001), Fraction(rate)) == expected


def test_blu_ray_subtitles_that_are_split_into_segments_are_kept(resize_file):
    write_pgs_subtitle("s.sup")
    inputs = ["-copyts", *make_pattern_input(3, "64x48", 5), "-i", "s.sup", "-map", 0, "-map", 1]
    run_ffmpeg(*inputs, "-c:v", "libx264", "-c:s", "copy", "in.m2ts")
    for start, expected in (("0", 0.5), ("1.6s", 0)):
        resize_file("in.m2ts", "o.mkv", "--scale", 1, "--start", start, "--overwrite")
        assert [bitmap[0] for bitmap in read_bitmaps("o.mkv")] == [
            pytest.approx(expected, abs=0.01)
        ]
