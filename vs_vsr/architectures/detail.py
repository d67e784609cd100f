"""The bicubic base, and the detail that a network adds to it.

An HR image is stored at the LR size, with the 16 HR pixels of each LR pixel as channels.
"Detail" is such a luma image less the bicubic upscale of its frame, times `GAIN`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import ConvolutionMixin
from .sampling import PixelGridMixin, sample_image

SCALE = 4
PHASES = SCALE * SCALE
BASE_REACH = 2  # of the bicubic upscale, in LR pixels
GAIN = 8.0
RGB_TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
MAX_GATE = 8.0
FLAT = 4 / 255  # below this local range, detail fades out
JOINT_FLAT = 1 / 255  # the same, with `joint_chroma`

type Matrix = Sequence[Sequence[float]]


def centre_rgb(frame: Tensor) -> Tensor:
    """RGB in 0..1, at about unit size."""
    return (frame - 0.5) * 4


def catmull_rom(distance: Tensor) -> Tensor:
    x = distance.abs()
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    return torch.where(x < 1, near, far) * (x < 2)


class BicubicBase(nn.Module, ConvolutionMixin, PixelGridMixin):
    """Everything about the HR image that is not learned. It computes in fp32.

    `output_matrix` maps RGB to the three channels of `compose_image` and `upscale_bicubic`.
    """

    rgb_kernel: Tensor
    luma_kernel: Tensor
    to_ycc: Tensor
    to_rgb: Tensor
    phases: Tensor

    def __init__(self, joint_chroma: bool = False, output_matrix: Matrix = IDENTITY) -> None:
        super().__init__()
        self.joint_chroma, self.output_matrix = joint_chroma, output_matrix
        with torch.device("cpu"):
            offsets = (torch.arange(SCALE) + 0.5) / SCALE - 0.5
            taps = catmull_rom(torch.arange(-2, 3) - offsets[:, None])
            kernel = torch.einsum("ay,bx->abyx", taps, taps).reshape(PHASES, 1, 5, 5)
            ycc, output = torch.tensor(RGB_TO_YCC), torch.tensor(output_matrix)
            to_output = (output.double() @ ycc.inverse().double()).float().contiguous()
            rgb = torch.kron(to_output, torch.eye(PHASES)) / GAIN
            buffers = {
                "rgb_kernel": torch.kron(output[..., None, None], kernel),
                "luma_kernel": kernel * ycc[0, :, None, None] * GAIN,
                "to_ycc": torch.cat([ycc, -ycc])[..., None, None]
                / (JOINT_FLAT if joint_chroma else FLAT),
                "to_rgb": rgb[..., None, None],
                "phases": torch.cartesian_prod(offsets, offsets).flip(1).T.contiguous()[:, None],
            }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    @staticmethod
    def pad_frame(frame: Tensor) -> Tensor:
        padded = F.pad(frame, (BASE_REACH,) * 4, "replicate")
        return padded.contiguous(memory_format=torch.channels_last)

    def upscale_bicubic(self, frame: Tensor) -> Tensor:
        return F.pixel_shuffle(self.convolve(self.pad_frame(frame), self.rgb_kernel), SCALE)

    def upscale_luma(self, frame: Tensor) -> Tensor:
        """The bicubic upscale's luma, in the units of detail."""
        return self.convolve(self.pad_frame(frame), self.luma_kernel)

    def warp_detail(self, neighbour: Tensor, detail: Tensor, flow: Tensor, luma: Tensor) -> Tensor:
        """A neighbour's image, warped at the HR size, as detail for the frame with `luma`."""
        batch, _, height, width = flow.shape
        hr_luma = F.pixel_shuffle(self.upscale_luma(neighbour).add_(detail), SCALE)
        grid = self.get_pixel_grid(flow)
        centres = grid.displace(flow).permute(0, 3, 1, 2).reshape(batch, 2, -1, 1)
        coordinates = torch.addcmul(centres, self.phases, grid.scale).permute(0, 2, 3, 1)
        warped = sample_image(hr_luma, coordinates, "bicubic").view(batch, height, width, PHASES)
        return warped.permute(0, 3, 1, 2) - luma

    def compose_image(self, frame: Tensor, luma_detail: Tensor, chroma_detail: Tensor) -> Tensor:
        """The HR RGB image.

        Each of Y, Cb and Cr gets no detail where it is flat in the frame. So whatever the weights,
        flat colours keep their values, and grey stays neutral. With `joint_chroma`, Cb and Cr get
        detail wherever any of the three varies and the frame is not grey, which keeps both rules.
        """
        padded = self.pad_frame(frame)
        extremes = F.max_pool2d(self.convolve(padded, self.to_ycc), 2 * BASE_REACH + 1, 1)
        texture = torch.add(*extremes.split(3, 1)).clamp(0, 1)
        if self.joint_chroma:
            saturation = extremes.unflatten(1, (2, 3))[:, :, 1:].amax((1, 2)).clamp(0, 1)
            chroma_gate = texture.amax(1) * saturation
            texture = torch.stack([texture[:, 0], chroma_gate, chroma_gate], 1)
        texture = texture.permute(0, 2, 3, 1)
        detail = torch.cat([luma_detail, chroma_detail], 1).permute(0, 2, 3, 1)
        detail = (detail.unflatten(3, (3, PHASES)) * texture[..., None]).flatten(3)
        rgb = self.convolve(detail.permute(0, 3, 1, 2), self.to_rgb)
        return F.pixel_shuffle(rgb.add_(self.convolve(padded, self.rgb_kernel)), SCALE)


class Blend(nn.Module):
    """New detail plus a learned fraction of each warped one. The weights sum to less than 1.

    Any channels before the detail's are a hidden state, which is bounded.
    """

    def forward(self, values: Tensor, gates: Tensor, warped_details: list[Tensor]) -> Tensor:
        gate_odds = gates.float().clamp(max=MAX_GATE).exp()
        weights = gate_odds / (1 + gate_odds.sum(1, keepdim=True))
        total = values[:, -PHASES:]
        for weight, warped in zip(weights.split(1, 1), warped_details, strict=True):
            total = torch.addcmul(total, weight, warped)
        total = total.clamp(-GAIN, GAIN)
        if values.shape[1] == PHASES:
            return total
        return torch.cat([values[:, :-PHASES].tanh(), total.to(values.dtype)], 1)
