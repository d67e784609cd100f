"""The CUDA runner on torch's fake CUDA tensors, which have a device and a shape but no values."""

from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import torch
import torch.nn.functional as F
from helpers import TINY_MODEL_CONFIGS, make_random_model
from torch._subclasses import FakeTensorMode

from vs_vsr.architectures.detail import BicubicBase
from vs_vsr.architectures.stages import get_network_stages
from vs_vsr.backends import ConversionSpec, PlaneLayout, Region, Target
from vs_vsr.backends.gpu import GpuRunner, replay

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="torch was built without CUDA")
DEVICE = torch.device("cuda:0")
SOURCE, OUTPUT = (
    PlaneLayout(size, "yuv", "uint8", 8, (2, 2), 1, False) for size in [(12, 8), (30, 20)]
)


@pytest.fixture
def fake_mode(monkeypatch):
    """Fake tensors, and mocks for the calls that need a driver or values."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def move_module(module, device):  # `Module.to` cannot swap a real tensor for a fake one.
        for child in module.modules():
            for tensors in (child._parameters, child._buffers):
                for name, tensor in tensors.items():
                    if tensor is not None:
                        with mode:
                            tensors[name] = torch.empty_like(tensor, device=device)
        return module

    def convolve(x, weight, padding, *_, **__):
        return F.conv2d(x, weight, padding=padding)

    def convolve_relu(x, weight, bias, stride, padding, *_):
        return F.conv2d(x, weight, bias, stride, padding).relu()

    def join_planes(self, planes, pinned):
        return torch.empty(SOURCE.samples, dtype=torch.uint8, pin_memory=pinned)

    for name in ("Stream", "Event", "CUDAGraph", "graph", "graph_pool_handle", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.accelerator, "device_index", nullcontext)
    monkeypatch.setattr(torch.nn.Module, "to", move_module)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: x)
    monkeypatch.setattr(torch, "cudnn_convolution", convolve)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", convolve_relu)
    monkeypatch.setattr(replay, "have_equal_bits", lambda a, b: a.shape == b.shape)
    monkeypatch.setattr(GpuRunner, "_join_planes", join_planes)
    return mode


def run_every_stage(network, mode):
    """Twice, for the capture and for a replay. Return the number of stages."""
    conversion_spec = ConversionSpec(SOURCE, OUTPUT, Region(0, 0, 48, 32), True)
    runner = GpuRunner(network, True, Target("torch", str(DEVICE), torch.float16), conversion_spec)
    assert runner._stages  # They are built from real tensors.
    stages = get_network_stages(network, True, min(SOURCE.size))
    with mode:
        for _ in range(2):
            values = {"frame": runner.read([]), "state": runner.create_zero_state()}
            values["controls"] = runner.upload_controls((0.5, 0, 0))
            for name, stage in stages.items():
                inputs = [values[x.split("_")[0]] for x in stage.inputs]
                if name == "picture":
                    samples = runner.finish(*inputs).samples
                    assert samples.is_cpu and samples.shape == (OUTPUT.samples,)
                else:
                    values["flow" if name == "motion" else "state"] = runner.run(name, *inputs)
            assert {value.device for value in values.values()} == {DEVICE}
    return 1 + len(stages)


@pytest.mark.parametrize("name", TINY_MODEL_CONFIGS)
def test_every_stage_is_captured_and_stays_on_the_device(name, fake_mode, caplog):
    stage_count = run_every_stage(make_random_model(name).network, fake_mode)
    assert torch.cuda.graph.call_count == stage_count
    assert torch.cuda.CUDAGraph().replay.call_count == 2 * stage_count
    assert not caplog.records


def test_a_tensor_left_on_the_host_fails(fake_mode, monkeypatch):
    network, initialize = make_random_model("ovsr").network, BicubicBase.__init__

    def initialize_with_host_tensor(base, *arguments):
        initialize(base, *arguments)
        # A plain attribute does not move with its module, as a buffer does.
        vars(base)["phases"] = base._buffers.pop("phases")

    # The runner replaces `network.base` when it folds the output matrix.
    monkeypatch.setattr(BicubicBase, "__init__", initialize_with_host_tensor)
    with pytest.raises(RuntimeError, match=r"same device|different devices"):
        run_every_stage(network, fake_mode)
