"""What `vs-vsr upscale` preserves of a file, as ffprobe reports it."""

import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import (
    SAMPLE,
    clip_to_array,
    compute_psnr,
    load_sample_clip,
    make_panning_frames,
    needs_ffmpeg,
    run_ffmpeg,
    run_ffprobe,
    upscale_clip,
)
from media import read_frames, read_timestamps
from PIL import Image
from vapoursynth import core

from vs_vsr import api, deinterlace
from vs_vsr.clip_tools.arrays import convert_to_clip
from vs_vsr.evaluation.protocols import resize_pixels
from vs_vsr.media.timecode import offset_timecode
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
CROPPED_SAMPLE = ["-i", SAMPLE, "-vf", "crop=64:32:90:40"]
CHAPTERS = ";FFMETADATA1\ntitle=Film\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/10\nSTART={5 * i}\nEND={5 * i + 5}\ntitle=Part {i}\n" for i in range(2)
)


@pytest.fixture
def render(cli, tiny_models):
    return lambda *arguments: (
        cli("upscale", "--model", tiny_models["ovsr"], "--mode", "local", *arguments).err
    )


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """One second, anamorphic, with a click at 0.6 s in two audio tracks and a subtitle then."""
    directory = tmp_path_factory.mktemp("film")
    subtitles, metadata, path = (directory / name for name in ("s.srt", "metadata", "film.mkv"))
    subtitles.write_text("1\n00:00:00,600 --> 00:00:00,900\nOlá\n", "utf-8")
    metadata.write_text(CHAPTERS)
    run_ffmpeg(
        *("-i", SAMPLE, "-f", "lavfi", "-i", "aevalsrc='between(t,0.6,0.61)*sin(9000*t)':s=48000"),
        *("-i", subtitles, "-i", metadata, "-map", 0, "-map", 1, "-map", 1, "-map", 2),
        *("-map_metadata", 3, "-t", 1, "-vf", "crop=64:32:90:40,setsar=32/27"),
        *("-c:a:0", "pcm_s16le", "-c:a:1", "flac", "-c:s", "srt"),
        *("-metadata:s:a:1", "language=por", "-metadata", "timecode=01:00:00:00", path),
    )
    return path


def probe_video(path):
    return run_ffprobe(path)["streams"][0]


def find_click_time(path, track):
    with av.open(path) as container:
        planar = av.AudioResampler("fltp")
        for frame in (f for raw in container.decode(audio=track) for f in planar.resample(raw)):
            if (is_loud := np.abs(frame.to_ndarray()[0]) > 0.3).any():
                return frame.time + is_loud.argmax() / frame.sample_rate


@pytest.mark.parametrize("start", [0, 10])
@pytest.mark.parametrize(
    ("name", "flags", "codec", "pixel_format"),
    [
        ("o.mp4", [], "h264", "yuv420p"),
        ("o.mp4", ["--bits", "10"], "hevc", "yuv420p10le"),
        ("o.mkv", ["--preset", "h265"], "hevc", "yuv420p"),
        ("o.mov", [], "prores", "yuv422p10le"),
        ("o.mov", ["--preset", "dnxhr"], "dnxhd", "yuv422p"),
        ("o.mkv", ["--preset", "ffv1"], "ffv1", "yuv420p"),
    ],
)
def test_everything_is_kept_and_in_sync(resize_file, film, name, flags, codec, pixel_format, start):
    resize_file(film, name, "--start", start, *flags)
    probed, skipped_seconds = run_ffprobe(name, "-show_packets", "-select_streams", "s"), start / 25
    video, _, second_audio, subtitles, *_ = run_ffprobe(name)["streams"]
    expected = {"codec_name": codec, "pix_fmt": pixel_format, "width": 256, "r_frame_rate": "25/1"}
    expected |= {"sample_aspect_ratio": "32:27", "color_space": "smpte170m", "color_range": "tv"}
    if codec == "dnxhd":
        expected["color_space"] = "bt709"
    assert {key: video[key] for key in expected} == expected
    timestamps = read_timestamps(name)
    assert np.subtract(timestamps, timestamps[0]) == pytest.approx(
        np.arange(25 - start) / 25, abs=1e-3
    )
    for click_time in (find_click_time(name, 0), find_click_time(name, 1)):
        assert click_time - timestamps[0] == pytest.approx(0.6 - skipped_seconds, abs=0.003)
    [cue] = [packet for packet in probed["packets"] if int(packet["size"]) > 2]
    assert float(cue["pts_time"]) - timestamps[0] == pytest.approx(0.6 - skipped_seconds, abs=0.003)
    assert "Olá" in run_ffmpeg("-i", name, "-f", "srt", "-").stdout.decode()
    assert second_audio["tags"]["language"] == "por" and subtitles["codec_type"] == "subtitle"
    chapters = [(c["tags"]["title"], float(c["start_time"])) for c in probed["chapters"]]
    assert chapters == [("Part 0", 0), ("Part 1", pytest.approx(0.5 - skipped_seconds, abs=0.11))]
    tags = {k.lower(): v for k, v in (probed["format"]["tags"] | video["tags"]).items()}
    assert (tags["timecode"], tags["title"]) == (f"01:00:00:{start:02}", "Film")


