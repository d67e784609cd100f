"""OVSR (Yi et al., Omniscient Video Super-Resolution, ICCV 2021) as pure stages.

Frames are RGB in 0..1. `flow` is the optical flow's four channels, and is None without a guide.
`controls` has a row of `layers.CONTROLS` for each image, and is None for a network without them.
"""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from .detail import GAIN, PHASES, SCALE, BicubicBase, Blend, centre_rgb
from .layers import LEAKY, Conv, ResidualBlocks, add_controls
from .optical_flow import LucasKanadeFlow

HOLD_WEIGHT = 0.9  # of the previous state, where the source repeats
# It falls to 0 between these changes of the source, in any channel of the 5×5 pixels around.
HOLD_RANGE = (1.5 / 255, 3 / 255)


@dataclass(frozen=True)
class OvsrConfig:
    """The defaults are the paper's 4+2-56."""

    precursor_blocks: int = 4
    successor_blocks: int = 2
    width: int = 56
    base: bool = False  # the paper's "+Bicubic": a bicubic upscale for the precursor's image
    guide: bool = False  # move neighbours and states along the motion, and bound the states
    memory: bool = False  # each state also keeps its HR image; needs both of the above
    trunk: int = 0  # if set, plain residual blocks of this width replace the fusion blocks
    controls: bool = False  # learned biases for `sharpen` and `denoise`; needs `trunk`
    unbiased: bool = False  # with `guide`: correct the flow's bias toward whole pixels
    # With `memory`: chroma comes from both states, and is gated as in `BicubicBase.compose_image`.
    joint_chroma: bool = False
    hold: bool = False  # where the source repeats, the successor's state changes only slowly


class NeighbourInputs(NamedTuple):
    """What a pass sees of a neighbouring frame, as lists of channel groups. Any may be empty."""

    frame: list[Tensor]
    hidden: list[Tensor]  # of its state, aligned
    detail: list[Tensor]  # of its state, warped


