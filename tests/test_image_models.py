"""`vsr.Model` and `vsr.Stabilize`, with tiny single-image models that the tests build."""

import inspect
import re
import warnings

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import vapoursynth as vs
from distributed import LocalCluster
from helpers import (
    SAMPLE,
    array_to_clip,
    clip_to_array,
    frame_to_bytes,
    make_noise,
    make_panning_frames,
    mark_scene_cuts,
)
from media import read_frames
from PIL import Image
from vapoursynth import core

import vs_vsr
from vs_vsr.backends.image_runner import ImageRunner
from vs_vsr.utils.errors import VsrError

spandrel = pytest.importorskip("spandrel")
UNCORRECTED = {"stabilize": 0, "correct_colour": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The paths of one 2× Compact network as a checkpoint and as ONNX, and of a 1× one."""
    directory, compact = tmp_path_factory.mktemp("image"), spandrel.architectures.Compact.Compact
    torch.manual_seed(0)
    torch.save(compact(num_feat=8, num_conv=1, upscale=1).state_dict(), directory / "1x.pth")
    network = compact(num_feat=8, num_conv=2, upscale=2).eval()
    torch.save({"params": network.state_dict()}, directory / "2x.pth")
    axes = {"input": {2: "h", 3: "w"}}
    with warnings.catch_warnings(action="ignore"):
        for name, dynamic_axes in (("2x.onnx", axes), ("fixed.onnx", None)):
            options = {"input_names": ["input"], "dynamic_axes": dynamic_axes, "dynamo": False}
            torch.onnx.export(network, (torch.rand(1, 3, 8, 8),), directory / name, **options)
    return {path.name: str(path) for path in directory.iterdir()}


def upscale_bicubic(frames):
    return F.interpolate(torch.from_numpy(frames), scale_factor=2.0, mode="bicubic").numpy()


def make_scene(frame_count, speed):
    frames = make_panning_frames(frame_count, 32, 48, speed).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(frames / 255, np.float32)


def stabilize(upscaled, source, **arguments):
    source = array_to_clip(source) if isinstance(source, np.ndarray) else source
    output = core.vsr.Stabilize(array_to_clip(upscaled), source, device="cpu", **arguments)
    return clip_to_array(output)


@pytest.mark.parametrize("name", ["Model", "Stabilize"])
def test_the_stub_and_python_take_the_same_arguments(name):
    in_c = re.findall(r"(?:^|;)(\w+):", getattr(core.vsr, name).signature)
    assert in_c == list(inspect.signature(getattr(vs_vsr, name)).parameters)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("2x.pth", {"device": "cpu"}),
        ("2x.pth", {"device": "cpu", "tile": 8, "tile_pad": 4}),
        ("2x.pth", {"device": "cpu-as-gpu", "fp16": False}),
        pytest.param("2x.pth", {"device": "cuda", "fp16": False}, marks=pytest.mark.needs_cuda),
        ("2x.onnx", {"device": "cpu"}),
        ("1x.pth", {"device": "cpu"}),
    ],
)
def test_with_no_correction_the_output_is_spandrels(models, name, arguments):
    frames = make_noise(2, 13, 21)
    reference = spandrel.ModelLoader().load_from_file(models[name.replace(".onnx", ".pth")])
    output = core.vsr.Model(array_to_clip(frames), model=models[name], **UNCORRECTED, **arguments)
    tolerance = 2e-3 if arguments["device"] == "cuda" else 1e-4  # cuDNN may use TF32.
    assert (
        np.abs(clip_to_array(output) - reference(torch.from_numpy(frames)).numpy()).max()
        < tolerance
    )


@pytest.mark.parametrize("device", ["cpu", "cpu-as-gpu"])
def test_the_model_runs_once_per_frame_and_any_order_gives_the_same_bits(
    models, device, monkeypatch
):
    def upscale_tiles(self, frame):
        calls.append(frame)
        return original(self, frame)

    calls, original = [], ImageRunner._upscale_tiles
    monkeypatch.setattr(ImageRunner, "_upscale_tiles", upscale_tiles)
    clip = array_to_clip(make_scene(9, (1, 1))).resize.Bicubic(format=vs.YUV420P8, matrix=1)
    arguments = {"model": models["2x.pth"], "width": 120, "format": vs.YUV422P10, "device": device}
    frames = list(core.vsr.Model(clip, **arguments).frames())
    assert len(calls) == 9
    assert (frames[0].width, frames[0].height, frames[0].format.id) == (120, 80, vs.YUV422P10)
    assert frames[0].props["VsrUpscaled"] == 1
    output = core.vsr.Model(clip, **arguments)
    for n in (7, 0, 4, 8):
        assert frame_to_bytes(output.get_frame(n)) == frame_to_bytes(frames[n])


@pytest.mark.parametrize("speed", [(0, 0), (1, 2)])
def test_flicker_falls_by_half(speed):
    source = make_scene(8, speed)
    expected = upscale_bicubic(source)
    flicker = 0.1 * (make_noise(8, 64, 96) - 0.5)
    error = (stabilize(expected + flicker, source) - expected)[2:-2, :, 12:-12, 12:-12]
    assert error.std() < 0.6 * flicker.std()
    assert (
        np.diff(error, axis=0).std() < (0.6 if any(speed) else 0.5) * np.diff(flicker, axis=0).std()
    )


def test_nothing_crosses_a_cut():
    source = make_scene(6, (0, 0))
    upscaled = upscale_bicubic(source)
    upscaled[3:] += 0.1  # The source does not change, so only the cut separates the two halves.
    marked = mark_scene_cuts(array_to_clip(source), {3})
    assert np.abs(stabilize(upscaled, marked, correct_colour=False) - upscaled).max() < 1e-3
    assert np.abs(stabilize(upscaled, source, correct_colour=False) - upscaled).max() > 0.02


def test_a_fade_does_not_lag_and_a_new_drawing_has_no_ghost():
    fade = (
        np.ones((5, 3, 32, 48), np.float32)
        * np.float32([0.2, 0.22, 0.24, 0.26, 0.28])[:, None, None, None]
    )
    drawings = np.full((6, 3, 32, 48), 0.8, np.float32)
    drawings[:3, :, 8:10, 6:40], drawings[3:, :, 4:28, 20:22] = 0.1, 0.1
    for source, tolerance in ((fade, 1e-4), (drawings, 0.04)):
        upscaled = upscale_bicubic(source)
        assert np.abs(stabilize(upscaled, source, sc=False) - upscaled).max() < tolerance


def test_a_colour_shift_is_corrected_by_default():
    source = make_scene(1, (0, 0))
    expected = upscale_bicubic(source)
    shifted = expected + np.float32([0.05, 0, -0.03])[:, None, None]
    assert np.abs(stabilize(shifted, source) - expected).max() < 0.004
    assert np.abs(stabilize(shifted, source, correct_colour=False) - shifted).max() < 1e-3


def test_stabilize_keeps_the_format_and_props_of_the_upscaled_clip():
    source = core.std.BlankClip(None, 16, 12, vs.YUV420P8, 3, color=[90, 100, 150])
    upscaled = source.resize.Bicubic(40, 30, vs.YUV444P16).std.SetFrameProps(Note=7)
    frame, expected = vs_vsr.Stabilize(upscaled, source).get_frame(1), upscaled.get_frame(1)
    assert dict(frame.props) == dict(expected.props)
    assert frame_to_bytes(frame) == frame_to_bytes(expected)
    with pytest.raises(vs.Error, match="clip has 2 frames and source 3"):
        core.vsr.Stabilize(upscaled[:2], source)


def test_an_unusable_model_gets_one_line_and_runs_no_code(models, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "marker").touch, ()

    torch.save(Payload(), tmp_path / "code.pth")
    torch.save({"weight": torch.ones(1)}, tmp_path / "unknown.pth")
    for model, message in [
        (None, "model is required"),
        (tmp_path / "absent.pth", "is not a file"),
        (tmp_path / "code.pth", "holds more than tensors"),
        (tmp_path / "unknown.pth", "does not know its architecture"),
        (models["fixed.onnx"], "export it with dynamic axes"),
    ]:
        with pytest.raises(vs.Error, match=message) as caught:
            vs_vsr.Model(array_to_clip(make_noise(1)), model=model)
        assert "\n" not in str(caught.value)
    assert not (tmp_path / "marker").exists()


def test_the_command_takes_a_model_at_its_own_scale(models, cli):
    arguments = "--model", models["2x.pth"], "--start", "0", "--end", "1"
    cli("upscale", SAMPLE, "out.mkv", *arguments)
    with av.open("out.mkv") as output, av.open(SAMPLE) as source:
        widths = [frame.width for frame in output.decode(video=0)]
        assert widths == [2 * next(source.decode(video=0)).width] * 2
    with pytest.raises(VsrError, match="--denoise is for OVSR; leave it out with a single-image"):
        cli("upscale", SAMPLE, "other.mkv", *arguments, "--denoise", "1")


def test_compare_takes_a_model_beside_ours(models, tiny_models, cli):
    Image.fromarray(make_panning_frames(1, 32, 48)[0]).save("in.png")
    log = cli(
        "compare", "in.png", "out.png", "--model", f"{models['2x.pth']},{tiny_models['tdan']}"
    )
    with Image.open("out.png") as image:
        assert image.width > 2 * 2 * 48 and np.asarray(image).std() > 10, log.err


@pytest.fixture
def command(models, cli):
    """Renders two segments of a noisy pan with the 2× model, to the output that follows it."""
    frames = make_panning_frames(130, 16, 16) + np.random.default_rng(0).integers(
        0, 4, (130, 16, 16, 3), np.uint8
    )
    for n, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{n:03}.png")
    options = "--model", models["2x.pth"], "--preset", "ffv1", "--start", 126, "--device", "cpu"
    return "upscale", *options, "%03d.png"


def test_the_command_takes_the_stabilizers_arguments(cli, command):
    options = {"default": [], "weak": ["--stabilize", 0.3], "uncorrected": ["--no-correct-colour"]}
    for name, arguments in options.items():
        cli(*command, f"{name}.mkv", *arguments)
    assert len({np.array(read_frames(f"{name}.mkv")).tobytes() for name in options}) == 3
    with pytest.raises(VsrError, match="--stabilize is for a single-image model; leave it out"):
        cli("upscale", SAMPLE, "other.mkv", "--stabilize", 0.3)


def test_a_resumed_render_and_a_cluster_give_the_same_frames(cli, command, interrupt_render):
    cli(*command, "expected.mkv")
    interrupt_render(*command, "resumed.mkv")
    with pytest.raises(VsrError, match="had another stabilize"):
        cli(*command, "resumed.mkv", "--stabilize", 0.5)
    assert "Resuming with 2 frames" in cli(*command, "resumed.mkv").err
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        cli(*command, "cluster.mkv", "--scheduler", cluster.scheduler_address)
    for name in ("resumed.mkv", "cluster.mkv"):
        assert np.array_equal(read_frames(name), read_frames("expected.mkv"))