def test_mxf_reports_what_it_cannot_hold(resize_file, film):
    with pytest.raises(VsrError, match="pixel aspect"):
        resize_file(film, "o.mxf")
    with pytest.raises(VsrError, match="256×120"):
        resize_file(film, "o.mxf", "--size", "152x64")
    run_ffmpeg("-i", film, "-map", 0, "-vf", "setsar=1", "-c:a", "copy", "square.mkv")
    assert "subtitle track 3 (ass) is left out" in resize_file("square.mkv", "o.mxf")
    assert [s["codec_name"] for s in run_ffprobe("o.mxf")["streams"]] == [
        "dnxhd",
        "pcm_s24le",
        "pcm_s24le",
    ]


@pytest.mark.parametrize("name", ["o.mp4", "o.mkv"])
def test_variable_timing_is_kept_across_segments(resize_file, name):
    variable_rate = "crop=16:16,setpts='(N*40+mod(N,3)*13+gte(N,129)*500)/1000/TB'"
    timing = ["-vsync", "passthrough", "-enc_time_base", "1/1000"]
    run_ffmpeg(
        "-stream_loop", 2, "-i", SAMPLE, "-vf", f"settb=1/1000,{variable_rate}", *timing, "in.mkv"
    )
    resize_file("in.mkv", name)
    assert len(read_timestamps(name)) == 144 and read_timestamps(name) == pytest.approx(
        read_timestamps("in.mkv"), abs=1e-4
    )


def test_a_late_start_of_the_video_stays_in_sync(render, film):
    delayed_video = ["-itsoffset", 0.2, "-i", film, "-i", film, "-map", "0:v", "-map", "1:a:0"]
    run_ffmpeg(*delayed_video, "-c:v", "mpeg2video", "-c:a", "ac3", "in.ts")
    render("in.ts", "o.mp4")
    offsets = [find_click_time(name, 0) - read_timestamps(name)[0] for name in ("in.ts", "o.mp4")]
    assert offsets[1] == pytest.approx(offsets[0], abs=0.002)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation(resize_file, degrees):
    run_ffmpeg(*CROPPED_SAMPLE, "-frames", 3, "flat.mp4")
    with av.open("flat.mp4") as source, av.open("in.mp4", "w") as rotated:
        stream = rotated.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in (p for p in source.demux() if p.size):
            packet.stream = stream
            rotated.mux(packet)
    run_ffmpeg("-i", "in.mp4", "-frames", 1, "reference.png")
    reference = Image.open("reference.png")
    resize_file("in.mp4", "o.mov", "--size", f"{2 * reference.width}x")
    resize_file("in.mp4", "direct.png", "--scale", 2, "--end", 0)
    run_ffmpeg("-i", "o.mov", "-frames", 1, "-pix_fmt", "rgb24", "played.png")
    for image in map(Image.open, ("direct.png", "played.png")):
        assert (
            image.size == (2 * reference.width, 2 * reference.height)
            and compute_psnr(image.reduce(2), reference) > 25
        )
    assert (
        probe_video("o.mov")["side_data_list"][0]["rotation"]
        == probe_video("in.mp4")["side_data_list"][0]["rotation"]
    )


