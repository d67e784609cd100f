"""The output shows what a player shows, whatever the input's size, format and colour tags."""

import io
import os
import struct
import sys
from contextlib import nullcontext
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import compute_psnr, load_sample_pixels, needs_ffmpeg, run_ffmpeg, run_ffprobe
from media import (
    insert_sample_entry_box,
    make_pattern_input,
    read_frames,
    read_timestamps,
    write_concatenated,
)
from PIL import Image, ImageCms, ImageOps

from vs_vsr.decoders import open_input
from vs_vsr.utils.errors import VsrError

pytestmark = needs_ffmpeg
GREEN = (32, 192, 64)


def make_green_input(seconds, size="64x48", matrix="smpte170m", pixels="yuv420p", *options):
    source = f"color=0x20c040:{size}:25:d={seconds},format=rgb24"
    convert = f"scale=out_color_matrix={matrix},format={pixels}"
    return [
        "-f",
        "lavfi",
        "-i",
        source,
        "-vf",
        convert,
        "-colorspace",
        matrix,
        "-c:v",
        "libx264",
        *options,
    ]


def probe_video(path):
    return run_ffprobe(path)["streams"][0]


def test_the_container_aspect_overrides_the_stream_aspect(resize_file):
    run_ffmpeg(*make_pattern_input(), "-c:v", "libx264", "plain.mkv")
    run_ffmpeg("-i", "plain.mkv", "-c", "copy", "-aspect", "16:9", "in.mkv")
    resize_file("in.mkv", "o.mp4")
    assert probe_video("o.mp4")["display_aspect_ratio"] == "16:9"


@pytest.mark.parametrize(
    ("first", "expected_message"),
    [
        (make_green_input(0.2, "32x24"), "size"),
        (make_green_input(0.2, matrix="bt709"), "colour tags"),
        (make_green_input(0.2, pixels="yuv422p10le"), "pixel format"),
    ],
)
def test_a_format_change_is_converted_to_the_dominant_format(resize_file, first, expected_message):
    write_concatenated("in.ts", first, make_green_input(0.4))
    assert expected_message in resize_file("in.ts", "o.mkv", "--scale", 1)
    actual = probe_video("o.mkv")
    assert (actual["width"], actual["pix_fmt"], actual["color_space"]) == (
        64,
        "yuv420p",
        "smpte170m",
    )
    frames = np.int32(read_frames("o.mkv"))
    assert len(frames) == 15 and np.abs(frames - GREEN).max() <= 5


def test_a_part_with_another_display_aspect_is_padded(resize_file):
    narrow, wide = (
        [*make_green_input(seconds), "-aspect", aspect]
        for seconds, aspect in ((0.2, "4:3"), (0.4, "16:9"))
    )
    write_concatenated("in.ts", narrow, wide)
    resize_file("in.ts", "o.mkv", "--scale", 1)
    assert probe_video("o.mkv")["display_aspect_ratio"] == "16:9"
    assert [(frame[24, :, 1] > 96).sum() for frame in read_frames("o.mkv")] == [48] * 5 + [64] * 10


@pytest.mark.parametrize("name", ["in.jpg", "in.webm", "in.avi"])
def test_an_odd_size_loses_no_row(resize_file, name):
    pixels = np.full((23, 31, 3), 16, np.uint8)
    pixels[-1], pixels[:, -1] = 240, 240
    Image.fromarray(pixels).save("source.png")
    run_ffmpeg(
        "-i", "source.png", "-pix_fmt", "yuvj420p" if "jpg" in name else "yuv420p", "-q:v", 1, name
    )
    resize_file(name, "o.png", "--scale", 1)
    assert compute_psnr(Image.open("o.png"), pixels) > 35


@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_exif_orientation(resize_file, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(load_sample_pixels()[0][40:64, 90:122]).save("in.jpg", exif=exif, quality=95)
    resize_file("in.jpg", "o.png", "--scale", 1)
    assert (
        compute_psnr(
            ImageOps.exif_transpose(Image.open("o.png")),
            ImageOps.exif_transpose(Image.open("in.jpg")),
        )
        > 35
    )


def test_an_icc_profile_becomes_colour_tags(resize_file):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (16, 16), GREEN).save("in.png", icc_profile=profile)
    resize_file("in.png", "o.mp4")
    actual = probe_video("o.mp4")
    assert (actual["color_primaries"], actual["color_transfer"]) == ("bt709", "iec61966-2-1")


