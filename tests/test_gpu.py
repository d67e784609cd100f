"""What can be known of the GPU's runner without a GPU. Other files run it on CPU tensors too."""

import copy
import shutil
import threading
import weakref
from collections import Counter, defaultdict
from functools import partial
from itertools import cycle
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import vapoursynth as vs
from helpers import (
    FILTER_TYPES,
    array_to_clip,
    clip_to_array,
    compute_psnr,
    frame_to_bytes,
    frame_to_planes,
    load_sample_clip,
    make_noise,
    make_random_model,
    upscale_clip,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vapoursynth import core

from vs_vsr import checkpoints
from vs_vsr.architectures.layers import Conv, add_controls
from vs_vsr.architectures.stages import get_network_stages
from vs_vsr.backends import (
    ConversionSpec,
    FrameFuture,
    PlaneLayout,
    Region,
    Target,
    devices,
    memory,
)
from vs_vsr.backends.gpu import GpuRunner, adapt, compiler, layers, replay
from vs_vsr.backends.torch_runner import TorchRunner
from vs_vsr.filters import budget, cuts, frames
from vs_vsr.filters.frames import RunnerFrameProcessor
from vs_vsr.temporal import Scheduler, SourceFrame, TemporalConfig

AS_GPU = {"device": "cpu-as-gpu"}
GPUS = ["cpu-as-gpu", pytest.param("cuda", marks=pytest.mark.needs_cuda)]
GIB = 2**30


def create_meta_runner(model, size, scale, monkeypatch, total=8 * GIB, compile=False):
    """Tensors on "meta" have shapes and no values, so any size is quick, and none can be read."""
    monkeypatch.setattr(devices, "get_total_memory", lambda _: total)
    sides = size, tuple(scale * side for side in size)
    source, output = (PlaneLayout(item, "yuv", "uint8", 8, (2, 2), 1, False) for item in sides)
    conversion_spec = ConversionSpec(source, output, Region(0, 0, 4 * size[0], 4 * size[1]), True)
    return GpuRunner(
        model.network, True, Target("torch", "meta", torch.float16, compile), conversion_spec
    )


def iter_stage_inputs(model, runner):
    """The name of each step that a GPU would capture, and inputs for it."""
    yield (
        "read",
        [
            samples := torch.empty(
                runner.conversion_spec.source.samples, dtype=torch.uint8, device="meta"
            )
        ],
    )
    frame = runner.run("read", samples)
    values = {
        "frame": frame,
        "state": runner.create_zero_state(),
        "controls": frame.new_empty(1, 3),
    }
    values["flow"] = frame.new_empty(1, 4, *frame.shape[2:])
    for name, step in get_network_stages(model.network, True, min(runner.size)).items():
        yield name.replace("picture", "finish"), [values[x.split("_")[0]] for x in step.inputs]


class DispatchRecorder(TorchDispatchMode):
    """Notes the devices that operators touch, and the most bytes that they hold at once."""

    def __init__(self):
        super().__init__()
        self.devices, self.alive, self.peak = set(), {}, 0
        self.operator_count = 0  # not counting views

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        self.operator_count += not operator.is_view
        input_tensors, output_tensors = (
            [x for x in tree_leaves(tree) if torch.is_tensor(x)]
            for tree in ((arguments, keywords), result)
        )
        self.devices |= {x.device.type for x in input_tensors + output_tensors}
        old = {id(x.untyped_storage()) for x in input_tensors}
        for storage in (x.untyped_storage() for x in output_tensors):
            if id(storage) not in old | self.alive.keys():
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


@pytest.mark.parametrize("name", ["ovsr", "ovsr-paper", "tdan", "tdan-paper"])
def test_no_stage_reads_a_value_or_touches_host_memory(name, monkeypatch):
    """Either would end a graph capture. On "meta", reading a value raises."""
    model = make_random_model(name)
    runner = create_meta_runner(model, (24, 16), 2, monkeypatch)
    runner.run(
        "read", torch.empty(24 * 24, dtype=torch.uint8, device="meta")
    )  # It uploads weights.
    for step, inputs in iter_stage_inputs(model, runner):
        with DispatchRecorder() as recorder:
            runner.run(step, *inputs)
        assert recorder.devices == {"meta"}, step


@pytest.mark.parametrize("name", ["ovsr-global", "tdan"])
def test_1080p_to_2160p_fits_an_8_gb_card(name, monkeypatch):
    model = checkpoints.load_model(name)
    runner = create_meta_runner(model, (1920, 1080), 2, monkeypatch)
    peak = static_input_bytes = static_output_bytes = 0
    for step, inputs in iter_stage_inputs(model, runner):
        with DispatchRecorder() as recorder:
            static_output_bytes += runner.run(step, *inputs).nbytes
        peak = max(peak, recorder.peak)
        static_input_bytes = max(static_input_bytes, sum(x.nbytes for x in inputs))
    peak += static_input_bytes + static_output_bytes
    estimated = memory.estimate_working_bytes(model.network, runner.conversion_spec, runner._target)
    assert 0.5 * estimated < peak <= estimated

    kept = measure_cached_bytes(
        runner, "window" if name == "tdan" else "global", [*range(40), 300, 20]
    )
    assert kept + peak + memory.RESERVED_BYTES < 0.95 * 8 * GIB


def run_scheduler(runner, filter_type, order, create_result):
    """Drive a scheduler with the runner's real capacity. `make(step)` stands for each result."""

    class StubProcessor:
        read = staticmethod(lambda n, frame: SourceFrame(create_result("read")))
        run = staticmethod(lambda step, *inputs: create_result(step))
        create_zero_state = staticmethod(lambda: create_result("state"))
        finish = staticmethod(lambda *_: "frame")

    plan = TemporalConfig(filter_type, 10**6, 128, 12, detects_cuts=False, has_flow=True)
    scheduler = Scheduler(plan, StubProcessor, budget.compute_capacity(plan, runner))
    for n in order:
        scheduler.begin(n)
        reply = range(0)
        while isinstance(reply := scheduler.poll(n, dict.fromkeys(reply)), range):
            pass
        scheduler.end(n)


def measure_cached_bytes(runner, filter_type, order):
    def create_result(step):
        item = {"read": 3 * 4, "motion": 4 * 4}.get(step, runner.state_bytes)
        return torch.empty(runner.size[0] * runner.size[1] * item, dtype=torch.uint8, device="meta")

    with DispatchRecorder() as recorder:
        run_scheduler(runner, filter_type, order, create_result)
    return recorder.peak


@pytest.mark.parametrize(
    ("size", "total_gib", "max_runs_per_frame"),
    [((720, 480), 12, 1), ((960, 540), 24, 1), ((1920, 1080), 80, 1), ((1920, 1080), 8, 2.5)],
)
def test_the_precursor_is_recomputed_only_where_memory_is_short(
    size, total_gib, max_runs_per_frame, monkeypatch
):
    model = checkpoints.load_model("ovsr-global")
    runner, runs = create_meta_runner(model, size, 2, monkeypatch, total_gib * GIB), Counter()
    run_scheduler(runner, "global", range(128, 256), lambda step: runs.update([step]))
    frame_count = 128 + 2 * 12 + 1
    assert frame_count <= runs["precursor"] <= max_runs_per_frame * frame_count
    is_short = max_runs_per_frame > 1
    assert (runs["precursor"] > frame_count) == (runs["motion"] > frame_count) == is_short
    assert runs["successor"] == 128 + 12


def test_a_540p_frame_of_the_bundled_ovsr_takes_few_operators(monkeypatch):
    """Each is a kernel launch, and at small sizes the launches take most of a GPU's time."""
    model = checkpoints.load_model("ovsr-global")
    runner, recorder = create_meta_runner(model, (960, 540), 4, monkeypatch), DispatchRecorder()
    for step, inputs in iter_stage_inputs(model, runner):
        runner.run(step, *inputs)  # It memoizes the pixel grids.
        with recorder:
            runner.run(step, *inputs)
    assert 0 < recorder.operator_count <= 560


@pytest.mark.parametrize(("device", "is_background"), [("cpu", False), ("cpu-as-gpu", True)])
def test_a_gpu_keeps_analysis_off_the_queueing_thread(
    tiny_models, device, is_background, monkeypatch
):
    threads = defaultdict(set)

    def record_thread(owner, name):
        def call(*arguments):
            threads[name].add(threading.get_ident())
            return original(*arguments)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, call)

    record_thread(TorchRunner, "run")
    record_thread(FrameFuture, "get_planes")
    record_thread(cuts.Thumbnail, "from_frame")
    record_thread(cuts, "is_cut")
    record_thread(frames.estimation, "estimate_frame")
    clip = array_to_clip(make_noise(3))
    clip_to_array(upscale_clip("local", clip, model=tiny_models["local"], device=device))
    [queueing_thread] = threads.pop("run")
    assert queueing_thread not in threads.pop("get_planes")
    assert [queueing_thread not in used for used in threads.values()] == [is_background] * 3


