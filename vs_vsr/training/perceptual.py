"""The perceptual and adversarial gradients of a restoration fine-tune."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from .data.image_ops import downscale_frames
from .losses import compute_high_band
from .vgg import load_vgg16

# Each discriminator's input channels, and its layers as (output channels, stride). The first reads
# pixels. The others read VGG's features, and so give a useful gradient within a few hundred steps.
DISCRIMINATORS = (
    (8, ((48, 2), (96, 1), (128, 2), (128, 1))),
    (128, ((128, 2), (128, 1), (192, 2))),
    (256, ((192, 2), (192, 1))),
    (512, ((256, 1), (256, 1))),
)
DISCRIMINATOR_RATE = 2e-4


def _build_discriminator(input_channels: int, layers: tuple[tuple[int, int], ...]) -> nn.Module:
    modules: list[nn.Module] = []
    for channels, stride in layers:
        convolution = nn.Conv2d(input_channels, channels, 2 + stride, stride, 1)
        modules += [spectral_norm(convolution), nn.LeakyReLU(0.2)]
        input_channels = channels
    return nn.Sequential(*modules, nn.Conv2d(input_channels, 1, 1))


def _convert_to_native_resolution(images: Tensor, is_half_resolution: Tensor) -> Tensor:
    """Downscale the samples that have 2× targets, and mirror them back to the common size."""
    half = downscale_frames(images, "lanczos", 2)
    half = torch.cat([half, half.flip(2)], 2)
    mirrored = torch.cat([half, half.flip(3)], 3)
    return torch.where(is_half_resolution[:, None, None, None], mirrored, images)


def _compute_mean(values: Tensor) -> Tensor:
    return values.mean(dtype=torch.float32)


class Discriminators(nn.Module):
    feature_scales: Tensor  # a running mean of the size of each VGG stage's features

    def __init__(self, stage_count: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_build_discriminator(*x) for x in DISCRIMINATORS[:stage_count])
        self.register_buffer("feature_scales", torch.ones(stage_count))

    def forward(self, images: Tensor, features: list[Tensor]) -> list[Tensor]:
        pixels = torch.cat([(images - 0.5) * 2, compute_high_band(images) * 24], 1)
        inputs = [F.pad(pixels, (0, 0, 0, 0, 0, 2)).contiguous(memory_format=torch.channels_last)]
        scales = self.feature_scales[1:]
        inputs += [x / scale.to(x.dtype) for x, scale in zip(features[1:], scales, strict=True)]
        return [head(x).float() for head, x in zip(self.heads, inputs, strict=True)]


class PerceptualLoss:
    def __init__(self, stage_count: int, device: torch.device) -> None:
        self._vgg, self.discriminators = load_vgg16(stage_count), Discriminators(stage_count)
        nn.ModuleList([self._vgg, self.discriminators]).to(
            device, memory_format=torch.channels_last
        )  # type: ignore[call-overload]
        self.optimizer = torch.optim.Adam(
            self.discriminators.parameters(),
            DISCRIMINATOR_RATE,
            (0.5, 0.99),
            capturable=device.type == "cuda",
        )

    def compute_gradients(
        self, outputs: Tensor, targets: Tensor, is_half_resolution: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Unit-length perceptual and adversarial gradients for `outputs`, and the losses to log.

        It also takes one optimiser step for the discriminators.
        """
        leaf, scales = outputs.detach().requires_grad_(), self.discriminators.feature_scales
        fake, real = (_convert_to_native_resolution(x, is_half_resolution) for x in (leaf, targets))
        with torch.autocast("cuda", torch.bfloat16, enabled=leaf.is_cuda, cache_enabled=False):
            real_features, fake_features = self._vgg(real), self._vgg(fake)
            scales.lerp_(torch.stack([2 * _compute_mean(x[::4]) for x in real_features]), 0.05)
            pairs = zip(fake_features, real_features, strict=True)
            distances = torch.stack([_compute_mean((a - b).abs()) for a, b in pairs])
            fake_logits = self.discriminators(fake, fake_features)
            real_logits = self.discriminators(real, real_features)

        def compute_softplus(logits: list[Tensor], sign: int) -> Tensor:
            return torch.stack([F.softplus(sign * x).mean() for x in logits]).mean()

        perceptual_loss = (distances / scales).mean()
        discriminator_loss = compute_softplus(fake_logits, 1) + compute_softplus(real_logits, -1)
        perceptual, adversarial = (
            F.normalize(torch.autograd.grad(loss, leaf, retain_graph=True)[0], dim=(0, 1, 2, 3))  # type: ignore[arg-type]
            for loss in (perceptual_loss, compute_softplus(fake_logits, -1))
        )
        parameters = list(self.discriminators.parameters())
        gradients = torch.autograd.grad(discriminator_loss, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.nan_to_num(0, 0, 0)
            if dist.is_initialized():
                dist.all_reduce(parameter.grad)
        self.optimizer.step()
        return perceptual, adversarial, torch.stack([perceptual_loss, discriminator_loss]).detach()
