"""TDAN (Tian et al., Temporally-Deformable Alignment Network, CVPR 2020) as pure stages."""

from dataclasses import dataclass

from torch import Tensor, nn

from .deform import Border, DeformConv
from .detail import PHASES, BicubicBase, Blend, centre_rgb
from .layers import LEAKY, RELU, Conv, ResidualBlocks, add_controls
from .optical_flow import LucasKanadeFlow, get_subpixel_offset

WINDOW_SIZE = 5
CENTRE_INDEX = 2
NEIGHBOURS = (0, 1, 3, 4)


@dataclass(frozen=True)
class TdanConfig:
    """The defaults are the paper's."""

    features: int = 64
    feature_blocks: int = 5
    deformable: int = 4
    groups: int = 8
    width: int = 64
    blocks: int = 10
    border: Border = "cut"
    base: bool = False  # add the image to a bicubic upscale, in one 4× shuffle
    # Move each neighbour along the motion first, with an HR image of its own, and pass on its
    # aligned features instead of an RGB frame. Needs `base`.
    guide: bool = False
    aligned: int = 8  # with `guide`: the channels that go through the deformable layers
    controls: bool = False  # learned biases for `sharpen` and `denoise`; needs `guide`
    unbiased: bool = False  # with `guide`: correct the flow's bias toward whole pixels
    joint_chroma: bool = False  # with `base`: chroma is gated as in `BicubicBase.compose_image`


class TDAN(nn.Module):
    def __init__(self, sizes: TdanConfig) -> None:
        super().__init__()
        self.sizes = sizes
        self.guide = LucasKanadeFlow(sizes.unbiased)
        self.base = BicubicBase(sizes.joint_chroma)
        self.first = Conv(3, sizes.features, RELU)
        self.feature_blocks = ResidualBlocks(sizes.features, sizes.feature_blocks)
        aligned_channels = sizes.aligned if sizes.guide else sizes.features
        self.deformable = nn.ModuleList(
            DeformConv(aligned_channels, sizes.groups, sizes.border)
            for _ in range(sizes.deformable)
        )
        if sizes.guide:
            self.compact = Conv(sizes.features, aligned_channels + PHASES)
            self.pair = Conv(2 * aligned_channels + 2, aligned_channels, LEAKY)
            self.fuse = Conv(
                3 + (aligned_channels + PHASES) * WINDOW_SIZE + 2 * len(NEIGHBOURS),
                sizes.width,
                RELU,
            )
            self.gates = Conv(sizes.width, len(NEIGHBOURS), size=1).zero_parameters()
            self.blend = Blend()
        else:
            self.pair = Conv(2 * aligned_channels, aligned_channels)
            self.to_rgb = Conv(aligned_channels, 3)
            self.fuse = Conv(3 * WINDOW_SIZE, sizes.width, RELU)
        self.blocks = ResidualBlocks(sizes.width, sizes.blocks)
        if sizes.base:
            self.last = Conv(sizes.width, 3 * PHASES).zero_parameters()
        else:
            self.upscale: nn.Module = nn.Sequential(
                Conv(sizes.width, 4 * sizes.width),
                nn.PixelShuffle(2),
                Conv(sizes.width, 4 * sizes.width),
                nn.PixelShuffle(2),
                Conv(sizes.width, 3, bias=False),
            )
        if sizes.controls:
            add_controls(self)
            self.pair.steering = None  # Alignment is the same job at every setting.

    def normalize_frame(self, frame: Tensor) -> Tensor:
        return centre_rgb(frame) if self.sizes.base else frame - 0.5

    def extract_features(self, frame: Tensor, controls: Tensor | None = None) -> Tensor:
        features = self.feature_blocks(
            self.first(self.normalize_frame(frame), controls=controls), controls
        )
        return self.compact(features) if self.sizes.guide else features

    def align_features(self, centre: Tensor, neighbour: Tensor, *hints: Tensor) -> Tensor:
        """A neighbour's features, aligned to the centre frame's."""
        z = self.pair(centre, neighbour, *hints)
        reads_neighbour = max(0, len(self.deformable) - 2)
        for i, layer in enumerate(self.deformable):
            z = layer(neighbour if i == reads_neighbour else z, z)
        return z

    def align_frames(self, features: list[Tensor]) -> list[Tensor]:
        """The four neighbours as normalised RGB. Only without the guide."""
        return [
            self.to_rgb(self.align_features(features[CENTRE_INDEX], features[i]))
            for i in NEIGHBOURS
        ]

    def fuse_frames(self, frame: Tensor, aligned: list[Tensor]) -> Tensor:
        fused = self.blocks(
            self.fuse(*aligned[:CENTRE_INDEX], self.normalize_frame(frame), *aligned[CENTRE_INDEX:])
        )
        if self.sizes.base:
            return self.base.compose_image(frame, *self.last(fused).split([PHASES, 2 * PHASES], 1))
        return self.upscale(fused).float() + 0.5

    def reconstruct_image(
        self,
        frames: list[Tensor],
        features: list[Tensor],
        flows: list[Tensor],
        controls: Tensor | None = None,
    ) -> Tensor:
        """The output for a window of five. `flows` are the middle three frames', if guided."""
        frame = frames[CENTRE_INDEX]
        if not self.sizes.guide:
            return self.fuse_frames(frame, self.align_frames(features))
        neighbour_flows = self.guide.get_window_flows(flows)
        luma, aligned_channels = self.base.upscale_luma(frame), self.sizes.aligned
        parts, warped_details = [centre_rgb(frame), features[CENTRE_INDEX]], []
        for i, flow in zip(NEIGHBOURS, neighbour_flows, strict=True):
            neighbour = self.guide.align(features[i][:, :aligned_channels], flow)
            subpixel_offset = get_subpixel_offset(flow, flow.round())
            warped_details.append(
                self.base.warp_detail(frames[i], features[i][:, aligned_channels:], flow, luma)
            )
            parts += [
                self.align_features(
                    features[CENTRE_INDEX][:, :aligned_channels], neighbour, subpixel_offset
                ),
                subpixel_offset,
                warped_details[-1],
            ]
        fused = self.blocks(self.fuse(*parts, controls=controls), controls)
        detail, chroma = self.last(fused).split([PHASES, 2 * PHASES], 1)
        gates = self.gates(fused, controls=controls)
        return self.base.compose_image(frame, self.blend(detail, gates, warped_details), chroma)