@pytest.mark.parametrize("output", ["o.png", "o.mov"])
def test_the_alpha_of_vp9_is_kept(resize_file, output):
    half_transparent = "format=rgba,geq=r=200:g=100:b=50:a='255*lt(X,16)'"
    run_ffmpeg(
        *make_pattern_input(0.04),
        "-vf",
        half_transparent,
        "-c:v",
        "libvpx-vp9",
        "-pix_fmt",
        "yuva420p",
        "in.webm",
    )
    resize_file("in.webm", output)
    row = np.int32(read_frames(output, "rgba")[0][40])
    assert np.abs(row[20] - (200, 100, 50, 255)).max() <= 4 and row[100, 3] <= 2


@pytest.mark.parametrize("name", ["in.png", "in.webp", "in.gif", "in.tif"])
def test_animations_and_pages_give_every_frame(resize_file, name):
    first, *rest = (Image.new("RGB", (16, 16), (60 * n,) * 3) for n in range(4))
    first.save(
        name, save_all=True, append_images=rest, duration=[100, 100, 500, 100], lossless=True
    )
    resize_file(name, "o.mkv")
    assert [frame.mean() for frame in read_frames("o.mkv")] == pytest.approx(
        [0, 60, 120, 180], abs=3
    )
    assert name == "in.tif" or read_timestamps("o.mkv") == pytest.approx([0, 0.1, 0.2, 0.7])


def test_a_sequence_keeps_the_colour_depth_and_alpha_of_every_image(resize_file):
    Path("in").mkdir()
    Image.new("L", (8, 6), 50).save("in/f1001.png")
    Image.new("RGBA", (8, 6), (255, 0, 0, 100)).save("in/F1002.PNG")
    run_ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "color=black:8x6,format=gbrp16le,geq=r=12345:g=12345:b=12345",
        "-frames",
        1,
        "in/f1003.png",
    )
    Path("in/f1004.png").write_bytes(Path("in/f1003.png").read_bytes()[:20])
    Image.new("P", (8, 6), (0, 0, 255)).save("in/f1010.png")
    stderr = resize_file("in/f%04d.png", "o/%04d.png")
    assert "1005 to 1009" in stderr and "f1004.png" in stderr
    actual = {
        path.stem: read_frames(path, "rgba64le")[0][5, 5].tolist() for path in Path("o").iterdir()
    }
    assert actual == {
        "1001": [50 * 257] * 3 + [65535],
        "1002": [65535, 0, 0, 100 * 257],
        "1003": [12345] * 3 + [65535],
        "1010": [0, 0, 65535, 65535],
    }


def test_ffv1_uses_the_nearest_supported_pixel_format(resize_file):
    run_ffmpeg(*make_pattern_input(0.08), "-pix_fmt", "yuv411p", "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", "o.mkv", "--preset", "ffv1", "--bits", 10)
    assert probe_video("o.mkv")["pix_fmt"] == "yuv422p10le"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_and_tags_that_are_not_utf8(resize_file):
    name = os.fsdecode(b"caf\xe9")
    run_ffmpeg(*make_pattern_input(), "-metadata", f"title={name}", f"{name}.mkv")
    resize_file(f"{name}.mkv", f"{name}.mp4")
    assert len(read_timestamps(f"{name}.mp4")) == 5


@pytest.mark.parametrize("crop", [(8, 8, 8, 8), (3, 1, 5, 7)])
def test_a_clean_aperture_is_applied(resize_file, crop):
    left, top, right, bottom = crop
    width, height = 64 - left - right, 48 - top - bottom
    source = f"color=0x20c040:{width}x{height}:d=0.08,format=rgb24,pad=64:48:{left}:{top}:black"
    run_ffmpeg("-f", "lavfi", "-i", source, "-c:v", "v210", "in.mov")
    data = bytearray(Path("in.mov").read_bytes())
    aperture = (width, 1, height, 1, left - right, 2, top - bottom, 2)
    struct.pack_into(">8i", data, data.rindex(b"clap") + 4, *aperture)
    Path("in.mov").write_bytes(data)
    resize_file("in.mov", "o.mkv", "--scale", 2)
    frames = np.int32(read_frames("o.mkv"))
    assert frames.shape == (2, 2 * height, 2 * width, 3) and frames[..., 1].min() > 150


