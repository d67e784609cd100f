"""The runners' colour conversion, resize and dither, against VapourSynth's resizer."""

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import array_to_clip, frame_to_planes, make_noise
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from vapoursynth import core

from vs_vsr.backends import ConversionSpec, PlaneLayout, Region
from vs_vsr.backends.conversion import Pack, Unpack, create_bands
from vs_vsr.backends.resize import make_traceable
from vs_vsr.clip_tools.colour import Colour, from_rgb, to_rgb
from vs_vsr.clip_tools.layout import CHROMA_OFFSETS, MATRICES, YCGCO

FORMATS = [f for f in vs.PresetVideoFormat if f not in (vs.NONE, vs.GRAY32)]
tags = st.tuples(
    st.sampled_from(sorted(MATRICES)), st.booleans(), st.sampled_from(sorted(CHROMA_OFFSETS))
)


def make_format_and_colour(preset, tags):
    format = core.get_video_format(preset)
    matrix = 0 if format.color_family == vs.RGB else tags[0]
    return format, Colour(format.color_family, matrix, *tags[1:])


def flatten_frame(frame):
    return np.concatenate([plane.ravel() for plane in frame_to_planes(frame)])


@pytest.mark.parametrize("preset", FORMATS, ids=lambda f: f.name)
@settings(max_examples=3)
@given(tags, st.integers(1, 5), st.integers(1, 5))
def test_unpack_matches_the_resizer(preset, tags, columns, rows):
    (format, colour), size = make_format_and_colour(preset, tags), (4 * columns, 4 * rows)
    clip = from_rgb(array_to_clip(make_noise(1, *size[::-1])), colour, format)
    actual = Unpack(colour.get_layout(format, size))(
        torch.from_numpy(flatten_frame(clip.get_frame(0)))
    )
    assert (
        np.abs(actual[0].numpy() - frame_to_planes(to_rgb(clip, colour).get_frame(0))).max() < 1e-5
    )


regions = st.just((0, 0, 1, 1)) | st.tuples(
    *[st.sampled_from([-0.3, -0.03125, 0, 0.125, 0.41])] * 2,
    *[st.sampled_from([0.35, 0.5, 0.93, 1, 1.2])] * 2,
)
sides = st.sampled_from([4, 12, 16, 24, 32, 48, 76, 100])


@pytest.mark.parametrize("preset", FORMATS, ids=lambda f: f.name)
@settings(max_examples=5)
@given(tags, sides, sides, regions, st.booleans(), st.booleans())
def test_pack_matches_the_resizer(preset, tags, width, height, relative_region, dither, traceable):
    (format, colour), image = (
        make_format_and_colour(preset, tags),
        1.2 * make_noise(1, 32, 48) - 0.1,
    )
    region = Region(*np.multiply(relative_region, (48, 32, 48, 32)).tolist())
    pack = Pack(
        ConversionSpec(
            PlaneLayout((12, 8)), colour.get_layout(format, (width, height)), region, dither
        )
    )
    if traceable:
        make_traceable(pack)
    resize = {f"src_{name}": value for name, value in region._asdict().items()}
    resize |= {"width": width, "height": height}
    clip, rounding = array_to_clip(image), "ordered" if dither else "none"
    if width > 48 or height > 32:  # The resizer would round before it enlarges.
        assume(colour.matrix != YCGCO)  # whose range it mistakes when it changes only the depth
        floats = format.replace(sample_type=vs.FLOAT, bits_per_sample=32)
        clip, resize = from_rgb(clip, colour, floats, **resize), {}
    expected = flatten_frame(
        from_rgb(clip, colour, format, dither_type=rounding, **resize).get_frame(0)
    )
    actual = pack(torch.from_numpy(image)).numpy()
    error = np.abs(np.float64(actual) - expected)
    assert actual.dtype == expected.dtype
    if format.sample_type == vs.FLOAT:
        assert error.max() < (1e-3 if format.bits_per_sample == 16 else 1e-5)
    else:  # One step of the format itself, which is at most one 8-bit level.
        assert error.max() <= 1 and (dither or error.mean() < 0.05)


@given(st.sampled_from([vs.YUV420P8, vs.YUV410P8, vs.RGBS]), tags, sides, sides, regions)
@settings(max_examples=30)
def test_concatenated_bands_equal_the_whole_frame(preset, tags, width, height, relative_region):
    (format, colour), image = (
        make_format_and_colour(preset, tags),
        torch.from_numpy(make_noise(1, 64, 48)),
    )
    layout = colour.get_layout(format, (width, height))
    region = np.multiply(relative_region, (48, 64, 48, 64))
    conversion_spec = ConversionSpec(PlaneLayout((12, 16)), layout, Region(*region.tolist()), True)
    band_planes = [
        band(image[:, :, band.input_range]) for band in create_bands(conversion_spec, 32)
    ]
    joined = torch.cat([torch.cat(plane).flatten() for plane in zip(*band_planes, strict=True)])
    assert torch.equal(joined, Pack(conversion_spec)(image).float())