def test_the_next_frame_is_queued_during_the_last_download(tiny_models, monkeypatch):
    queued, original = [], GpuRunner.finish
    both_queued = threading.Event()

    def finish(self, *inputs):
        queued.append(frame := original(self, *inputs))
        if len(queued) == 2:
            both_queued.set()
        return FrameFuture(frame.layout, frame.samples, lambda: waits.append(both_queued.wait(20)))

    waits, core.num_threads = [], 3
    monkeypatch.setattr(GpuRunner, "finish", finish)
    node = upscale_clip("local", array_to_clip(make_noise(2)), model=tiny_models["local"], **AS_GPU)
    for future in [node.get_frame_async(n) for n in range(2)]:
        future.result()
    assert waits == [True, True]


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("format", [vs.YUV420P8, vs.YUV422P10, vs.RGB24, vs.GRAY8])
@pytest.mark.parametrize("size", [(192, 128), (96, 64), (250, 100), (30, 20)], ids=str)
def test_a_finished_frame_is_within_one_8_bit_level_of_the_resizers(device, format, size):
    clip = load_sample_clip()[:1].std.CropAbs(48, 32, 100, 40).resize.Point(format=vs.YUV420P16)
    actual = upscale_clip(
        "local", clip, width=size[0], height=size[1], format=format, device=device
    )
    frame, hr_clip = actual.get_frame(0), upscale_clip("local", clip, format=vs.RGBS, device=device)
    tags = {"matrix": frame.props["_Matrix"], "range": frame.props["_Range"]}
    expected = hr_clip.resize.Bicubic(*size, format, filter_param_a=0, filter_param_b=0.5, **tags)
    for a, b in zip(frame_to_planes(frame), frame_to_planes(expected.get_frame(0)), strict=True):
        assert np.abs(np.int32(a) - b).max() <= 2 ** (frame.format.bits_per_sample - 8)