@pytest.mark.parametrize(("frame", "expected_height"), [(57, 48), (100, 32)])
def test_automatic_cropping_keeps_the_content_of_every_frame(resize_file, frame, expected_height):
    bar = f"h=8:color=black:t=fill:enable='not(eq(n,{frame}))'"
    bars = f"drawbox=y=0:{bar},drawbox=y=40:{bar}"
    run_ffmpeg(*make_pattern_input(4, "64x48"), "-vf", bars, "-c:v", "ffv1", "in.mkv")
    resize_file("in.mkv", "o.mkv", "--scale", 1, "--crop", "auto", "--end", 1)
    assert probe_video("o.mkv")["height"] == expected_height


@pytest.mark.parametrize(("order", "field_based"), [("tff", 2), ("bff", 1)])
def test_hevc_field_pictures_are_woven(resize_file, order, field_based):
    run_ffmpeg(*make_pattern_input(0.2, "64x96"), "-c:v", "ffv1", "frames.mkv")
    parameters = f"interlace={order}:lossless=1:log-level=none"
    fields = ["-vf", f"setfield={order},separatefields", "-r", 50]
    run_ffmpeg("-i", "frames.mkv", *fields, "-c:v", "libx265", "-x265-params", parameters, "in.ts")
    source = open_input(Path("in.ts").absolute())
    assert source.timeline.rate == 25
    for frame, expected in zip(
        source.clip.frames(), read_frames("frames.mkv", "yuv420p"), strict=True
    ):
        assert np.array_equal(frame[0], expected[:96]) and frame.props["_FieldBased"] == field_based
    resize_file("in.ts", "o.mkv", "--scale", 1)
    assert (probe_video("o.mkv")["height"], len(read_timestamps("o.mkv"))) == (96, 10)


@pytest.mark.parametrize("codec", ["libvpx-vp9", "libvpx"])
def test_colour_tags_that_only_the_container_has_are_used(resize_file, codec):
    run_ffmpeg(*make_pattern_input(), "-c:v", codec, "untagged.webm")
    tags = ["-colorspace", "bt709", "-color_range", "pc"]
    run_ffmpeg("-i", "untagged.webm", "-c", "copy", *tags, "in.webm")
    resize_file("in.webm", "o.mkv", "--scale", 1)
    actual = probe_video("o.mkv")
    assert (actual["color_space"], actual["color_range"]) == ("bt709", "pc")


