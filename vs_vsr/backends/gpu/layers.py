"""The networks' convolutions as a GPU runs them best, and whatever torch's global flags say."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_vsr.architectures.layers import RELU, Conv, ConvolutionMixin
from vs_vsr.architectures.sampling import PixelGridMixin, make_pixel_grid

CHANNEL_MULTIPLE = 8  # Tensor cores take 16-bit channels in eights.


def has_cudnn(x: Tensor) -> bool:
    return x.is_cuda and not torch.version.hip


def _to_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def convolve(
    x: Tensor, weight: Tensor, padding: int = 0, relu_bias: Tensor | None = None
) -> Tensor:
    """With no TF32 and no kernel picked by timing. With `relu_bias`, that and a ReLU follow."""
    x, ones, pad = _to_channels_last(x), (1, 1), (padding, padding)
    if x.is_cpu and x.dtype == torch.float16 and not has_cudnn(x):
        # A GPU sums in fp32 too, and most CPUs are many times faster so.
        result = F.conv2d(x.float(), weight.float(), None, ones, pad).half()
    elif not has_cudnn(x):
        result = F.conv2d(x, weight, None, ones, pad)
    # The fused kernel obeys the global flags, so it serves only where they can do no harm.
    elif relu_bias is not None and x.dtype == torch.float16 and not torch.backends.cudnn.benchmark:
        return _to_channels_last(
            torch.cudnn_convolution_relu(x, weight, relu_bias, ones, pad, ones, 1)
        )
    else:
        result = torch.cudnn_convolution(
            x, weight, pad, ones, ones, 1, benchmark=False, deterministic=False, allow_tf32=False
        )
    return _to_channels_last(
        result if relu_bias is None else result.add_(relu_bias[:, None, None]).relu_()
    )


# A compiler would put a convolution of its own in its place, which reads the global flags.
_opaque_convolve = torch.library.custom_op("vs_vsr::convolve", convolve, mutates_args=())


@_opaque_convolve.register_fake
def _(x: Tensor, weight: Tensor, padding: int = 0, relu_bias: Tensor | None = None) -> Tensor:
    height, width = (x.shape[i] + 2 * padding - weight.shape[i] + 1 for i in (2, 3))
    return x.new_empty(len(x), height, width, len(weight)).permute(0, 3, 1, 2)


class PaddedConv(Conv):
    """A `Conv` whose channels are padded to eights as it runs. Its parameters keep their shapes."""

    frozen_weight: Tensor | None  # the padded weights, if they will not change

    def pad_weight(self) -> Tensor:
        outputs, inputs = (-count % CHANNEL_MULTIPLE for count in self.weight.shape[:2])
        return _to_channels_last(F.pad(self.weight, (0, 0, 0, 0, 0, inputs, 0, outputs)))

    def forward(
        self, *parts: Tensor, skip: Tensor | None = None, controls: Tensor | None = None
    ) -> Tensor:
        weight = self.pad_weight() if self.frozen_weight is None else self.frozen_weight
        # Joined as pixels of channels, since the layout of a one-channel part is ambiguous.
        pixels = [part.to(weight.dtype).permute(0, 2, 3, 1) for part in parts]
        if padding_channels := weight.shape[1] - self.in_channels:
            pixels.append(pixels[0].new_zeros(*pixels[0].shape[:3], padding_channels))
        x = (torch.cat(pixels, 3) if pixels[1:] else pixels[0]).permute(0, 3, 1, 2)
        bias, padding = self.get_conditioned_bias(controls), self.kernel_size[0] // 2
        can_fuse = (
            self.slope == RELU
            and self.frozen_weight is not None
            and len(weight) == self.out_channels
        )
        if can_fuse and bias is not None and bias.dim() == 1:
            result = self.convolve(x, weight, padding, bias)
        else:
            result = self.convolve(x, weight, padding)[:, : self.out_channels]
            result = self.apply_activation(
                result if bias is None else result + bias[..., None, None]
            )
        return result if skip is None else result + skip


def adapt(network: nn.Module, *, compiled: bool = False) -> None:
    """Give a network these convolutions, once it is on its device and in its precision.

    Its `state_dict` stays the same. Weights that need gradients go on getting them.
    """
    # The compiler fuses a grid into its consumers, which costs less than reading it.
    get_pixel_grid = make_pixel_grid if compiled else cache(make_pixel_grid)
    for module in network.modules():
        if isinstance(module, PixelGridMixin):
            module.make_pixel_grid = get_pixel_grid
        if isinstance(module, ConvolutionMixin):
            module.convolve = torch.ops.vs_vsr.convolve.default if compiled else convolve
        if type(module) is Conv:
            module.__class__ = PaddedConv
        if isinstance(module, PaddedConv):
            module.frozen_weight = None if module.weight.requires_grad else module.pad_weight()
