"""VGG16's features (Simonyan and Zisserman, 2015), for the perceptual loss and distance."""

import os
from importlib import util

import safetensors
import torch
from torch import Tensor, nn

from vs_vsr.utils.errors import VsrError, summarize_error

REPOSITORY = "timm/vgg16.tv_in1k"
STAGE_CHANNELS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def locate_weights() -> str:
    if path := os.environ.get("VS_VSR_VGG16"):
        return path
    if not util.find_spec("huggingface_hub"):
        raise VsrError("VGG16 needs huggingface_hub; install vs_vsr with the extra train")
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(REPOSITORY, "model.safetensors")
    except OSError as error:
        raise VsrError(
            f"could not download {REPOSITORY} ({summarize_error(error)}); try again, or fetch its "
            "model.safetensors yourself and set VS_VSR_VGG16 to the path"
        ) from error


class Vgg16(nn.Module):
    """The last activation of each of the first `stage_count` stages, from relu1_2 to relu4_3."""

    mean: Tensor
    std: Tensor

    def __init__(self, stage_count: int) -> None:
        super().__init__()
        self.features, input_channels = nn.Sequential(), 3
        self._tap_indices: list[int] = []
        for stage in STAGE_CHANNELS[:stage_count]:
            if self._tap_indices:
                self.features.append(nn.MaxPool2d(2))
            for channels in stage:
                self.features.append(nn.Conv2d(input_channels, channels, 3, padding=1))
                self.features.append(nn.ReLU(inplace=True))
                input_channels = channels
            self._tap_indices.append(len(self.features) - 1)
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, outputs = ((images - self.mean) / self.std).to(memory_format=torch.channels_last), []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in self._tap_indices:
                outputs.append(x)
        return outputs


def load_vgg16(stage_count: int) -> Vgg16:
    network = Vgg16(stage_count).requires_grad_(False)
    with safetensors.safe_open(locate_weights(), "pt") as file:
        network.load_state_dict({key: file.get_tensor(key) for key in network.state_dict()})
    return network
