"""Each test weaves fields from known images, and matches the output frames against them."""

import re
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from itertools import cycle, islice

import numpy as np
import pytest
import vapoursynth as vs
from helpers import (
    ROOT,
    SAMPLE,
    array_to_clip,
    clip_to_array,
    compute_psnr,
    load_sample_pixels,
    make_panning_frames,
    needs_ffmpeg,
    record_requests,
    run_program,
)
from PIL import Image, ImageDraw, ImageFont

from vs_vsr.deinterlace import FieldMode, FieldPlan, SourceHints, apply_field_plan, plan_fields
from vs_vsr.deinterlace.cadence import decode_cadence
from vs_vsr.deinterlace.field_plan import ScanType
from vs_vsr.deinterlace.metrics import METRICS_DTYPE, iter_field_metrics
from vs_vsr.render.job import Job
from vs_vsr.render.resume.legacy_v1 import _count_reusable_frames
from vs_vsr.render.source_analysis import analyze_source

NTSC = Fraction(30000, 1001)
DVD, WEB, TAPE = (SourceHints(NTSC, codec) for codec in ("mpeg2video", "h264", "ffvhuff"))
CADENCES = {"progressive": [2], "video": [1], "film": [3, 2], "camera": [2, 3, 3, 2]}
CADENCES["PAL film"] = [2, 2, 3, 2, 3]


@cache
def load_strip():
    return np.pad(load_sample_pixels()[0][20:84, :, 1], [(0, 0), (0, 1500)], "symmetric")


def make_pan(count, start=0, height=64):
    """A horizontal pan, in which all images differ."""
    return np.array([load_strip()[:height, start + 3 * n :][:, :96] for n in range(count)])