class SimulatedGraph:
    """Like a CUDA graph, it reads only its static inputs and writes one static output."""

    def __init__(self, function, static_inputs, stream, memory_pool):
        self.function, self.static_inputs = function, static_inputs
        self.output = function(*static_inputs)

    def replay(self, *inputs):
        for static_input, value in zip(self.static_inputs, inputs, strict=True):
            static_input.copy_(value)
        return self.output.copy_(self.function(*self.static_inputs))


def install_graphs(monkeypatch, device):
    """Turn graphs on, and return their class for the test to patch."""
    if device != "cuda":
        monkeypatch.setattr(replay, "CudaGraph", SimulatedGraph)
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
        monkeypatch.setattr(torch.cuda, "Stream", lambda _: None)
    monkeypatch.setattr(replay, "supports_graphs", lambda _: True)
    return replay.CudaGraph


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("filter_type", FILTER_TYPES)
def test_graphs_give_the_eager_bits_and_follow_the_controls(
    tiny_models, filter_type, device, monkeypatch, caplog
):
    def render(sharpen_values):
        values = cycle(sharpen_values)
        monkeypatch.setattr(
            RunnerFrameProcessor, "select_controls", lambda *_: (next(values), 0, 0)
        )
        node = upscale_clip(
            filter_type,
            array_to_clip(make_noise(4)),
            model=tiny_models[filter_type],
            device=device,
            sharpen=0,
        )
        return [frame_to_bytes(node.get_frame(n)) for n in range(4)]

    monkeypatch.setattr(replay, "supports_graphs", lambda _: False)
    expected = render([0, 1, 0.5])
    install_graphs(monkeypatch, device)
    assert render([0, 1, 0.5]) == expected != render([0])
    assert not caplog.records


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda output: output + 1, "differs from the eager result"),
        (Mock(side_effect=RuntimeError("driver fault")), "could not be captured (driver fault)"),
        (Mock(side_effect=torch.OutOfMemoryError()), "does not fit"),
    ],
)
def test_a_faulty_graph_falls_back_to_eager_with_one_warning(
    tiny_models, device, fault, message, monkeypatch, caplog
):
    def render():
        clip = array_to_clip(make_noise(2))
        node = upscale_clip("local", clip, model=tiny_models["local"], device=device)
        return [frame_to_bytes(frame) for frame in node.frames()]

    def replay_with_fault(self, *inputs):
        output = original_replay(self, *inputs)
        return fault(output) if len(inputs) > 3 else output  # The first two stages are captured.

    expected, graph_class = render(), install_graphs(monkeypatch, device)
    original_replay = graph_class.replay
    monkeypatch.setattr(graph_class, "replay", replay_with_fault)
    assert render() == expected
    [record] = caplog.records
    assert record.levelname == "WARNING" and f"'precursor' {message}" in record.getMessage()


