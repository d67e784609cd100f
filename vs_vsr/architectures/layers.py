"""The learned layers that both networks are made of."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAKY = 0.2
RELU = 0.0
CONTROLS = ("sharpen", "denoise", "aliased")


def _convolve(x: Tensor, weight: Tensor, padding: int = 0) -> Tensor:
    return F.conv2d(x, weight, padding=padding)


class ConvolutionMixin:
    """A module whose convolution, `convolve(x, weight, padding=0)`, a back end may replace."""

    convolve: Callable[..., Tensor] = staticmethod(_convolve)


class Conv(nn.Conv2d, ConvolutionMixin):
    """A convolution over the concatenation of its inputs, with an optional (leaky) ReLU.

    It computes in its weights' precision whatever it is given, so that a network can keep its
    frames and its motion in fp32 and run only the learned layers in 16 bits.

    A layer that `add_controls` has seen adds `controls @ steering` to its bias.
    """

    steering: nn.Parameter | None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        slope: float | None = None,
        size: int = 3,
        bias: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, bias=bias)
        self.slope = slope
        self.register_parameter("steering", None)

    def forward(
        self, *parts: Tensor, skip: Tensor | None = None, controls: Tensor | None = None
    ) -> Tensor:
        """`controls` has one row, or one for each image."""
        cast = [p.to(self.weight.dtype, memory_format=torch.channels_last) for p in parts]
        joined = cast[0] if len(cast) == 1 else torch.cat(cast, 1)
        result = self.apply_activation(
            self.apply_linear(joined, self.get_conditioned_bias(controls))
        )
        return result if skip is None else result + skip

    def apply_activation(self, x: Tensor) -> Tensor:
        if self.slope is None:
            return x
        return F.leaky_relu_(x, self.slope) if self.slope else F.relu_(x)

    def get_conditioned_bias(self, controls: Tensor | None) -> Tensor | None:
        """A plain bias for one row of controls, or a row for each."""
        if controls is None or self.steering is None:
            return self.bias
        assert self.bias is not None
        return torch.addmm(self.bias, controls.to(self.bias.dtype), self.steering).squeeze(0)

    def apply_linear(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None or bias.dim() == 1:
            return F.conv2d(x, self.weight, bias, padding=self.padding)
        return F.conv2d(x, self.weight, padding=self.padding) + bias[..., None, None]

    def zero_parameters(self) -> "Conv":
        """Start training with no effect."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        return self


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = Conv(width, width, RELU)
        self.conv2 = Conv(width, width)

    def forward(self, x: Tensor, controls: Tensor | None = None) -> Tensor:
        return self.conv2(self.conv1(x, controls=controls), skip=x)


class ResidualBlocks(nn.ModuleList):
    def __init__(self, width: int, count: int) -> None:
        super().__init__(ResidualBlock(width) for _ in range(count))

    def forward(self, x: Tensor, controls: Tensor | None = None) -> Tensor:
        for block in self:
            x = block(x, controls)
        return x


def add_controls(network: nn.Module) -> None:
    """Condition each layer that a nonlinearity follows. Elsewhere, a bias only tints the image."""
    for name, layer in network.named_modules():
        if isinstance(layer, Conv) and (layer.slope is not None or name.endswith("gates")):
            layer.steering = nn.Parameter(torch.zeros(len(CONTROLS), layer.out_channels))


def set_precision[N: nn.Module](network: N, dtype: torch.dtype) -> N:
    """Cast the learned weights, channels last. Fixed kernels are buffers, and stay in fp32."""
    for parameter in network.parameters():
        layout = torch.channels_last if parameter.dim() == 4 else torch.contiguous_format
        parameter.data = parameter.data.to(dtype, memory_format=layout)
    return network