def make_animation(count, hold_count):
    """A small object that moves intermittently over a static background."""
    images = make_pan(1).repeat(count, 0)
    for n, image in enumerate(images):
        x = 4 + 4 * (
            min(n // hold_count, count // hold_count // 3)
            + max(0, n // hold_count - count // hold_count // 2)
        )
        image[20:36, x % 80 :][:, :12] = 240
    return images


def make_credits(count, speed, font_size):
    """Rows of text at an even pitch, which scroll up by `speed` lines per image."""
    page, font = Image.new("L", (160, 120 + speed * count), 16), ImageFont.load_default(font_size)
    for y in range(40, page.height, 2 * font_size):
        ImageDraw.Draw(page).text((4, y), "Directed by Some One", 235, font)
    return np.array([np.asarray(page)[speed * n :][:120] for n in range(count)])


def get_image_indices(cadence, frames, phase=0):
    """The index of the image in each field."""
    counts = list(islice(cycle(CADENCES[cadence]), 2 * frames + phase))
    return np.repeat(np.arange(len(counts)), counts)[phase:][: 2 * frames]


def weave_clip(images, fields, top_first=True, flag=vs.FIELD_TOP):
    frames, second = images[fields[::2]], slice(int(top_first), None, 2)
    frames[:, second] = images[fields[1::2]][:, second]
    return array_to_clip(frames[:, None], vs.GRAY8).std.SetFieldBased(flag)


def match_images(clip, field_plan, images):
    """For each output frame: the nearest image's index, and whether the two are equal."""
    frames = clip_to_array(apply_field_plan(clip, field_plan))[:, 0]
    assert len(frames) == len(field_plan) == len(field_plan.get_frame_boundaries()) - 1
    nearest_indices = [np.abs(np.int16(images) - frame).sum((1, 2)).argmin() for frame in frames]
    return np.array(nearest_indices), (frames == images[nearest_indices]).all((1, 2))


@pytest.mark.parametrize("top_first", [True, False])
@pytest.mark.parametrize(
    ("cadence", "phase", "ratio"),
    [*(("film", phase, "4/5") for phase in range(5)), ("camera", 2, "4/5"), ("PAL film", 0, "5/6")],
)
def test_pulldown_is_removed_bit_exactly(cadence, phase, ratio, top_first):
    clip = weave_clip(images := make_pan(40), get_image_indices(cadence, 30, phase), top_first)
    field_plan = plan_fields(clip, DVD)
    nearest_indices, is_exact = match_images(clip, field_plan, images)
    assert field_plan.ratio == Fraction(ratio) and len(field_plan) == 30 * Fraction(ratio)
    assert (np.diff(nearest_indices) == 1).all() and is_exact[1:].all()


@pytest.mark.parametrize("hold_count", [2, 3])
@pytest.mark.parametrize("cadence", ["film", "progressive"])
def test_held_drawings(cadence, hold_count):
    clip = weave_clip(images := make_animation(62, hold_count), get_image_indices(cadence, 60))
    field_plan = plan_fields(clip, DVD)
    assert field_plan.ratio == (Fraction(4, 5) if cadence == "film" else 1)
    assert np.array_equal(
        clip_to_array(apply_field_plan(clip, field_plan))[:, 0], images[: len(field_plan)]
    )


@pytest.mark.parametrize(("flag", "hints"), [(0, WEB), (0, TAPE), (1, DVD), (2, DVD)])
@pytest.mark.parametrize("top_first", [True, False])
def test_video_gives_a_frame_for_each_field_regardless_of_its_flag(top_first, flag, hints):
    clip = weave_clip(images := make_pan(40), get_image_indices("video", 20), top_first, flag)
    field_plan = plan_fields(clip, hints)
    assert f"{'top' if top_first else 'bottom'} field first" in field_plan.describe()
    assert match_images(clip, field_plan, images)[0].tolist() == list(range(40))


@pytest.mark.parametrize("mode", [FieldMode.AUTO, FieldMode.BFF])
def test_video_at_the_same_rate(mode):
    clip = weave_clip(images := make_pan(40), get_image_indices("video", 20), top_first=False)
    field_plan = plan_fields(clip, DVD, mode, same_rate=True)
    assert field_plan.ratio == 1
    assert match_images(clip, field_plan, images)[0].tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize("mode", [FieldMode.AUTO, FieldMode.SHIFTED])
@pytest.mark.parametrize("top_first", [True, False])
def test_phase_shifted_fields(top_first, mode):
    clip = weave_clip(images := make_pan(21), get_image_indices("progressive", 20, 1), top_first)
    nearest_indices, is_exact = match_images(clip, plan_fields(clip, DVD, mode), images)
    assert nearest_indices.tolist() == list(range(20)) and is_exact[1:].all()


@pytest.mark.parametrize("size", [10, 11, 14])
@pytest.mark.parametrize(
    ("speed", "flag"), [(1, 0), (2, 0), (3, 0), (1, 2), (2, 1), (2, 2), (3, 2), (4, 2)]
)
def test_scrolling_credits_are_not_altered(speed, flag, size):
    images = make_credits(40, speed, size)
    clip = weave_clip(images, get_image_indices("progressive", 40), flag=flag)
    assert plan_fields(clip, DVD if flag else WEB).describe() == "progressive"


@pytest.mark.parametrize("speed", [1, 2, 3])
@pytest.mark.parametrize("top_first", [True, False])
def test_interlaced_credits_are_deinterlaced(speed, top_first):
    clip = weave_clip(make_credits(40, speed, 11), get_image_indices("video", 20), top_first)
    order = "top" if top_first else "bottom"
    assert plan_fields(clip, DVD).describe().startswith(f"interlaced, {order} field first")


def test_one_scrolling_row_of_small_text_is_progressive():
    page = Image.new("L", (160, 220), 16)
    ImageDraw.Draw(page).text((10, 110), "Directed by Some One", 235, ImageFont.load_default(10))
    images = np.array([np.asarray(page)[n:][:120] for n in range(100)])
    clip = weave_clip(images, get_image_indices("progressive", 100), flag=0)
    assert plan_fields(clip, SourceHints(Fraction(25), "h264")).describe() == "progressive"


@needs_ffmpeg
@pytest.mark.parametrize(("width", "height", "rate"), [(64, 48, 5), (320, 240, 25)])
def test_line_doubled_graphics_are_progressive(width, height, rate):
    pattern = "-f", "lavfi", "-i", f"testsrc2={width}x{height}:{rate}", "-frames:v", 20
    luma = run_program("ffmpeg", *pattern, "-vf", "extractplanes=y", "-f", "rawvideo", "-").stdout
    images = np.frombuffer(luma, np.uint8).reshape(-1, height, width)
    clip = weave_clip(images, get_image_indices("progressive", 20), flag=0)
    assert plan_fields(clip, SourceHints(Fraction(rate), "ffv1")).describe() == "progressive"


@pytest.mark.parametrize("speed", [(1, 0), (3, 1), (5, 0), (0, 3)])
def test_moving_fine_stripes_do_not_count_as_combing(speed):
    images = make_panning_frames(12, 192, 256, speed)[..., 1]
    clip = weave_clip(images, get_image_indices("progressive", 12))
    assert plan_fields(clip, TAPE).describe() == "progressive"


@pytest.mark.parametrize("cadence", ["progressive", "video"])
def test_25_fps_with_a_repeated_bottom_field_is_not_decimated(cadence):
    images, indices = make_pan(80), get_image_indices(cadence, 40)
    indices[3::4] = indices[1::4]
    clip = weave_clip(images, indices)
    field_plan = plan_fields(clip, SourceHints(Fraction(25), "mpeg2video"))
    assert field_plan.ratio in (1, 2)
    assert set(match_images(clip, field_plan, images)[0]) == set(indices)


@pytest.fixture(scope="module")
def mixed_clip():
    images = np.concatenate([make_pan(32), 255 - make_pan(80, 200), make_pan(40, 100)[:, ::-1]])
    fields = [
        get_image_indices("film", 40),
        32 + get_image_indices("video", 40),
        112 + get_image_indices("progressive", 40),
    ]
    clip = weave_clip(images, np.concatenate(fields))
    return clip, plan_fields(clip, DVD), images


def test_each_part_of_a_mix_keeps_its_images_and_their_timestamps(mixed_clip):
    nearest_indices, is_exact = match_images(*mixed_clip)
    assert (
        nearest_indices.tolist() == list(range(152))
        and is_exact[:32].all()
        and is_exact[112:].all()
    )
    assert (
        np.diff(mixed_clip[1].get_frame_boundaries()).tolist()
        == [1.25] * 32 + [0.5] * 80 + [1] * 40
    )
    assert mixed_clip[1].ratio is None and "a mix of" in mixed_clip[1].describe()


def test_a_serialized_plan_gives_the_same_frames_in_any_order(mixed_clip):
    clip, field_plan, _ = mixed_clip
    stored = FieldPlan.model_validate_json(field_plan.model_dump_json())
    assert stored == field_plan and stored.compute_digest() == field_plan.compute_digest()
    assert np.array_equal(
        clip_to_array(apply_field_plan(clip, stored)[::-7]),
        clip_to_array(apply_field_plan(clip, field_plan))[::-7],
    )


def test_reusable_frame_count_of_a_format_1_render(mixed_clip):
    def count_for_each_mode(field_plan):
        modes = ["progressive", "tff", "bff", "telecine", "shifted"]
        return [_count_reusable_frames(field_plan, mode) for mode in modes]

    clip, field_plan, _ = mixed_clip
    assert count_for_each_mode(field_plan) == [0, 0, 0, 32, 0]
    assert count_for_each_mode(plan_fields(clip[40:], DVD)) == [0, 80, 0, 0, 0]
    assert count_for_each_mode(plan_fields(clip[80:], DVD)) == [40, 0, 0, 0, 0]
    assert count_for_each_mode(plan_fields(clip[40:80], DVD, same_rate=True)) == [0] * 5


def test_edits_and_a_short_interlaced_insert_keep_the_rate_of_film():
    images = np.concatenate([make_pan(40), 255 - make_pan(20, 200), make_pan(40, 100)[:, ::-1]])
    fields = [
        get_image_indices("film", 37),
        40 + get_image_indices("video", 10),
        60 + get_image_indices("film", 38, 2),
    ]
    clip = weave_clip(images, np.concatenate(fields))
    field_plan = plan_fields(clip, DVD)
    nearest_indices, is_exact = match_images(clip, field_plan, images)
    assert field_plan.ratio == Fraction(4, 5) and (np.diff(nearest_indices) > 0).all()
    assert is_exact[:29].all() and is_exact[-28:].all()
    for frame, n in zip(
        clip_to_array(apply_field_plan(clip, field_plan))[:, 0], nearest_indices, strict=True
    ):
        first = slice(0, None, 2)  # Its other lines are interpolated, not weave_clip.
        assert np.array_equal(frame[first], images[n][first])
        assert n == 59 or not np.array_equal(frame[1::2], images[n + 1][1::2])


def test_a_video_title_over_film_does_not_comb():
    images = make_pan(32)[get_image_indices("film", 40)]
    for n, image in enumerate(images):
        image[40:60] = np.where((np.arange(96) + 3 * n) % 16 < 6, 235, 16)
    clip = weave_clip(images, np.arange(80))
    title = np.int16(clip_to_array(apply_field_plan(clip, plan_fields(clip, DVD)))[1:-1, 0, 44:56])
    assert np.abs(np.diff(title, axis=1)).mean() < 5


def test_a_cut_between_two_fields_is_repaired():
    images = np.concatenate([make_pan(20), 255 - make_pan(20, 200)])
    fields = get_image_indices("progressive", 40)
    fields[39] = 20
    clip = weave_clip(images, fields)
    nearest_indices, is_exact = match_images(clip, plan_fields(clip, DVD), images)
    assert nearest_indices.tolist() == list(range(40)) and np.flatnonzero(~is_exact).tolist() == [
        19
    ]
    assert (
        compute_psnr(
            clip_to_array(apply_field_plan(clip, plan_fields(clip, DVD))[19])[0, 0], images[19]
        )
        > 22
    )


@pytest.mark.parametrize("frames", [12, 40])
def test_a_still_with_soft_pulldown_is_not_decimated_like_the_film_around_it(frames):
    film = weave_clip(images := make_pan(32), get_image_indices("film", 40))
    still = array_to_clip(255 - images[:1, None], vs.GRAY8)
    still = (still + still.std.SetFrameProps(RepeatField=1)) * (frames // 2)
    assert len(plan_fields(film + still + film, DVD)) == 32 + frames + 32


@needs_ffmpeg
def test_a_disc_that_mixes_soft_and_hard_pulldown_has_a_constant_film_rate(tmp_path):
    def encode_mpeg2(images, filter):
        raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "96x64", "-r", "30000/1001", "-i", "-"]
        mpeg = ["-r", "30000/1001", "-q:v", 2, "-flags", "+ilme+ildct", "-f", "mpeg2video", "-"]
        return run_program("ffmpeg", *raw, "-vf", filter, *mpeg, input=images.tobytes()).stdout

    soft = bytearray(encode_mpeg2(255 - make_pan(12), "null"))
    for n, extension in enumerate(re.finditer(rb"\x00\x00\x01\xb5[\x80-\x8f]", bytes(soft))):
        offset = (
            extension.end() + 2
        )  # top_field_first and repeat_first_field, then progressive_frame
        soft[offset] = soft[offset] & 0x7D | (0x82, 0, 0x02, 0x80)[n % 4]
        soft[offset + 1] |= 0x80
    hard = encode_mpeg2(
        clip_to_array(weave_clip(make_pan(32), get_image_indices("film", 40))), "setfield=tff"
    )
    (path := tmp_path / "disc.m2v").write_bytes(soft + hard + soft)
    result = analyze_source(Job(path, tmp_path / "out.mkv"))
    assert len(result.clip) == 12 + 32 + 12
    assert result.timeline.is_constant_frame_rate and result.timeline.rate == Fraction(24000, 1001)


def test_a_long_shot_with_weak_evidence_takes_the_dominant_scan_type():
    film = np.fromiter(
        iter_field_metrics(weave_clip(make_pan(32), get_image_indices("film", 40))), METRICS_DTYPE
    )
    ambiguous = np.zeros(300, METRICS_DTYPE)
    ambiguous["lag"], ambiguous["motion_weight"], ambiguous["field_based"] = (
        (0, -0.25, 0.25),
        1,
        vs.FIELD_TOP,
    )
    alone, within = ambiguous, np.concatenate([film, ambiguous, film])
    for metrics, scan_type in ((alone, ScanType.PROGRESSIVE), (within, ScanType.FILM)):
        assert {
            state.scan_type for state in decode_cadence(metrics, set(ScanType), NTSC, True)
        } == {scan_type}


@pytest.mark.parametrize(
    ("format", "height"),
    [(vs.YUV420P8, 62), (vs.YUV444P16, 63), (vs.YUV411P8, 64), (vs.RGBS, 64), (vs.RGB24, 17)],
)
def test_formats_and_odd_heights(format, height):
    def convert_format(frames):
        planes = array_to_clip(np.array(frames)[:, None].repeat(3, 1), vs.RGB24)
        matrix = {} if format in (vs.RGBS, vs.RGB24) else {"matrix_s": "170m"}
        return planes.resize.Point(format=format, **matrix)

    images = make_pan(24, height=height)
    clip = convert_format(clip_to_array(weave_clip(images, get_image_indices("film", 30)))[:, 0])
    result = apply_field_plan(clip, plan_fields(clip, TAPE))
    assert (result.format.id, result.height) == (format, height)
    lumas = [
        clip_to_array(c.std.ShufflePlanes(0, vs.GRAY)) for c in (result, convert_format(images))
    ]
    assert np.array_equal(*lumas) and result.get_frame(5).props["_FieldBased"] == 0


@pytest.mark.parametrize("mode", FieldMode)
@pytest.mark.parametrize(("frames", "side"), [(1, 16), (2, 2), (6, 20)])
def test_tiny_clips(mode, frames, side):
    clip = vs.core.std.BlankClip(None, side, side, vs.YUV420P8, frames)
    field_plan = plan_fields(clip, DVD, mode)
    assert len(list(apply_field_plan(clip, field_plan).frames())) == len(field_plan) > 0


def test_the_field_flags_of_a_script_are_trusted():
    video = weave_clip(make_pan(40), get_image_indices("video", 20))
    assert plan_fields(video.std.SetFieldBased(0), SourceHints(NTSC)).describe() == "progressive"
    assert plan_fields(video, SourceHints(NTSC)).ratio == 2


def test_a_long_web_video_is_only_sampled_unless_that_finds_fields():
    requests, film = [], SourceHints(Fraction(24), "h264")
    clip = record_requests(
        weave_clip(make_pan(40), get_image_indices("progressive", 40), flag=0) * 100, requests
    )
    assert plan_fields(clip, film).describe() == "progressive" and len(set(requests)) <= 128
    assert (
        plan_fields(
            weave_clip(make_pan(120), get_image_indices("video", 60), flag=0) * 5, film
        ).ratio
        == 2
    )


def test_metrics_are_cached_and_a_corrupt_cache_is_replaced(tmp_path):
    clip, counts = weave_clip(make_pan(40), get_image_indices("film", 30)), []

    @contextmanager
    def progress(total):
        yield counts.append

    first = plan_fields(clip, DVD, progress=progress, cache_directory=tmp_path)
    assert (
        plan_fields(clip, DVD, progress=progress, cache_directory=tmp_path) == first
        and sum(counts) == 30
    )
    (cache_path,) = tmp_path.iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:600])
    assert (
        plan_fields(clip, DVD, progress=progress, cache_directory=tmp_path) == first
        and sum(counts) == 60
    )


@needs_ffmpeg
def test_count_errors_script():
    script = ROOT / "scripts" / "deinterlace" / "count_errors.py"
    output = run_program("python", script, SAMPLE, "--clips", 2, text=True).stdout
    assert "| progressive frames altered | 0 | 120 |" in output
