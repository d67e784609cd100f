"""Device selection, with the hardware that torch and ONNX Runtime report mocked."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch
import vapoursynth as vs
from helpers import SAMPLE, onnxruntime
from vapoursynth import core

from vs_vsr.backends import devices
from vs_vsr.backends.onnx import adapters, providers, webgpu
from vs_vsr.benchmark.suite import list_device_arguments
from vs_vsr.filters.graph import prepare_filter
from vs_vsr.utils.errors import VsrError

INTEGRATED = "Iris", "IntegratedGPU", 2**30, True
DISCRETE = "Radeon", "DiscreteGPU", 2**31, True
WITHOUT_FP16 = "Pascal", "DiscreteGPU", 2**31, False
SOFTWARE = "llvmpipe", "CPU", 2**27, True


@pytest.fixture
def mock_hardware(monkeypatch):
    def mock(
        cards=(),
        driver=True,
        cuda="13.0",
        intel=0,
        error="no kernel image\nmore",
        graphics=(),
        package="onnxruntime",
        has_webgpu=True,
        broken=(),
    ):
        """`cards` are CUDA compute capabilities; the build has kernels from 7.5 up.

        `graphics` are adapters in the system's order, and `broken` are ONNX Runtime's device types.
        """

        def get_capability(device):
            return cards[torch.device(device).index]

        def run_probe(device):
            if device.startswith("cuda") and not (driver and get_capability(device) >= (7, 5)):
                raise RuntimeError(error)

        def create_session(graph, device, shape):
            if device.partition(":")[0] in broken:
                raise RuntimeError("no library")
            return SimpleNamespace(run=lambda *_: None)

        monkeypatch.setattr(devices, "_run_probe", run_probe)
        monkeypatch.setattr(
            devices.shutil, "which", lambda name, **_: name == "nvidia-smi" and cards
        )
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.xpu, "device_count", lambda: intel)
        monkeypatch.setattr(torch.xpu, "get_device_name", lambda _: "Arc")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards) if cuda else 0)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", get_capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda d: f"card {get_capability(d)[0]}")
        listed = adapters.sort_adapters([adapters.Adapter(i, *a) for i, a in enumerate(graphics)])
        monkeypatch.setattr(adapters, "list_adapters", lambda: listed)
        monkeypatch.setattr(webgpu, "is_installed", lambda: has_webgpu)
        monkeypatch.setattr(webgpu, "_active_index", None)
        monkeypatch.setattr(providers, "list_installed_packages", lambda: [package])
        monkeypatch.setattr(providers, "create_session", create_session)
        gpu_types = {"onnxruntime-gpu": ["cuda", "trt"], "onnxruntime-directml": ["dml"]}
        names = [providers.PROVIDERS[name] for name in ["cpu", *gpu_types.get(package, [])]]
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)

    for module in (devices, providers):
        module.probe_device.cache_clear()
    yield mock
    for module in (devices, providers):
        module.probe_device.cache_clear()


@pytest.fixture
def select_target(tiny_models):
    return lambda **arguments: prepare_filter("TDAN", model=tiny_models["tdan"], **arguments).target


@pytest.mark.parametrize(
    ("hardware", "expected", "remedy"),
    [
        ({}, "cpu through", None),
        ({"cards": [(8, 9)]}, "cuda:0 (card 8) through torch in float16", None),
        ({"intel": 1}, "xpu:0 (Arc) through torch in float16", None),
        ({"cards": [(8, 9)], "driver": False}, "cpu through", "update the NVIDIA driver"),
        ({"cards": [(6, 1)]}, "cpu through", "CUDA 12.6 build"),
        ({"cards": [(8, 9)], "cuda": None}, "cpu through", "this torch has no CUDA"),
        ({"cards": [(6, 1), (8, 6)]}, "cuda:1 (card 8)", "card 6 is too old"),
        ({"cards": [(6, 1)], "error": "CUDA error: out of memory"}, "cuda:0", None),
        ({"cards": [(8, 9)], "graphics": [DISCRETE]}, "cuda:0 (card 8) through torch", None),
        ({"cards": [(6, 1)], "graphics": [WITHOUT_FP16]}, "webgpu:0 (Pascal)", "CUDA 12.6 build"),
    ],
    ids=str,
)
def test_auto_selects_only_a_working_device(
    mock_hardware, select_target, hardware, expected, remedy
):
    mock_hardware(**hardware)
    target = select_target()
    assert str(target).startswith(expected)
    assert remedy in target.problem and "\n" not in target.problem if remedy else not target.problem
    if remedy:
        with pytest.raises(VsrError, match=remedy):
            select_target(device="cuda")


DIRECTML = {"package": "onnxruntime-directml"}


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        ({"graphics": [SOFTWARE]}, "cpu through torch"),
        ({"graphics": [SOFTWARE], **DIRECTML}, "cpu through torch"),
        ({"graphics": [DISCRETE], "has_webgpu": False}, "cpu through torch"),
        ({"graphics": [SOFTWARE, INTEGRATED]}, "webgpu:0 (Iris) through ONNX Runtime in float16"),
        ({"graphics": [INTEGRATED, DISCRETE]}, "webgpu:0 (Radeon)"),
        ({"graphics": [WITHOUT_FP16]}, "webgpu:0 (Pascal) through ONNX Runtime in float32"),
        ({"graphics": [DISCRETE], "package": "onnxruntime-gpu"}, "cuda through ONNX Runtime"),
        ({"graphics": [DISCRETE], **DIRECTML}, "webgpu:0 (Radeon)"),
        ({"graphics": [DISCRETE], "broken": ["webgpu"], **DIRECTML}, "dml:0 (Radeon)"),
        ({"graphics": [DISCRETE], "broken": ["webgpu"]}, "cpu through torch"),
        ({"graphics": [INTEGRATED, DISCRETE], "has_webgpu": False, **DIRECTML}, "dml:1 (Radeon)"),
    ],
    ids=str,
)
def test_auto_prefers_cuda_then_hardware_webgpu_then_directml(
    mock_hardware, select_target, hardware, expected
):
    mock_hardware(**hardware)
    target = select_target()
    assert str(target).startswith(expected)
    assert "driver" in target.problem if "broken" in hardware else not target.problem
    assert select_target(backend="torch").device == "cpu"


@pytest.mark.parametrize(
    ("hardware", "arguments", "message"),
    [
        ({"has_webgpu": False}, {"device": "webgpu"}, "the extra webgpu"),
        ({}, {"device": "webgpu"}, "no .* adapter; install or update the GPU's driver"),
        ({"graphics": [DISCRETE]}, {"device": "webgpu:1"}, r"choose from webgpu:0 \(Radeon\)"),
        ({"graphics": [WITHOUT_FP16]}, {"device": "webgpu", "fp16": True}, "omit fp16=True"),
        ({"graphics": [DISCRETE]}, {"device": "webgpu", "backend": "torch"}, "torch cannot use"),
        ({"package": "onnxruntime-gpu", "broken": ["trt"]}, {"device": "trt"}, "the extra trt"),
    ],
    ids=str,
)
def test_an_unusable_named_device_gives_the_remedy(
    mock_hardware, select_target, hardware, arguments, message
):
    mock_hardware(**hardware)
    with pytest.raises(VsrError, match=message):
        select_target(**arguments)


def test_a_process_uses_one_webgpu_adapter(mock_hardware, select_target, monkeypatch):
    mock_hardware(graphics=[SOFTWARE, DISCRETE])
    assert select_target(device="webgpu:1").name == "llvmpipe"
    monkeypatch.setattr(webgpu, "_active_index", 1)
    with pytest.raises(VsrError, match="already uses webgpu:1"):
        select_target(device="webgpu")


def test_a_script_is_warned_once_and_runs_on_the_cpu(mock_hardware, tiny_models):
    mock_hardware([(6, 1)])
    log = []
    handler = core.add_log_handler(lambda level, message: log.append((level, message)))
    node = core.std.BlankClip(None, 8, 8, length=1).vsr.TDAN(model=tiny_models["tdan"])
    core.remove_log_handler(handler)
    [warning] = [message for level, message in log if level == vs.MESSAGE_TYPE_WARNING]
    assert "too old" in warning and node.get_frame(0).width == 32


def test_the_command_gives_the_remedy_once(mock_hardware, tiny_models, cli, caplog):
    mock_hardware([(6, 1)])
    output = "".join(cli("upscale", SAMPLE, "out.png", "--model", tiny_models["tdan"], "--end", 0))
    assert "Running on cpu" in output and (output + caplog.text).count("too old") == 1


def test_info_lists_models_and_finds_no_problem(cli):
    output = cli("info").out
    assert all(word in output for word in ("ovsr-local", "mmagic-bi", "cpu", "No problems"))


def test_info_lists_adapters_and_only_working_devices(mock_hardware, cli, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "1.0")
    mock_hardware(graphics=[SOFTWARE, DISCRETE], package="onnxruntime-gpu", broken=["trt"])
    lines = [" ".join(line.split()) for line in cli("info").out.splitlines()]
    assert "ort cpu, cuda, webgpu" in lines and "webgpu:0 Radeon" in lines
    assert "webgpu:1 llvmpipe; software, used only when named" in lines


@pytest.mark.parametrize(("adapter", "ort_gpus"), [(DISCRETE, ["webgpu"]), (SOFTWARE, [])])
def test_the_benchmark_takes_each_working_hardware_device(mock_hardware, adapter, ort_gpus):
    mock_hardware([(6, 1), (8, 6)], graphics=[adapter], package="onnxruntime-gpu")
    expected = [("torch", "cuda:1"), ("torch", "cpu"), ("ort", "cpu"), ("ort", "cuda")]
    expected += [("ort", device) for device in ort_gpus]
    assert [(x["backend"], x["device"]) for x in list_device_arguments()] == expected


def test_the_probes_pass_on_a_working_device():
    assert devices.probe_device("cpu") is None and providers.probe_device("cpu-as-gpu") is None


def test_tensorrt_is_preloaded_without_tf32_and_caches_engines_by_graph_and_size(
    monkeypatch, capsys, tmp_path
):
    directories = []

    class Session:
        def __init__(self, graph, options, chain, **_):
            assert "tensorrt_libs" in sys.modules and os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
            directories.append(chain[0][1]["trt_engine_cache_path"])
            self.get_providers = lambda: [name for name, _ in chain]

    (tmp_path / "tensorrt_libs.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: sys.stdout.write("loaded"))
    providers._load_nvidia_libraries.cache_clear()
    for graph, shape in [(b"global", [4, 4]), (b"local", [4, 4]), (b"local", [4, 8])] * 2:
        providers.create_session(graph, "trt", shape)
    assert len(set(directories)) == 3 and directories[:3] == directories[3:]
    assert not capsys.readouterr().out and "NVIDIA_TF32_OVERRIDE" not in os.environ


def test_tensors_stay_on_the_device_except_on_a_later_directml_adapter():
    expected = {"dml": ("dml", 0), "dml:1": ("cpu", 0), "trt:1": ("cuda", 1)}
    expected["webgpu:1"] = "webgpu", 0
    assert {device: providers.get_memory_location(device) for device in expected} == expected