@pytest.mark.parametrize("preset", ["h264", "h265"])
def test_hdr_tags(resize_file, preset):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    tags = ["-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", "smpte2084"]
    x265 = ["-c:v", "libx265", "-x265-params", f"master-display={display}:max-cll=1000,400"]
    run_ffmpeg(*CROPPED_SAMPLE, "-frames", 3, "-pix_fmt", "yuv420p10le", *tags, *x265, "in.mkv")
    resize_file("in.mkv", "o.mp4", "--preset", preset)

    def read_hdr_metadata(path):
        with av.open(path) as container:
            frame = next(container.decode(video=0))
            names = "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"
            colours = frame.format.name, frame.colorspace, frame.color_primaries, frame.color_trc
            return colours, [bytes(frame.side_data[name]) for name in names]

    assert read_hdr_metadata("o.mp4") == read_hdr_metadata("in.mkv")


def test_pal_tags_become_their_prores_equivalents(resize_file):
    tags = ["-colorspace", "bt470bg", "-color_primaries", "bt470bg", "-color_trc", "smpte170m"]
    run_ffmpeg(*CROPPED_SAMPLE, "-frames", 2, *tags, "in.mkv")
    resize_file("in.mkv", "o.mov")
    actual = [probe_video("o.mov")[f"color_{name}"] for name in ("space", "primaries", "transfer")]
    assert actual == ["smpte170m", "bt470bg", "bt709"]


def test_full_range_is_kept_or_converted_for_editors(render):
    run_ffmpeg("-f", "lavfi", "-i", "color=white:64x32:d=0.1", "-pix_fmt", "yuvj420p", "in.mp4")
    for name, tag, white in (("o.mkv", "pc", 255), ("o.mov", "tv", 940)):
        render("in.mp4", name)
        luma = np.asarray(core.bs.VideoSource(name, cachemode=0).get_frame(0)[0])
        assert probe_video(name)["color_range"] == tag and np.abs(np.int32(luma) - white).max() <= 2


