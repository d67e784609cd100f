"""A model run as the papers' authors run theirs: eager fp32 torch, planar, layer by layer.

It is a reference, so it shares neither the back ends nor the order of stages with the filters.
"""

import copy
import timeit
from typing import NamedTuple

import numpy as np
import torch
import vapoursynth as vs
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from vs_vsr import checkpoints
from vs_vsr.architectures import OVSR, Network
from vs_vsr.architectures.deform import DeformConv
from vs_vsr.architectures.layers import Conv
from vs_vsr.architectures.optical_flow import get_pyramid_level_count
from vs_vsr.utils.errors import VsrError

from .source import make_source_clip

CONTEXT_FRAMES = 2  # on each side of the frames that are upscaled


class Baseline(NamedTuple):
    fps: float
    flops_per_frame: float  # of the convolutions


class PlainConv(Conv):
    def forward(
        self, *parts: Tensor, skip: Tensor | None = None, controls: Tensor | None = None
    ) -> Tensor:
        joined = torch.cat(parts, 1) if parts[1:] else parts[0].contiguous()
        result = nn.Conv2d.forward(self, joined)
        if self.slope is not None:
            result = nn.functional.leaky_relu_(result, self.slope)
        return result if skip is None else result + skip


class TorchvisionDeformConv(DeformConv):
    def deform(self, values: Tensor, offsets: Tensor) -> Tensor:
        try:
            from torchvision.ops import deform_conv2d
        except ModuleNotFoundError:
            raise VsrError(
                "TDAN's baseline needs torchvision; install vs_vsr with the extra bench"
            ) from None
        return deform_conv2d(values, offsets, self.weight, padding=1)


def _make_plain_network(network: Network, device: str) -> Network:
    network = copy.deepcopy(network).to(device)  # Filters share the original.
    plain_classes: dict[type, type] = {Conv: PlainConv, DeformConv: TorchvisionDeformConv}
    for module in network.modules():
        module.__class__ = plain_classes.get(type(module), type(module))
    return network


@torch.no_grad()
def _upscale_frames(network: Network, frames: Tensor, backward: bool) -> None:
    """Upscale all but `CONTEXT_FRAMES` at each end, and copy the images to the host."""
    x, indices = frames[:, None], range(CONTEXT_FRAMES, len(frames) - CONTEXT_FRAMES)
    levels = get_pyramid_level_count(min(frames.shape[2:]))
    flows = {
        t: network.guide(x[t - 1], x[t], x[t + 1], levels) for t in indices if network.sizes.guide
    }
    if not isinstance(network, OVSR):
        for t in indices:
            features = network.extract_features(frames[t - 2 : t + 3]).split(1)
            window_flows = [flows[t]] * 3 if flows else []  # Only the time matters here.
            network.reconstruct_image(list(x[t - 2 : t + 3]), list(features), window_flows).cpu()
        return
    create_zero_state = frames.new_zeros(1, network.state_channels, *frames.shape[2:])
    precursor_states, state = {}, create_zero_state
    for t in reversed(indices) if backward else indices:
        state = network.run_precursor(
            x[t - 1], x[t], x[t + 1], state, flows.get(t), backward=backward
        )
        precursor_states[t] = state
    state = create_zero_state
    for t in indices:
        present = precursor_states[t]
        future = precursor_states.get(t + 1, present)
        state = network.run_successor(
            x[t - 1], x[t], x[t + 1], state, present, future, flows.get(t)
        )
        network.reconstruct_image(x[t], state, present).cpu()


def measure_baseline(model_name: str, size: tuple[int, int], device: str) -> Baseline:
    """The best of three passes, over frames that are already on `device`."""
    model = checkpoints.load_model(model_name)
    network = _make_plain_network(model.network, device)
    backward = model.description.mode != "local"
    frame_count = 2 if device == "cpu" else 12
    clip = make_source_clip(size, frame_count + 2 * CONTEXT_FRAMES).resize.Bicubic(format=vs.RGBS)
    pixels = np.array([[np.asarray(plane) for plane in frame] for frame in clip.frames()])
    frames = torch.from_numpy(pixels).to(device)
    with FlopCounterMode(display=False) as counter:  # This is also the warm-up.
        _upscale_frames(network, frames[: 2 * CONTEXT_FRAMES + 1], backward)
    times = timeit.repeat(lambda: _upscale_frames(network, frames, backward), number=1, repeat=3)
    return Baseline(frame_count / min(times), counter.get_total_flops())
