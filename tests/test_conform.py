"""`vs-vsr conform`: each frame of a relinked timeline shows the same source frame as before."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from media import read_frames
from vapoursynth import core

otio = pytest.importorskip("opentimelineio")

from timelines import (  # noqa: E402
    FILM,
    NTSC,
    TICKS_PER_SECOND,
    find_file,
    format_xml_effect,
    format_xml_file,
    format_xml_item,
    format_xml_rate,
    make_otio_clip,
    play_timeline,
    read_numbers,
    read_tag,
    write_numbered_video,
    write_otio,
    write_xml,
)

from vs_vsr import api  # noqa: E402
from vs_vsr.editing.formats import read_document  # noqa: E402
from vs_vsr.editing.locator import MediaLocator  # noqa: E402
from vs_vsr.editing.urls import convert_url_to_path  # noqa: E402
from vs_vsr.render import input_snapshot  # noqa: E402
from vs_vsr.render.graph import resize_clip  # noqa: E402
from vs_vsr.utils.errors import VsrError  # noqa: E402

TAPE_ORIGIN = 90000, 250
TAPE_FILE = format_xml_file("tape one.mov", 25, 250, 90000)
AVID_EDL = """\
TITLE:   cut
FCM: NON-DROP FRAME
001  TAPE0001 V     C        01:00:01:00 01:00:01:10 10:00:00:00 10:00:00:10
* FROM CLIP NAME:  tape one.mov
* LOC: 10:00:00:02 RED     check the focus
002  TAPE0001 V     C        01:00:01:10 01:00:01:10 10:00:00:10 10:00:00:10
002  PLAIN    V     D    008 00:00:02:00 00:00:02:12 10:00:00:10 10:00:00:22
* BLEND, DISSOLVE
* TO CLIP NAME:  plain.mov
003  TAPE0001 V     C        01:00:06:00 01:00:06:20 10:00:00:22 10:00:01:07
M2   TAPE0001       050.0                01:00:06:00
* FROM CLIP NAME:  tape one.mov
004  MUSIC    AA    C        00:00:00:00 00:00:01:07 10:00:00:00 10:00:01:07
* FROM CLIP NAME:  music.wav
"""


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    directory = tmp_path_factory.mktemp("footage")
    write_numbered_video(directory / "tape one.mov", range(250), 25, "01:00:00:00", "TAPE0001")
    write_numbered_video(directory / "day 2" / "plain.mov", range(1000, 1100))
    write_numbered_video(directory / "ntsc.mov", range(2000, 2120), NTSC, "00:00:58;00", "NTSC")
    write_numbered_video(directory / "film.mov", range(3000, 3100), FILM, "23:59:58:00")
    write_numbered_video(directory / "large.mov", range(500, 510), block_size=16)
    return directory


@pytest.fixture
def network_inputs(monkeypatch):
    """Put a resizer in place of the network. Returns the length of each clip that it gets."""
    lengths = []

    def resize_bicubic(clip, width, height, format, **_):
        lengths.append(len(clip))
        return resize_clip(clip, core.get_video_format(format), (width, height))

    monkeypatch.setattr(api, "TDAN", resize_bicubic)
    return lengths


@pytest.fixture
def conform(cli, tiny_models, footage, network_inputs):
    def run_command(timeline, *arguments, handles=2, size=("--size", "64x48")):
        options = "--model", tiny_models["tdan"], "--media", footage, "--handles", handles, *size
        return cli("conform", timeline, "out", *options, *arguments).err

    return run_command


def list_excerpts():
    return sorted(path.stem for path in Path("out").glob("*.mov"))


def locate_first_event(directory, text):
    (path := Path("cut.edl")).write_bytes(text if isinstance(text, bytes) else text.encode())
    event = read_document(path).events[0]
    media = MediaLocator(Path.cwd(), [directory]).locate(event)
    return media.path.name, event.get_frame_range(media)


def test_an_avid_edl_shows_the_same_frames_and_keeps_its_other_lines(conform, footage):
    Path("cut.edl").write_text(AVID_EDL, newline="\r\n")
    conform("cut.edl")
    names = ["plain_000048-000063", "tape one_000023-000044", "tape one_000148-000171"]
    assert list_excerpts() == names
    before, after = (
        otio.adapters.read_from_file(name, rate=25) for name in ("cut.edl", "out/cut-upscaled.edl")
    )
    expected = [list(range(25, 43)), list(range(1050, 1062)), list(range(150, 170, 2))]
    assert play_timeline(after, "out") == play_timeline(before, footage) == expected
    text = Path("out/cut-upscaled.edl").read_bytes().decode()
    kept = [line for line in AVID_EDL.splitlines() if ".mov" not in line]
    assert [line for line in text.split("\r\n") if line and ".mov" not in line] == kept
    assert f"* FROM CLIP NAME: {names[1]}.mov" in text  # The dissolve's outgoing side had none.


def test_an_excerpt_keeps_timecode_reel_rate_and_audio(conform):
    Path("cut.edl").write_text(
        "FCM: DROP FRAME\n"
        "001  NTSC  B  C  00:00:59:28 00:01:00:04 01:00:00:00 01:00:00:04\n"
        "002  PLAIN B  C  00:00:01:00 00:00:01:05 01:00:00:04 01:00:00:10\n"
    )
    conform("cut.edl", handles=0)
    for name, numbers, timecode, reel, rate in (
        ("ntsc_000058-000061", range(2058, 2062), "00:00:59;28", "NTSC", NTSC),
        ("plain_000025-000029", range(1025, 1030), "00:00:01:00", "PLAIN", 25),
    ):
        path = f"out/{name}.mov"
        assert read_numbers(path) == list(numbers)
        assert (read_tag(path, "timecode"), read_tag(path, "reel_name")) == (timecode, reel)
        with av.open(path) as container:
            video = container.streams.video[0]
            assert (video.codec_context.name, video.codec_context.width, video.average_rate) == (
                "prores",
                64,
                rate,
            )
            samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
        assert len(samples) == pytest.approx(8000 * len(numbers) / rate, abs=2)
        assert np.unique(samples[2:-2]).tolist() == list(numbers)


@pytest.mark.parametrize(
    ("lines", "name", "frames"),
    [
        pytest.param(
            "001  AX V C 00:00:01:00 00:00:01:10 01:00:00:00 01:00:00:10\n"
            "M2   AX   075.0   00:00:01:00\n* FROM CLIP NAME: plain.mov",
            "plain.mov",
            range(25, 55),
            id="Resolve writes a retimed range at normal speed",
        ),
        pytest.param(
            "001  AX V C 00:00:01:00 00:00:01:10 01:00:00:00 01:00:00:10\n"
            "* FROM CLIP NAME: PLAIN.MOV\nM2   AX   -025.0   00:00:01:09",
            "plain.mov",
            range(24, 35),
            id="Premiere reverses from the last frame",
        ),
        pytest.param(
            "001  TAPE0001 V C 01:00:02:00 01:00:02:01 01:00:00:00 01:00:05:00\n"
            "M2   TAPE0001   000.0   01:00:02:00\n* FROM CLIP NAME: take 3 FF\n* * FREEZE FRAME",
            "tape one.mov",
            range(50, 51),
            id="Avid freezes a frame",
        ),
        pytest.param(
            "001  BL V C 00:00:00:00 00:00:00:00 01:00:00:00 01:00:00:00\n"
            "001  AX V D 005 00:00:00:05 00:00:00:15 01:00:00:00 01:00:00:10\n"
            "* FROM CLIP NAME: plain",
            "plain.mov",
            range(5, 15),
            id="a fade from black names its clip with FROM",
        ),
        pytest.param(
            "001  TAPE_ONE V K B 01:00:00:05 01:00:00:15 01:00:00:00 01:00:00:10\n"
            "001  PLAIN    V K 000 00:00:00:05 00:00:00:15 01:00:00:00 01:00:00:10",
            "tape one.mov",
            range(5, 15),
            id="a key, with a file's name as the reel",
        ),
        pytest.param(
            "001  DAY_2 AA/V C 00:00:00:05 00:00:00:15 01:00:00:00 01:00:00:10",
            "plain.mov",
            range(5, 15),
            id="a directory's name as the reel",
        ),
        pytest.param(
            "001  A1 V C 23:59:59:20 00:00:00:04 01:00:00:00 01:00:00:10\n"
            "* FROM FILE: S:\\rushes\\film.mov",
            "film.mov",
            range(44, 52),
            id="another rate than the record's, across midnight",
        ),
        pytest.param(
            "001  NTSC V C 00:01:00;02 00:01:00;02 01:00:00;00 01:00:00;00\n"
            "001  BL   V W001 015 00:00:00;00 00:00:00;15 01:00:00;00 01:00:00;15",
            "ntsc.mov",
            range(60, 75),
            id="a wipe in drop-frame",
        ),
        pytest.param(
            b"\xef\xbb\xbf001\ttape0001\tv\tc\t01:00:00:05\t01:00:00:15\t01:00:00:00\t01:00:00:10\r",
            "tape one.mov",
            range(5, 15),
            id="a byte order mark, tabs and lower case",
        ),
    ],
)
def test_edl_dialects(footage, tmp_path, monkeypatch, lines, name, frames):
    monkeypatch.chdir(tmp_path)
    assert locate_first_event(footage, lines) == (name, frames)


@pytest.mark.parametrize(("fields", "tolerance"), [("tff", 0), ("telecine", 1)])
def test_deinterlacing_keeps_the_frame_rate(conform, fields, tolerance):
    Path("cut.edl").write_text("001 NTSC V C 00:00:59:00 00:00:59:10 01:00:00:00 01:00:00:10")
    conform("cut.edl", "--fields", fields, "--no-source-check", handles=0)
    path = "out/ntsc_000030-000039.mov"
    assert read_numbers(path) == pytest.approx(list(range(2030, 2040)), abs=tolerance)
    with av.open(path) as container:
        assert container.streams.video[0].average_rate == NTSC


def test_an_invalid_otio_time_is_explained(conform):
    write_otio("cut.otio", [make_otio_clip("plain.mov", 0, float("nan"))])
    with pytest.raises(VsrError, match=r"clip 'plain\.mov' has an invalid time"):
        conform("cut.otio")


def test_a_resolve_otio_shows_the_same_frames(conform, footage):
    tape = "C:\\Footage\\tape one.mov"
    half = otio.opentime.RationalTime(4, 25)
    video = [
        make_otio_clip(tape, 20, 10, TAPE_ORIGIN),
        otio.schema.Transition(in_offset=half, out_offset=half),
        make_otio_clip((footage / "ntsc.mov").as_uri(), 50, 10, (1740, 120), float(NTSC), None, 25),
        make_otio_clip(tape, 33, 5, TAPE_ORIGIN, speed=2),
        make_otio_clip(tape, 200, 6, TAPE_ORIGIN, speed=-1),
        otio.schema.Stack(children=[otio.schema.Track("", [make_otio_clip("plain.mov", 97, 3)])]),
        make_otio_clip("large.mov", 0, 5),
    ]
    audio = [make_otio_clip(tape, 20, 10, TAPE_ORIGIN), make_otio_clip(tape, 60, 99, TAPE_ORIGIN)]
    write_otio("cut.otio", video, audio)
    assert "large.mov alone: it is 64×48" in conform("cut.otio")
    assert list_excerpts() == [
        *("ntsc_000043-000063", "plain_000095-000099"),
        *("tape one_000018-000044", "tape one_000192-000208"),
    ]
    before, after = map(otio.adapters.read_from_file, ("cut.otio", "out/cut-upscaled.otio"))
    shutil.copy(footage / "large.mov", "out")
    assert play_timeline(after, "out") == play_timeline(before, footage)
    urls = [clip.media_reference.target_url for clip in after.tracks[1]]
    assert urls == [Path("out/tape one_000018-000044.mov").absolute().as_uri(), tape]
    for original, relinked in zip(before.find_clips(), after.find_clips(), strict=True):
        relinked.media_reference = original.media_reference
    assert after.is_equivalent_to(before)


def test_a_premiere_xml_shows_the_same_frames_at_mixed_rates(conform, footage):
    dissolve = (
        "<transitionitem><start>16</start><end>24</end><alignment>center</alignment>"
        f"{format_xml_rate(NTSC)}<effect><name>Cross Dissolve</name></effect></transitionitem>"
    )
    video = [
        format_xml_item(TAPE_FILE, (0, -1), (101, 125), NTSC),
        dissolve,
        format_xml_item(format_xml_file("film.mov", FILM, 100), (-1, 40), (51, 75), NTSC),
        format_xml_item("tape one.mov", (40, 50), (250, 260), NTSC),
    ]
    write_xml("cut.xml", video, [format_xml_item("tape one.mov", (0, 90), (0, 90), NTSC)], NTSC)
    assert "Warning" not in conform("cut.xml", size=())
    assert len(list_excerpts()) == 3
    before, after = map(otio.adapters.read_from_file, ("cut.xml", "out/cut-upscaled.xml"))
    assert play_timeline(after, "out") == play_timeline(before, footage)
    *items, audio_item = ElementTree.parse("out/cut-upscaled.xml").iter("clipitem")
    # The file's definition has moved to the one item that still uses it.
    assert audio_item.findtext("file/pathurl") == "file://localhost/D%3a/footage/tape%20one.mov"
    assert len({item.findtext("masterclipid") for item in (*items, audio_item)}) == 4
    first_frame = read_numbers(find_file(items[0].findtext("file/pathurl"), "out"))[0]
    seconds = int(items[0].findtext("pproTicksIn")) / TICKS_PER_SECOND + first_frame / 25
    assert seconds == pytest.approx(float(101 / NTSC), abs=1e-9)
    assert items[0].findtext("file/media/video/samplecharacteristics/width") == "64"


def play_retimed_item(item, directory):
    numbers = read_numbers(find_file(item.findtext("file/name", "tape one.mov"), directory))
    values = {p.findtext("parameterid"): p for p in item.iter("parameter")}
    times = np.arange(int(item.findtext("in")), int(item.findtext("out")))
    if "graphdict" in values:
        points = [[float(e.text) for e in key] for key in values["graphdict"].iter("keyframe")]
        positions = np.interp(times, *zip(*points, strict=True))
    else:
        positions = times * float(values["speed"].findtext("value")) / 100
        positions += int(item.findtext("subclipinfo/startoffset", 0))
        positions = len(numbers) - 1 - np.floor(positions) if "reverse" in values else positions
    assert positions.min() >= 0
    return [numbers[int(position + 1e-4)] for position in positions]


def test_retimed_xml_clips_show_the_same_frames(conform, footage):
    subclip = "<subclipinfo><startoffset>120</startoffset><endoffset>0</endoffset></subclipinfo>"
    ramp = [(0, 0), (20, 20), (150, 150), (154, 152), (158, 164), (244, 250)]
    retimes = [
        ((11, 19), "", {"speed": 150}),
        ((81, 90), "", {"speed": 50, "graphdict": [(0, 0), (81, 40.5), (90, 45), (500, 250)]}),
        ((90, 95), "", {"speed": 200, "reverse": "TRUE"}),
        ((150, 155), "", {"speed": 100, "reverse": "TRUE", "graphdict": [(0, 250), (250, 0)]}),
        ((4, 8), subclip, {"speed": 100}),
        ((148, 160), "", {"speed": 130, "graphdict": ramp}),
        ((500, 520), "", {"speed": 0, "graphdict": [(0, 200), (900, 200)]}),
    ]
    video = [
        format_xml_item(
            TAPE_FILE, (0, 1), source, 25, extra + format_xml_effect("timeremap", **values), False
        )
        for source, extra, values in retimes
    ]
    write_xml("cut.xml", video)
    conform("cut.xml")
    assert len(list_excerpts()) == len(retimes)
    assert sum(len(read_numbers(path)) for path in Path("out").glob("*.mov")) < 95
    before, after = (
        [play_retimed_item(item, directory) for item in ElementTree.parse(path).iter("clipitem")]
        for path, directory in (("cut.xml", footage), ("out/cut-upscaled.xml", "out"))
    )
    assert after == before


@pytest.mark.parametrize(("is_premiere", "expected"), [(True, 0.5), (False, 1)])
def test_keyframes_markers_and_framing_follow_the_new_file(conform, is_premiere, expected):
    motion = format_xml_effect(
        "basic", scale=[(100, 200), (105, 300)], center="<horiz>0.5</horiz><vert>0</vert>"
    )
    extra = f"{motion}<marker><in>103</in><out>-1</out></marker>"
    write_xml("cut.xml", [format_xml_item(TAPE_FILE, (0, 5), (100, 105), 25, extra, is_premiere)])
    conform("cut.xml")
    item = ElementTree.parse("out/cut-upscaled.xml").find(".//clipitem")
    keyframes = [[float(element.text) for element in key] for key in item.iter("keyframe")]
    assert keyframes == [[2, 200 * expected], [7, 300 * expected]]
    assert float(item.findtext(".//horiz")) == 0.5 * expected
    assert [item.findtext(path) for path in ("in", "marker/in", "marker/out")] == ["2", "5", "-1"]
    assert item.findtext("file/timecode/string") == "01:00:03:23"


def test_missing_media_is_listed_before_any_rendering(conform, capsys):
    clips = [("plain.mov", 0), ("lost.mov", 0), ("lost.mov", 9), ("plain.mov", 500), ("a.psd", 0)]
    write_otio("cut.otio", [make_otio_clip(name, start, 5) for name, start in clips])
    with pytest.raises(VsrError, match="--media, or pass --skip-missing"):
        conform("cut.otio")
    messages = capsys.readouterr().err
    assert "lost.mov (clip 'lost.mov' and 1 more): no readable video" in messages
    assert "needs frames 500 to 504" in messages
    assert "Leaving a.psd alone" in messages
    assert not Path("out").exists()
    conform("cut.otio", "--skip-missing")
    assert list_excerpts() == ["plain_000000-000006"]


def test_files_with_one_name_are_distinguished_or_reported(conform):
    for card, first in (("a", 0), ("b", 100)):
        write_numbered_video(Path(f"cards/{card}/C0001.mov"), range(first, first + 4))
    write_otio("cut.otio", [make_otio_clip(f"/Volumes/{card}/C0001.mov", 0, 4) for card in "ab"])
    conform("cut.otio", "--media", "cards")
    relinked = otio.adapters.read_from_file("out/cut-upscaled.otio")
    assert play_timeline(relinked, "out") == [[0, 1, 2, 3], [100, 101, 102, 103]]
    with pytest.raises(VsrError, match=r"could be .*a.C0001.mov or .*b.C0001.mov"):
        locate_first_event(
            Path("cards"), "001 C0001 V C 00:00:00:00 00:00:00:02 01:00:00:00 01:00:00:02"
        )


def test_a_timeline_cannot_run_a_script(conform):
    Path("clip.vpy").write_text("open('executed', 'w').close()")
    write_otio("cut.otio", [make_otio_clip("clip.vpy", 0, 5)])
    with pytest.raises(VsrError, match="missing"):
        conform("cut.otio")
    assert not Path("executed").exists()


def test_a_source_is_analysed_once_and_only_its_ranges_reach_the_network(
    conform, network_inputs, monkeypatch
):
    analysed, analyze_source = [], input_snapshot.analyze_source
    monkeypatch.setattr(
        input_snapshot, "analyze_source", lambda *a: analysed.append(a) or analyze_source(*a)
    )
    clips = [make_otio_clip("tape one.mov", start, 5, TAPE_ORIGIN) for start in (20, 120, 200)]
    write_otio("cut.otio", clips)
    conform("cut.otio", handles=12)
    assert (len(analysed), network_inputs) == (1, [29, 29, 29])


def test_a_second_run_renders_only_what_is_new(conform):
    lines = [
        f"00{n} TAPE0001 V C 01:00:0{n}:00 01:00:0{n}:05 01:00:0{n}:00 01:00:0{n}:05\n"
        for n in (1, 2)
    ]
    Path("cut.edl").write_text(lines[0])
    conform("cut.edl", "--media", ".")
    assert "0 written, 1 done already" in conform("cut.edl", "--media", ".")
    assert [path.name for path in Path("out").glob("*.edl")] == ["cut-upscaled.edl"]
    Path("cut.edl").write_text("".join(lines))
    messages = conform("cut.edl", "--media", ".")  # The first excerpt has the same reel.
    assert "1 written, 1 done already" in messages
    assert "cut-upscaled-2.edl" in messages


def test_without_handles_the_network_still_gets_neighbouring_frames(cli, tiny_models, footage):
    path = footage / "day 2" / "plain.mov"
    write_otio("cut.otio", [make_otio_clip(str(path), 40, 3)])
    options = "--model", tiny_models["tdan"], "--sharpen", 0, "--size", "64x48", "--no-source-check"
    cli("conform", "cut.otio", "out", "--handles", 0, *options)
    cli("upscale", path, "range.mov", "--start", 40, "--end", 42, *options)
    assert np.array_equal(read_frames("out/plain_000040-000042.mov"), read_frames("range.mov"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.aaf", "", "export OpenTimelineIO"),
        ("cut.edl", "TITLE: x\n001 A V C 01:00:00:00", "line 2 is not a CMX 3600 event"),
        ("cut.edl", "TITLE: empty", "has no video clips"),
        ("cut.xml", "<fcpxml/>", "export Final Cut Pro 7 XML"),
        ("cut.xml", "<xmeml>", "not valid XML"),
        ("cut.otio", "{", "not valid OpenTimelineIO"),
        ("cut.otio", "[1]", "has no video clips"),
    ],
)
def test_a_bad_timeline_is_explained(conform, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(VsrError, match=message):
        conform(name)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file://localhost/D%3a/a%20b/100%25.mov", "D:/a b/100%.mov"),
        ("file:///Volumes/media/take%231.mov", "/Volumes/media/take#1.mov"),
        ("file://server/share/a.mov", "//server/share/a.mov"),
        ("C:\\media\\50% off.mov", "C:/media/50% off.mov"),
    ],
)
def test_urls(url, path):
    assert convert_url_to_path(url).as_posix() == path
