"""WebGPU against the CPU. Some order, colour, cut and conformance tests also run on it."""

from functools import partial

import av
import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    SAMPLE,
    TINY_MODEL_CONFIGS,
    array_to_clip,
    clip_to_array,
    compute_psnr,
    frame_to_planes,
    load_sample_clip,
    make_noise,
    make_panning_frames,
    make_random_model,
    needs_ffmpeg,
    needs_webgpu,
    run_program,
    upscale_clip,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vs_vsr import checkpoints
from vs_vsr.architectures.folding import fold_upsampler
from vs_vsr.architectures.stages import get_network_stages
from vs_vsr.backends import ConversionSpec, PlaneLayout, Region
from vs_vsr.backends.onnx import adapters, buffer_limit, export, webgpu
from vs_vsr.backends.onnx.runner import OrtRunner
from vs_vsr.backends.resize import make_traceable

on_webgpu = partial(upscale_clip, device="webgpu")


@pytest.fixture(autouse=True)
def forbid_host_nodes(monkeypatch):
    """A session fails to open if any of its nodes would run on the host."""
    create_session = webgpu.create_session

    def create_strict_session(graph, index, options, planar):
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return create_session(graph, index, options, planar)

    monkeypatch.setattr(webgpu, "create_session", create_strict_session)


def record_calls(monkeypatch, method_name):
    """The (arguments, result) of each call of a method of the runner."""
    calls, method = [], getattr(OrtRunner, method_name)

    def record(self, *arguments):
        calls.append((arguments, method(self, *arguments)))
        return calls[-1][1]

    monkeypatch.setattr(OrtRunner, method_name, record)
    return calls


@needs_webgpu
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_bundled_models_match_the_cpu_and_stay_on_the_device(filter_type, monkeypatch):
    ground_truth = make_panning_frames(2, 64, 96).transpose(0, 3, 1, 2)
    clip = array_to_clip(ground_truth, vs.RGB24).resize.Bicubic(24, 16)
    expected = clip_to_array(upscale_clip(filter_type, clip, device="cpu", fp16=False))
    runs, downloads = (record_calls(monkeypatch, name) for name in ("run", "download"))
    in_fp32, in_fp16 = (clip_to_array(on_webgpu(filter_type, clip, fp16=x)) for x in (False, None))
    assert np.abs(np.int32(in_fp32) - expected).max() <= 1
    assert abs(compute_psnr(in_fp16, ground_truth) - compute_psnr(expected, ground_truth)) < 0.02
    assert {output.device_name() for _, output in runs} == {"webgpu"}
    assert [(x.dtype, x.numel()) for _, x in downloads] == [(torch.uint8, 3 * 64 * 96)] * 4


@needs_webgpu
@pytest.mark.parametrize(
    ("source_format", "arguments", "tolerance"),
    [
        (vs.YUV420P8, {"scale": 2.5}, 1),
        (vs.YUV422P10, {"format": vs.YUV420P8, "src_left": 1.5}, 1),
        (vs.RGB48, {"width": 33, "height": 25}, 16),  # An odd sample count, and the top bit.
        (vs.GRAYH, {}, 2e-3),
    ],
    ids=str,
)
def test_each_sample_type_converts_as_on_the_cpu(tiny_models, source_format, arguments, tolerance):
    matrix = None if source_format == vs.RGB48 else 1
    clip = array_to_clip(make_noise(1)).resize.Bicubic(format=source_format, matrix=matrix)
    if source_format == vs.GRAYH:
        pixels = make_noise(1)[:, :1]
        pixels[..., 3, :3] = np.nan, np.inf, -np.inf
        clip = array_to_clip(pixels, vs.GRAYH)
    arguments = arguments | {"model": tiny_models["ovsr-paper"], "mode": "local", "fp16": False}
    actual, expected = (
        clip.vsr.OVSR(**arguments, device=d).get_frame(0) for d in ("webgpu", "cpu")
    )
    for a, b in zip(frame_to_planes(actual), frame_to_planes(expected), strict=True):
        assert np.abs(np.float64(a) - b).max() <= tolerance