@pytest.mark.parametrize(
    ("rate", "filters", "message", "expected_rate", "frame_count"),
    [
        ("60000/1001", "interlace=tff:lowpass=0", "top field first", "60000/1001", 60),
        ("50", "interlace=bff:lowpass=0,setfield=prog", "bottom field first", "50/1", 60),
        ("24000/1001", "telecine", "telecined", "24000/1001", 60),
        ("25", "phase=t", "is progressive with", "25/1", 60),
        ("25", "setfield=tff", "is progressive.", "25/1", 60),
        ("15", "fps=30", "is progressive.", "30/1", 120),
    ],
)
def test_fields(resize_file, rate, filters, message, expected_rate, frame_count):
    ground_truth = make_panning_frames(60, 64, 96, speed=(0, 3))
    Path("raw").write_bytes(ground_truth.tobytes())
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "96x64", "-r", rate, "-i", "raw"]
    encoder = ["-c:v", "mpeg2video", "-q:v", 2, "-flags", "+ilme+ildct"]
    run_ffmpeg(*source, "-vf", f"{filters},format=yuv422p", *encoder, "in.mkv")
    assert message in resize_file("in.mkv", "o.mov", "--scale", 1, "--end", 11)
    stream, frames = probe_video("o.mov"), read_frames("o.mov")
    assert (stream["r_frame_rate"], stream["field_order"]) == (expected_rate, "progressive")
    nearest = [
        int(np.argmax([compute_psnr(frame, t) for t in ground_truth[:20]])) for frame in frames
    ]
    assert np.diff(nearest[2 :: frame_count // 60]).tolist() == [1] * (10 * 60 // frame_count - 1)
    assert min(compute_psnr(frames[n], ground_truth[nearest[n]]) for n in range(2, 12)) > 22


def test_fields_can_be_overridden(resize_file):
    run_ffmpeg(*CROPPED_SAMPLE, "-frames", 4, "in.mkv")
    assert (
        "50 fps" in resize_file("in.mkv", "o.mkv", "--fields", "bff")
        and len(read_timestamps("o.mkv")) == 8
    )


def test_a_script_gives_the_filters_own_pixels(render, tiny_models):
    crop = "std.CropAbs(16, 16, 90, 40)"
    source = f"from vapoursynth import core\ncore.bs.VideoSource({str(SAMPLE)!r}, cachemode=0)"
    Path("x.vpy").write_text(f"{source}.{crop}.std.Loop(3).set_output()")
    render("x.vpy", "o.mkv", "--preset", "ffv1", "--start", "4.8s", "--end", "0:05.2")
    expected = upscale_clip(
        "local",
        load_sample_clip().std.CropAbs(16, 16, 90, 40) * 3,
        model=tiny_models["ovsr"],
        device="auto",
    )
    written = core.bs.VideoSource("o.mkv", cachemode=0)
    assert np.array_equal(
        clip_to_array(written.std.SplitPlanes()[0]),
        clip_to_array(expected[120:130].std.SplitPlanes()[0]),
    )


@pytest.mark.parametrize("source", ["in", "in/f%d.png"])
@pytest.mark.parametrize("extension", ["png", "tif"])
def test_image_sequences_keep_their_order_and_alpha(render, source, extension):
    Path("in").mkdir()
    for n in (8, 9, 10):
        Image.new("RGBA", (9, 7), (n, 100, 200, 10 * n)).save(f"in/f{n}.png")
    render(source, f"out/%03d.{extension}")
    colours = [Image.open(path).getcolors() for path in sorted(Path("out").iterdir())]
    assert colours == [[(36 * 28, (n, 100, 200, 10 * n))] for n in (8, 9, 10)]
    render(source, "o.mp4", "--fps", "23.976")
    assert probe_video("o.mp4")["r_frame_rate"] == "24000/1001"


@pytest.mark.parametrize(
    ("timecode", "frame_count", "rate", "ratio", "expected"),
    [
        ("00:00:59;29", 1, Fraction(30000, 1001), 1, "00:01:00;02"),
        ("00:09:59;29", 1, Fraction(30000, 1001), 1, "00:10:00;00"),
        ("00:01:00;02", 0, Fraction(30000, 1001), 2, "00:01:00;04"),
        ("10:00:00:24", 3, Fraction(25), 2, "10:00:01:01"),
        ("01:00:00:15", 0, Fraction(30000, 1001), Fraction(4, 5), "01:00:00:12"),
        ("01:00:00;00", 0, Fraction(30000, 1001), Fraction(1001, 1000), "01:00:00:00"),
        ("01:00:00;15", 0, Fraction(30000, 1001), Fraction(4, 5), "01:00:00:12"),
        ("10:00:00:00", 0, Fraction(24000, 1001), Fraction(1001, 960), "10:00:00:00"),
    ],
)
def test_timecode(timecode, frame_count, rate, ratio, expected):
    assert offset_timecode(timecode, frame_count, rate, rate * ratio) == expected


@pytest.mark.parametrize("speed", [(1, 0), (2, 0), (3, 1), (5, 0), (0, 0)])
@pytest.mark.parametrize("downscale", [1, 3])
def test_a_vertical_pan_is_not_taken_for_interlacing(speed, downscale):
    pixels = resize_pixels(
        make_panning_frames(20, 96, 96, speed),
        96 // downscale,
        96 // downscale,
        Image.Resampling.LANCZOS,
    )
    hints = deinterlace.SourceHints(Fraction(30000, 1001), "rawvideo")
    assert deinterlace.plan_fields(convert_to_clip(pixels), hints).describe() == "progressive"


@pytest.mark.parametrize(
    ("rate", "timecode", "start", "end", "expected"),
    [
        (25, "01:00:00:00", "01:00:00:03", "01:00:00:05", [3, 4]),
        (25, "23:59:59:23", "00:00:00:01", "00:00:00:03", [3, 4]),
        ("30000/1001", "00:00:59;28", "00:01:00;02", "00:01:00:04", [2, 3]),
        (25, None, "00:00:00:04", "00:00:00:06", [4, 5]),
    ],
)
def test_start_and_end_take_the_sources_timecode(resize_file, rate, timecode, start, end, expected):
    ramp = f"color=black:16x16:{rate}:d=0.24,geq=lum=40+20*N:cb=128:cr=128"
    run_ffmpeg("-f", "lavfi", "-i", ramp, *["-timecode", timecode] * bool(timecode), "in.mov")
    resize_file("in.mov", "o.mov", "--preset", "h264", "--start", start, "--end", end)
    luma = [int(frame[0, 0]) for frame in read_frames("o.mov", "yuv420p")]
    assert [round((value - 40) / 20) for value in luma] == expected
    assert probe_video("o.mov")["tags"].get("timecode") == (timecode and start)
    with pytest.raises(VsrError, match=f"runs from {timecode or '00:00:00:00'} to"):
        resize_file("in.mov", "p.mov", "--start", "12:00:00:00")


def test_a_script_takes_its_tracks_from_the_original(resize_file, film):
    source = f"from vapoursynth import core\ncore.bs.VideoSource({str(film)!r}, cachemode=0)"
    Path("in.vpy").write_text(f"{source}.std.Invert().set_output()")
    resize_file("in.vpy", "o.mkv", "--tracks-from", film, "--start", "01:00:00:10")
    probed = run_ffprobe("o.mkv")
    assert [s["codec_type"] for s in probed["streams"]] == ["video", "audio", "audio", "subtitle"]
    assert find_click_time("o.mkv", 0) - read_timestamps("o.mkv")[0] == pytest.approx(
        0.2, abs=0.003
    )
    assert probed["format"]["tags"]["TIMECODE"] == "01:00:00:10" and len(probed["chapters"]) == 2
    with pytest.raises(VsrError, match="is the input"):
        resize_file("in.vpy", film, "--tracks-from", film, "--overwrite")
    Path("in.vpy").write_text(f"{source}[10:].set_output()")
    with pytest.raises(VsrError, match="out of sync"):
        resize_file("in.vpy", "p.mkv", "--tracks-from", film)


@pytest.mark.parametrize(("bits", "pixel_format"), [(8, "yuv420p"), (10, "yuv420p10le")])
def test_y4m_on_standard_output_has_the_frames_of_a_file(
    upscale_file, film, monkeypatch, bits, pixel_format
):
    options = ["--start", 2, "--end", 4, "--bits", bits]
    with Path("o.y4m").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        log = upscale_file(film, "-", *options)
    assert "setparams=colorspace=6" in log and not Path("-").exists()
    stream = probe_video("o.y4m")
    assert (stream["pix_fmt"], stream["sample_aspect_ratio"]) == (pixel_format, "32:27")
    upscale_file(film, "o.mkv", "--preset", "ffv1", *options)
    checksums = [
        run_ffmpeg("-i", name, "-an", "-f", "md5", "-").stdout for name in ("o.y4m", "o.mkv")
    ]
    assert checksums[0] == checksums[1]


def test_the_summary_gives_the_controls_and_suggests_restore(resize_file, film, monkeypatch):
    resize, damage = api.TDAN, iter([0.5, 0.7])
    monkeypatch.setattr(
        api,
        "TDAN",
        lambda *a, **k: resize(*a, **k).std.SetFrameProps(VsrSharpen=0.25, VsrDamage=next(damage)),
    )
    log = resize_file(film, "o.mkv", "--end", 1)
    assert "sharpen 0.25, damage 0.50" in log and "restore" not in log
    assert "--model restore" in resize_file(film, "p.mkv", "--end", 1)
