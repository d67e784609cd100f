"""What torch's runners on a CPU and on a GPU share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from vs_vsr.architectures import Network
from vs_vsr.architectures.folding import can_fold_output_matrix, fold_output_matrix, fold_upsampler
from vs_vsr.architectures.stages import get_network_stages, get_state_channel_count
from vs_vsr.clip_tools.layout import ConversionSpec

from .runner import Runner
from .target import Target

type StageFunction = Callable[..., Tensor]
type StageFunctions = dict[str, StageFunction]


class TorchRunner(Runner):
    def __init__(
        self, network: Network, backward: bool, target: Target, conversion_spec: ConversionSpec
    ) -> None:
        conversion_spec = replace(conversion_spec, is_matrix_folded=can_fold_output_matrix(network))
        super().__init__(get_state_channel_count(network), conversion_spec, target.dtype)
        self._network, self._backward = network, backward

    @abstractmethod
    def _adapt_network(self, network: Network) -> None:
        """Adapt a copy of the network to the device."""

    def _create_stages(self) -> StageFunctions:
        network = copy.deepcopy(self._network)  # Other filters share the original.
        fold_upsampler(network, min(self.size))
        if self.conversion_spec.is_matrix_folded:
            fold_output_matrix(network, self.conversion_spec.output.from_rgb()[:, :3].tolist())
        self._adapt_network(network)
        stages = get_network_stages(network, self._backward, min(self.size))
        return {name: stage.run for name, stage in stages.items()}

    @cached_property
    def _stages(self) -> StageFunctions:
        with torch.inference_mode(False):
            return self._create_stages()

    def run(self, stage: str, *inputs: Tensor) -> Tensor:
        with torch.inference_mode():
            return self._stages[stage](*inputs)


def get_memory_format(tensor: Tensor) -> torch.memory_format:
    return torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