def test_tiles_run_on_the_gpu_runner(tiny_models):
    def result(**where):
        clip = array_to_clip(make_noise(3, 20, 30))
        return clip_to_array(
            upscale_clip(
                "local", clip, model=tiny_models["local"], tile=12, tile_pad=3, fp16=False, **where
            )
        )

    assert np.abs(result(**AS_GPU) - result()).max() < 2e-3


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_compiled_stages_match_eager_ones(tiny_models, device):
    clip = array_to_clip(make_noise(3, 8, 12)).resize.Bicubic(format=vs.YUV420P10, matrix=1)
    common = {
        "model": tiny_models["ovsr-paper" if device == "cpu-as-gpu" else "local"],
        "device": device,
    }
    common |= {"scale": 2, "format": vs.YUV420P8}
    plain, fused = (
        np.frombuffer(
            b"".join(
                map(frame_to_bytes, upscale_clip("local", clip, **common, compile=c).frames())
            ),
            np.uint8,
        )
        for c in (False, True)
    )
    assert compute_psnr(plain, fused + 1e-3) > 50


@pytest.mark.parametrize("name", ["ovsr", "tdan"])
def test_every_stage_traces_without_a_graph_break(name, monkeypatch):
    model = make_random_model(name)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    monkeypatch.setattr(compiler, "OPTIONS", {})
    monkeypatch.setattr(compiler, "has_compiler", lambda _: True)
    runner = create_meta_runner(model, (12, 8), 2, monkeypatch, compile=True)
    assert all(
        runner.run(step, *inputs).is_meta for step, inputs in iter_stage_inputs(model, runner)
    )


@pytest.mark.parametrize("benchmark", [False, True])
def test_cudnn_gets_valid_arguments_and_never_benchmarks(tiny_models, monkeypatch, benchmark):
    """Its two operators get kernels for the CPU, behind torch's own argument parsing."""
    calls = Counter()

    def plain(x, weight, padding, stride, dilation, groups, benchmark, deterministic, allow_tf32):
        assert not benchmark and not allow_tf32
        assert x.is_contiguous(memory_format=torch.channels_last)
        assert x.dtype == torch.float32 or not (weight.shape[0] % 8 or weight.shape[1] % 8)
        calls["plain"] += 1
        return F.conv2d(x, weight, None, stride, padding, dilation, groups)

    def fused(*arguments):
        calls["fused"] += 1
        return F.conv2d(*arguments).relu_()

    def result():
        return clip_to_array(
            upscale_clip(
                "local", array_to_clip(make_noise(2)), model=tiny_models["local"], **AS_GPU
            )
        )

    expected = result()
    monkeypatch.setattr(layers, "has_cudnn", lambda _: True)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("cudnn_convolution", plain, "CPU")
        library.impl("cudnn_convolution_relu", fused, "CPU")
        with torch.backends.cudnn.flags(benchmark=benchmark):
            assert compute_psnr(result(), expected + 1e-9, 1) > 55
    assert calls["plain"] and bool(calls["fused"]) != benchmark


def test_a_network_with_padded_channels_trains_the_same():
    torch.manual_seed(0)
    plain = torch.nn.Sequential(Conv(5, 11, 0.0))
    add_controls(plain)
    plain[0].steering.data.normal_()
    adapt(padded := copy.deepcopy(plain))
    parts, controls = torch.randn(2, 5, 6, 7).split([1, 4], 1), torch.rand(2, 3)
    for network in (plain, padded):
        network[0](*parts, controls=controls).square().sum().backward()
    assert type(padded[0]) is layers.PaddedConv
    gradients = ({k: p.grad for k, p in item.named_parameters()} for item in (plain, padded))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_onnx_runtime_finishes_frames_in_its_graphs(third_party_directory):
    clip = array_to_clip(make_noise(3)).resize.Bicubic(format=vs.YUV420P16, matrix=1)
    model = str(third_party_directory / "ovsr_authors.pth")
    common = {"model": model, "backend": "ort", "fp16": False, "scale": 2.5}
    graphs, host = (
        upscale_clip("local", clip, **common, format=vs.YUV420P10, device=device).get_frame(1)
        for device in ("cpu-as-gpu", "cpu")
    )
    for a, b in zip(frame_to_planes(graphs), frame_to_planes(host), strict=True):
        assert np.abs(np.int32(a) - b).max() <= 1