class FusionBlock(nn.Module):
    """The progressive fusion residual block (PFRB), on three streams."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv0 = nn.ModuleList(Conv(width, width, LEAKY) for _ in range(3))
        self.conv1 = Conv(3 * width, width, LEAKY, size=1)
        self.conv2 = nn.ModuleList(Conv(2 * width, width, LEAKY) for _ in range(3))

    def forward(self, streams: list[Tensor]) -> list[Tensor]:
        own = [conv(stream) for conv, stream in zip(self.conv0, streams, strict=True)]
        mixed = self.conv1(*own)
        return [conv(mixed, a, skip=s) for conv, a, s in zip(self.conv2, own, streams, strict=True)]


class Upscale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Conv(width, 48, LEAKY)
        self.last = Conv(12, 12)
        self.shuffle = nn.PixelShuffle(2)

    def forward(self, state: Tensor) -> Tensor:
        return self.shuffle(self.last(self.shuffle(self.first(state)))).float()


class Pass(nn.Module):
    """What the precursor and the successor share: from three streams of inputs to a state."""

    def __init__(self, sizes: OvsrConfig, streams: list[int], blocks: int, gate_count: int) -> None:
        """A stream of 0 channels is a state, which enters the fusion blocks unchanged."""
        super().__init__()
        self.sizes = sizes
        if sizes.trunk:
            fused = sizes.trunk
            self.entry = Conv(sum(count or sizes.width for count in streams), fused, LEAKY)
            self.blocks: nn.Module = ResidualBlocks(fused, blocks)
        else:
            fused = 3 * sizes.width
            self.inputs = nn.ModuleList(
                Conv(count, sizes.width, LEAKY) for count in streams if count
            )
            self.blocks = nn.Sequential(*(FusionBlock(sizes.width) for _ in range(blocks)))
        self.merge = Conv(fused, sizes.width + (PHASES if sizes.memory else 0))
        if sizes.memory:
            self.gates = Conv(fused, gate_count, size=1).zero_parameters()
            self.blend = Blend()
            nn.init.zeros_(self.merge.weight[sizes.width :])

    def forward(
        self, streams: list[list[Tensor]], warped_details: list[Tensor], controls: Tensor | None
    ) -> Tensor:
        if self.sizes.trunk:
            parts = [part for stream in streams for part in stream]
            fused = [self.blocks(self.entry(*parts, controls=controls), controls)]
        else:
            entry_outputs = [
                conv(*parts) for conv, parts in zip(self.inputs, streams, strict=False)
            ]
            entry_outputs += [stream[0] for stream in streams[len(entry_outputs) :]]
            fused = self.blocks(entry_outputs)
        state: Tensor = self.merge(*fused)
        if not self.sizes.memory:
            return state.tanh() if self.sizes.guide else state
        return self.blend(state, self.gates(*fused, controls=controls), warped_details)


def _hold_state(before: Tensor, frame: Tensor, previous: Tensor, state: Tensor) -> Tensor:
    """A repeated drawing adds no information, so any change of its state would be shimmer."""
    change = F.max_pool2d((frame - before).abs(), 5, 1, 2).amax(1, keepdim=True)
    low, high = HOLD_RANGE
    has_previous = (previous[:, :1].abs() * 2**14).clamp(max=1)  # A pass starts from zeros.
    weight = ((high - change) / (high - low)).clamp(0, 1) * has_previous * HOLD_WEIGHT
    return state + (previous - state) * weight.to(state.dtype)


class OVSR(nn.Module):
    def __init__(self, sizes: OvsrConfig) -> None:
        super().__init__()
        self.sizes = sizes
        detail = PHASES if sizes.memory else 0
        self.state_channels = sizes.width + detail
        neighbour_channels = 5 if sizes.guide else 3
        self.first_pass = Pass(
            sizes, [3, 2 * neighbour_channels + detail, 0], sizes.precursor_blocks, 1
        )
        inputs = [
            count + self.state_channels for count in (neighbour_channels, 3, neighbour_channels)
        ]
        self.second_pass = Pass(sizes, inputs, sizes.successor_blocks, 3)
        self.guide = LucasKanadeFlow(sizes.unbiased)
        self.base = BicubicBase(sizes.joint_chroma)
        if sizes.memory:
            self.chroma = Conv(sizes.width * (1 + sizes.joint_chroma), 2 * PHASES).zero_parameters()
        else:
            self.successor_upscale = Upscale(sizes.width)
            if sizes.base:
                self.successor_upscale.last.zero_parameters()
            else:
                self.precursor_upscale = Upscale(sizes.width)
        if sizes.controls:
            add_controls(self)

    def _normalize_frame(self, frame: Tensor) -> Tensor:
        return centre_rgb(frame) if self.sizes.base else frame

    def _compensate_neighbour(
        self,
        neighbour: Tensor,
        frame: Tensor,
        flow: Tensor | None,
        state: Tensor | None = None,
        luma: Tensor | None = None,
    ) -> NeighbourInputs:
        """`state` is the neighbour's, and `luma` is `frame`'s, if the network has `memory`."""
        if flow is None:
            return NeighbourInputs(
                [self._normalize_frame(neighbour)], [] if state is None else [state], []
            )
        hidden, warped = [], []
        if state is not None:
            hidden = [state[:, : self.sizes.width]]
            if luma is not None:
                detail = state[:, self.sizes.width :]
                warped = [self.base.warp_detail(neighbour, detail, flow, luma)]
        return NeighbourInputs(*self.guide.compensate(neighbour, frame, flow, *hidden), warped)

    def run_precursor(
        self,
        before: Tensor,
        frame: Tensor,
        after: Tensor,
        state: Tensor,
        flow: Tensor | None = None,
        controls: Tensor | None = None,
        *,
        backward: bool,
    ) -> Tensor:
        """The precursor's state at `frame`, from its state at `after` (backward) or `before`."""
        backward_flow, forward_flow = (None, None) if flow is None else flow.split(2, 1)
        luma = self.base.upscale_luma(frame) if self.sizes.memory else None
        past = self._compensate_neighbour(
            before, frame, backward_flow, None if backward else state, luma
        )
        upcoming = self._compensate_neighbour(
            after, frame, forward_flow, state if backward else None, luma
        )
        source = upcoming if backward else past
        streams = [
            [self._normalize_frame(frame)],
            [*past.frame, *upcoming.frame, *source.detail],
            source.hidden,
        ]
        return self.first_pass(streams, source.detail, controls)

    def run_successor(
        self,
        before: Tensor,
        frame: Tensor,
        after: Tensor,
        state: Tensor,
        present: Tensor,
        future: Tensor,
        flow: Tensor | None = None,
        controls: Tensor | None = None,
    ) -> Tensor:
        """The successor's state, from its last one and the precursor's at `frame` and `after`."""
        backward_flow, forward_flow = (None, None) if flow is None else flow.split(2, 1)
        luma = self.base.upscale_luma(frame) if self.sizes.memory else None
        past = self._compensate_neighbour(before, frame, backward_flow, state, luma)
        upcoming = self._compensate_neighbour(after, frame, forward_flow, future, luma)
        streams = [[*chain(*past)], [self._normalize_frame(frame), present], [*chain(*upcoming)]]
        warped_details = [*past.detail, present[:, self.sizes.width :], *upcoming.detail]
        new_state = self.second_pass(streams, warped_details, controls)
        return _hold_state(before, frame, state, new_state) if self.sizes.hold else new_state

    def reconstruct_image(self, frame: Tensor, state: Tensor, present: Tensor) -> Tensor:
        """The output, from the successor's and the precursor's states at `frame`."""
        if self.sizes.memory:
            hidden, detail = state.split([self.sizes.width, PHASES], 1)
            parts = (
                [hidden, present[:, : self.sizes.width]] if self.sizes.joint_chroma else [hidden]
            )
            return self.base.compose_image(frame, detail, self.chroma(*parts))
        own = self.successor_upscale(state)
        return (own / 4 if self.sizes.base else own) + self.reconstruct_precursor_image(
            frame, present
        )

    def reconstruct_precursor_image(self, frame: Tensor, present: Tensor) -> Tensor:
        if self.sizes.memory:
            detail = present[:, self.sizes.width :]
            return self.base.upscale_bicubic(frame) + F.pixel_shuffle(detail, SCALE) / GAIN
        return (
            self.base.upscale_bicubic(frame) if self.sizes.base else self.precursor_upscale(present)
        )
