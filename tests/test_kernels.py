"""The CPU's kernels against the networks' own definitions."""

import copy
from unittest import mock

import pytest
import torch
from helpers import TINY_MODEL_CONFIGS, make_random_model
from hypothesis import given, settings
from hypothesis import strategies as st

from vs_vsr.architectures import Network
from vs_vsr.architectures.deform import DeformConv
from vs_vsr.architectures.detail import BicubicBase, Blend
from vs_vsr.architectures.layers import Conv, ResidualBlock
from vs_vsr.architectures.optical_flow import LucasKanadeFlow, get_pyramid_level_count
from vs_vsr.architectures.stabilizer import Neighbour, WarpedMean
from vs_vsr.architectures.stages import get_network_stages, get_state_channel_count
from vs_vsr.backends.cpu import Pool, accelerate, layers

sides = st.integers(1, 12) | st.integers(13, 45)
channels = st.integers(1, 20) | st.sampled_from([32, 56, 81])


@pytest.fixture(autouse=True)
def disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def make_accelerated(module):
    container = torch.nn.Sequential(copy.deepcopy(module))
    accelerate(container, Pool())
    assert not {type(part) for part in container.modules()} & {
        Conv,
        DeformConv,
        BicubicBase,
        LucasKanadeFlow,
    }
    assert type(container[0]) is not type(module) or isinstance(module, Network)
    return container[0]


def make_image(count, height, width, scale=1.0):
    """Channels last, with NaN on all sides, which shows any out-of-bounds read."""
    padded = torch.full((1, height + 2, width, count + 2), torch.nan).permute(0, 3, 1, 2)
    return padded[:, 1:-1, 1:-1].normal_(0, scale)


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@settings(max_examples=150)
@given(
    st.lists(channels, min_size=1, max_size=3),
    channels,
    st.sampled_from([1, 3, 3, 5]),
    st.sampled_from([None, 0.0, 0.2]),
    st.booleans(),
    st.booleans(),
    sides,
    sides,
)
def test_convolutions(inputs, outputs, size, slope, bias, has_skip, height, width):
    conv = Conv(sum(inputs), outputs, slope, size, bias)
    parts = [make_image(count, height, width) for count in inputs]
    parts[-1] = parts[-1].contiguous() if bias else parts[-1]
    skip = make_image(outputs, height, width) if has_skip else None
    expected = conv(*parts, skip=skip)
    assert_close(make_accelerated(conv)(*parts, skip=skip), expected)
    if has_skip:  # Nothing beside the output was written.
        assert skip._base.isfinite().sum() == skip.numel()