@needs_webgpu
def test_frames_over_the_buffer_limit_run_in_tiles(tiny_models, monkeypatch):
    clip = array_to_clip(make_noise(2, 12, 24))
    arguments = {"model": tiny_models["local"], "fp16": False, "tile_pad": 2}
    network = make_random_model("ovsr").network
    limit = 16 * 16 * buffer_limit.get_max_tensor_bytes_per_pixel(network)
    adapter = adapters.list_adapters()[0]._replace(max_tensor_bytes=limit)
    monkeypatch.setattr(adapters, "list_adapters", lambda: [adapter])
    runs = record_calls(monkeypatch, "run")
    for tile, expected_tile in ((None, 12), (8, 8)):
        actual = clip_to_array(on_webgpu("local", clip, tile=tile, **arguments))
        expected = clip_to_array(upscale_clip("local", clip, tile=expected_tile, **arguments))
        assert np.abs(actual - expected).max() < 1e-3
    assert {x.shape()[3] for (stage, *_), x in runs if stage == "successor"} == {16, 12}


class LargestTensor(TorchDispatchMode):
    byte_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        sizes = [x.numel() * x.element_size() for x in tree_leaves(result) if torch.is_tensor(x)]
        self.byte_count = max([self.byte_count, *sizes])
        return result


@pytest.mark.parametrize(
    "name", ["ovsr-global", "tdan", *(f"tiny-{n}" for n in TINY_MODEL_CONFIGS)]
)
def test_no_stage_exceeds_the_tensor_size_bound(name):
    load = make_random_model if name.startswith("tiny-") else checkpoints.load_model
    network = load(name.removeprefix("tiny-")).network
    bound = 32 * 48 * buffer_limit.get_max_tensor_bytes_per_pixel(network)
    if name == "tiny-tdan-paper":
        fold_upsampler(network, 32)
    for stage in get_network_stages(network, True, 32).values():
        inputs = [export.make_example(network, each, False, 32, 48) for each in stage.inputs]
        with torch.no_grad(), LargestTensor() as largest:
            stage.run(*inputs)
        assert 0 < largest.byte_count <= bound


@pytest.mark.parametrize(
    "output_size", [(8, 6), (64, 48), (126, 94), (128, 96), (700, 90)], ids=str
)
def test_whole_frames_are_chosen_only_if_their_conversion_fits(output_size):
    source, output = (
        PlaneLayout(size, "yuv", "uint8", 8, (2, 2), 1, False) for size in ((32, 24), output_size)
    )
    spec = ConversionSpec(source, output, Region(0, 0, 128, 96), False)
    pack, image = export.PortablePack(spec), torch.zeros(1, 3, 96, 128)
    make_traceable(pack)
    with LargestTensor() as largest:
        pack(image)
    network = make_random_model("ovsr-paper").network
    assert buffer_limit.select_tile_size(network, spec, largest.byte_count - 1, 0)
    assert not buffer_limit.select_tile_size(network, spec, 4 * largest.byte_count, 0)


@needs_webgpu
@needs_ffmpeg
def test_vspipe_feeds_ffmpeg_and_the_log_names_the_adapter(tiny_models, tmp_path):
    arguments = {"model": tiny_models["global"], "mode": "global", "device": "webgpu"}
    script = tmp_path / "x.vpy"
    script.write_text(
        "from vapoursynth import core\n"
        f"clip = core.bs.VideoSource({str(SAMPLE)!r}, cachemode=0)[:3]\n"
        f"clip.std.CropAbs(16, 12, 100, 40).vsr.OVSR(**{arguments!r}).set_output()"
    )
    log = []
    handler = vs.core.add_log_handler(lambda _, message: log.append(message))
    upscaled = load_sample_clip()[:3].std.CropAbs(16, 12, 100, 40).vsr.OVSR(**arguments)
    vs.core.remove_log_handler(handler)
    assert f"webgpu:0 ({adapters.list_adapters()[0].name})" in "".join(log)
    expected = [frame_to_planes(frame)[0] for frame in upscaled.frames()]
    y4m = run_program("vspipe", "-c", "y4m", script, "-").stdout
    run_program("ffmpeg", "-v", "error", "-i", "-", "-c:v", "ffv1", tmp_path / "out.mkv", input=y4m)
    with av.open(tmp_path / "out.mkv") as container:
        actual = [frame.to_ndarray()[:48] for frame in container.decode(video=0)]
    assert np.array_equal(actual, expected)