def create_icc_profile(green):
    """sRGB's profile with other XYZ values for the green primary."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (offset,) = struct.unpack_from(">I", profile, profile.index(b"gXYZ") + 4)
    struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in green))
    return bytes(profile)


def read_displayed_colour(path):
    with Image.open(path) as image:
        profile, rgb = image.info.get("icc_profile"), image.convert("RGB")
    if profile:
        rgb = ImageCms.profileToProfile(rgb, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    return rgb.getpixel((8, 8))


@pytest.mark.parametrize("output", ["o.png", "o.tif", "o.mkv"])
@pytest.mark.parametrize("name", ["in.jpg", "in.avif"])
def test_an_icc_profile_is_kept_or_converted(resize_file, name, output):
    profile = create_icc_profile((0.25, 0.72, 0.06))
    Image.new("RGB", (16, 16), (170, 150, 70)).save(name, quality=98, icc_profile=profile)
    resize_file(name, output)
    expected = read_displayed_colour(name)
    assert expected[0] < 150
    if output == "o.mkv":
        assert read_frames(output)[0][8, 8].tolist() == pytest.approx(expected, abs=4)
    else:
        assert read_displayed_colour(output) == pytest.approx(expected, abs=2)
        assert Image.open(output).info["icc_profile"] == profile


def test_images_with_different_icc_profiles_are_converted_to_srgb(resize_file):
    for n, profile in enumerate([create_icc_profile((0.25, 0.72, 0.06)), None]):
        Image.new("RGB", (16, 16), (170, 150, 70)).save(f"in{n}.png", icc_profile=profile)
    assert "ICC profile" in resize_file("in%d.png", "o%d.tif")
    for n in (0, 1):
        assert read_displayed_colour(f"o{n}.tif") == read_displayed_colour(f"in{n}.png")


def test_a_tiled_avif_is_assembled_with_its_alpha_and_rotation(resize_file):
    resize_file(Path(__file__).parent / "data" / "tiled.avif", "o.png", "--scale", 1)
    y, x = np.mgrid[:128, :192]
    expected = np.rot90(np.dstack([x, 2 * y, 0 * x + 90, 255 - y]))[:, ::-1]
    assert probe_video("o.png")["pix_fmt"] == "rgba64be"
    assert np.abs(read_frames("o.png", "rgba64le")[0] / 257 - expected).max() < 4


def test_an_animated_avif_gives_every_frame_with_its_alpha(resize_file):
    first, *rest = (Image.new("RGBA", (16, 16), (*GREEN, 60 * n + 20)) for n in range(4))
    first.save("in.avif", save_all=True, append_images=rest, duration=100, quality=100)
    assert "Warning" not in resize_file("in.avif", "o.mov")
    expected = [(*GREEN, 60 * n + 20) for n in range(4)]
    assert np.abs(np.int32(read_frames("o.mov", "rgba"))[:, 8, 8] - expected).max() <= 4
    assert read_timestamps("o.mov") == pytest.approx([0, 0.1, 0.2, 0.3])


def test_a_dpx_sequence_keeps_its_values_and_depth(resize_file):
    source = "color=black:16x16:d=0.08,format=gbrp10le,geq=r=401:g=402:b=403"
    run_ffmpeg("-f", "lavfi", "-i", source, "%04d.dpx")
    resize_file("%04d.dpx", "o.mkv", "--preset", "ffv1")
    assert [frame[8, 8].tolist() for frame in read_frames("o.mkv", "gbrp10le")] == [
        [401, 402, 403]
    ] * 2
    assert probe_video("o.mkv").get("color_transfer") is None


@pytest.mark.parametrize("precision", ["half", "float"])
def test_an_exr_sequence_is_converted_from_premultiplied_linear_light(resize_file, precision):
    Path("in").mkdir()
    green, blue, red, alpha = 0.18, 0.002, 3, 0.5
    planes = np.float32([green * alpha, blue * alpha, red * alpha, alpha])
    np.tile(planes.repeat(16 * 16), 2).tofile("frames.raw")
    raw = ["-f", "rawvideo", "-pix_fmt", "gbrapf32le", "-s", "16x16", "-i", "frames.raw"]
    run_ffmpeg(*raw, "-format", precision, "in/%d.exr")
    assert "linear light" in resize_file("in", "o/%d.png")
    pixel = read_frames("o/2.png", "rgba64le")[0][8, 8] / 257
    assert pixel.tolist() == pytest.approx([255, 117.6, 6.6, 127.5], abs=0.5)


@pytest.mark.parametrize(("profile", "compatibility_id"), [(5, 0), (8, 4)])
def test_dolby_vision_needs_a_compatible_base_layer(resize_file, profile, compatibility_id):
    run_ffmpeg(*make_pattern_input(), "in.mp4")
    record = struct.pack(">BBHB19x", 1, 0, profile << 9 | 0b1101, compatibility_id << 4)
    insert_sample_entry_box("in.mp4", b"dvcC", record)
    with nullcontext() if compatibility_id else pytest.raises(VsrError, match="Vision profile 5"):
        resize_file("in.mp4", "o.mp4")
    assert Path("o.mp4").exists() == bool(compatibility_id)


@pytest.mark.parametrize(
    ("output", "preset"),
    [("o.mp4", "h265"), ("o.mov", "prores"), ("o.mkv", "ffv1"), ("o.mp4", "av1")],
)
def test_hdr_side_data_reaches_the_container(resize_file, output, preset):
    run_ffmpeg(*make_pattern_input(0.08, "64x64"), "-pix_fmt", "yuv420p10le", "in.mp4")
    primaries = (8500, 39850, 6550, 2300, 35400, 14600, 15635, 16450)
    insert_sample_entry_box("in.mp4", b"mdcv", struct.pack(">8H2I", *primaries, 10000000, 50))
    insert_sample_entry_box("in.mp4", b"clli", struct.pack(">2H", 1000, 400))
    insert_sample_entry_box("in.mp4", b"amve", struct.pack(">I2H", 3140000, 15635, 16450))
    stderr = resize_file("in.mp4", output, "--scale", 1, "--preset", preset)

    def read_side_data(path):
        with av.open(path) as container:
            side_data = container.streams.video[0].codec_context.coded_side_data
        ratios = np.frombuffer(side_data["mastering_display_metadata"][:80], np.int32)
        values = (ratios[::2] / ratios[1::2]).round(5).tolist()
        return (
            values,
            side_data["content_light_level"],
            side_data.get("ambient_viewing_environment"),
        )

    expected, actual = read_side_data("in.mp4"), read_side_data(output)
    assert actual[:2] == expected[:2] and expected[2]
    assert "ambient" in stderr if output == "o.mkv" else actual[2] == expected[2]