@settings(max_examples=40)
@given(sides, sides, st.integers(1, 12))
def test_a_residual_block_in_bands(height, width, bands):
    block, x = ResidualBlock(5), make_image(5, height, width)
    expected = block(x)
    with mock.patch.object(layers, "BAND_BYTES", x.nbytes // bands):
        assert_close(make_accelerated(block)(x), expected)


@given(
    st.sampled_from([1, 2, 8]),
    st.sampled_from([1, 3, 8, 11]),
    st.sampled_from(["fade", "cut"]),
    st.sampled_from([0.0, 1.0, 30.0]),
    sides,
    sides,
)
def test_deformable_convolutions(groups, group_channels, border, displacement, height, width):
    layer = DeformConv(groups * group_channels, groups, border)
    layer.offsets.bias.normal_(0, displacement)
    layer.offsets.weight.normal_(
        0, 0.02 * displacement / (groups * group_channels) if border == "fade" else 0
    )
    values = make_image(groups * group_channels, height, width)
    guide = make_image(groups * group_channels, height, width)
    assert_close(make_accelerated(layer)(values, guide), layer(values, guide), 2e-4)


@given(st.sampled_from([0.0, 1.5, 60.0]), st.sampled_from([0.003, 1.0]), sides, sides)
def test_bicubic_base_and_motion_compensation(displacement, contrast, height, width):
    frame, flow = make_image(3, height, width, contrast), make_image(2, height, width, displacement)
    detail, chroma = make_image(16, height, width), make_image(32, height, width)
    base, actual, guide = BicubicBase(), make_accelerated(BicubicBase()), LucasKanadeFlow()
    assert_close(actual.upscale_luma(frame), luma := base.upscale_luma(frame))
    assert_close(
        actual.warp_detail(frame, detail, flow, luma),
        base.warp_detail(frame, detail, flow, luma),
        1e-3,
    )
    assert_close(
        actual.compose_image(frame, detail, chroma), base.compose_image(frame, detail, chroma)
    )
    joint = BicubicBase(joint_chroma=True)
    assert_close(
        make_accelerated(joint).compose_image(frame, detail, chroma),
        joint.compose_image(frame, detail, chroma),
    )
    halves = (2 * flow).round() / 2
    assert_close(make_accelerated(guide).align(chroma, halves), guide.align(chroma, halves), 0)
    arguments = chroma[:, 4:7], frame, flow
    assert_close(
        *(torch.cat(each.compensate(*arguments)[0], 1) for each in (make_accelerated(guide), guide))
    )
    gates, recalled = make_image(2, height, width, 9), [luma, chroma[:, 16:]]
    for values in (detail, make_image(21, height, width, 4), make_image(48, height, width, 4)):
        expected = Blend()(values, gates, recalled)
        assert_close(make_accelerated(Blend())(values, gates, recalled), expected, 1e-5)
    for shuffle in map(torch.nn.PixelShuffle, (2, 4)):
        assert_close(make_accelerated(shuffle)(chroma), shuffle(chroma), 0)


@given(sides | st.just(90), sides | st.just(130), st.integers(0, 5))
def test_motion(height, width, speed):
    scene = torch.nn.functional.interpolate(
        torch.rand(1, 3, 25, 35), scale_factor=4.0, mode="bicubic"
    )
    frames = [scene[..., t : t + height, t * speed : t * speed + width] for t in range(3)]
    levels, guide = get_pyramid_level_count(min(height, width)), LucasKanadeFlow()
    error = (make_accelerated(guide)(*frames, levels) - guide(*frames, levels)).abs()
    assert error.mean() < 2e-3 and error.median() < 1e-4


@given(st.sampled_from([0, 4]), st.sampled_from([0.0, 0.1, 5.0]), sides, sides, sides, sides)
def test_warped_mean(neighbour_count, displacement, height, width, map_height, map_width):
    image, offset = make_image(3, height, width, 0.3), make_image(3, map_height, map_width)
    neighbours = [
        Neighbour(
            make_image(3, height, width, 0.3),
            make_image(2, map_height, map_width, displacement),
            make_image(1, map_height, map_width, 0.2),
        )
        for _ in range(neighbour_count)
    ]
    expected = WarpedMean()(image, offset, neighbours)
    assert_close(make_accelerated(WarpedMean())(image, offset, neighbours), expected, 3e-4)


@pytest.mark.parametrize("extreme", [torch.nan, torch.inf, -torch.inf, 1e30, -1e30])
def test_extreme_flows_read_only_inside_the_image(extreme):
    values, flow = make_image(16, 9, 7), make_image(2, 9, 7).fill_(extreme)
    layer = DeformConv(16, 2, "fade")
    layer.offsets.bias.fill_(extreme)
    assert make_accelerated(LucasKanadeFlow()).align(values, flow).isfinite().all()
    assert (
        make_accelerated(BicubicBase())
        .warp_detail(values[:, :3], values, flow, values)
        .isfinite()
        .all()
    )
    assert not make_accelerated(layer)(values, values).any()
    neighbour = Neighbour(values[:, :3], flow, values[:, :1])
    mean = make_accelerated(WarpedMean())(values[:, :3], values[:, :3], [neighbour])
    assert mean.isfinite().all()


def make_stage_inputs(network, stage, height, width):
    counts = {"frame": 3, "flow": 4, "state": get_state_channel_count(network)}
    return {
        name: torch.rand(1, 3)
        if name == "controls"
        else make_image(counts[name.split("_")[0]], height, width)
        for name in stage.inputs
    }


@pytest.mark.parametrize("name", TINY_MODEL_CONFIGS)
def test_stages_change_no_input_and_give_the_same_bits_on_any_thread_count(name):
    network = make_random_model(name).network
    for stage in get_network_stages(make_accelerated(network), True, 50).values():
        inputs = [*make_stage_inputs(network, stage, 50, 70).values()]
        before = [x.clone() for x in inputs]
        single_threaded = stage.run(*inputs)
        torch.set_num_threads(3)
        try:
            assert torch.equal(stage.run(*inputs), single_threaded)
        finally:
            torch.set_num_threads(1)
        assert all(map(torch.equal, inputs, before))


def test_every_finite_fp16_number_is_read_exactly():
    numbers = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    values = numbers[numbers.isfinite()].view(1, 64, 32, 31).permute(0, 3, 1, 2)
    assert_close(
        make_accelerated(LucasKanadeFlow()).align(values, make_image(2, 64, 32, 0)),
        values.float(),
        0,
    )


@pytest.mark.parametrize("name", TINY_MODEL_CONFIGS)
def test_states_in_fp16_give_what_the_same_numbers_give_in_fp32(name):
    network = make_random_model(name).network
    for stage in get_network_stages(make_accelerated(network), True, 13).values():
        inputs = make_stage_inputs(network, stage, 13, 21)
        halves = [Pool().to_half(x) if "state" in name else x for name, x in inputs.items()]
        assert_close(stage.run(*halves), stage.run(*(x.float() for x in halves)), 0)


def test_pool_reuses_memory_only_after_its_last_view_is_freed():
    pool = Pool()
    view = pool.allocate_image(4, 5, 6)[:, :2]
    address, other = view.data_ptr(), pool.allocate_image(4, 5, 6)
    assert other.data_ptr() != address
    del view
    assert pool.allocate_image(4, 5, 6).data_ptr() == address
