"""The weights being trained, and one optimisation step."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from vs_vsr.architectures import Network, set_precision
from vs_vsr.architectures.stages import get_state_channel_count
from vs_vsr.backends import gpu
from vs_vsr.backends.cpu import Pool
from vs_vsr.backends.gpu.cuda_graph import CudaGraph
from vs_vsr.checkpoints import Model

from .data.sampler import Batch, SequenceChunk
from .losses import compute_pixel_losses, sharpen_targets
from .muon import Muon
from .perceptual import PerceptualLoss
from .recipe import Recipe
from .unroll import Prediction, unroll_network
from .winograd import use_winograd_convolutions

STEERING_RATE = 4  # relative to the other weights', since the controls start at zero
EAGER_STEP_COUNT = 3  # before a capture, so that cuDNN and the optimisers have initialised
ADVERSARIAL_WARMUP_STEPS = 200  # An untrained discriminator's gradient is noise.
LOSS_NAMES = ("loss", "perceptual", "discriminator")

type TrainStep = Callable[..., tuple[Tensor, ...]]


class GraphedTrainStep:
    """A step as one CUDA graph. Its results are valid until the next call."""

    def __init__(self, step: TrainStep) -> None:
        self._step, self._eager_count, self._stream = step, 0, torch.cuda.Stream()
        self._graph: CudaGraph[tuple[Tensor, ...]] | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._eager_count < EAGER_STEP_COUNT:
            self._eager_count += 1
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                results = self._step(*inputs)
            torch.cuda.synchronize()
            return results
        self._graph = self._graph or CudaGraph(
            self._step, [x.clone() for x in inputs], self._stream
        )
        return self._graph.replay(*inputs)


def is_matrix(weight: Tensor) -> bool:
    return weight.dim() == 2 and len(weight) > 4


class Trainer:
    """Mixed precision: the optimisers have fp32 weights, and the passes a working copy."""

    def __init__(
        self, recipe: Recipe, network: Network, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.recipe, self.device, self.dtype, self._pool = recipe, device, dtype, Pool()
        config = recipe.training
        # For each sequence and window, the precursor's and the successor's last state.
        self.sequence_states: dict[int, dict[int, list[Tensor]]] = defaultdict(dict)
        self.master = network.to(device).requires_grad_(False)
        self.average = copy.deepcopy(self.master) if config.ema_decay else self.master
        self._working = set_precision(copy.deepcopy(self.master), dtype).requires_grad_()
        if dtype != torch.float32:
            gpu.adapt(self._working)
        # Views of the master's weights. Muon takes matrices only.
        self.weights = {
            name: p.data.flatten(1) if p.dim() > 1 else p.data
            for name, p in network.named_parameters()
        }
        # These are tensors, so that they can change between replays of a CUDA graph.
        self._rate, self._steering_rate, self._adversarial_ratio = (
            torch.zeros((), device=device) for _ in range(3)
        )
        frame_count = min(config.perceptual_frames, config.frames)
        self._perceptual_indices = torch.zeros(frame_count, dtype=torch.long, device=device)
        self.optimizers = self._create_optimizers()
        self.perceptual = None
        if config.perceptual or config.adversarial:
            self.perceptual = PerceptualLoss(config.vgg_stages, device)
        steps = {is_backward: partial(self._optimize, is_backward) for is_backward in (False, True)}
        self._steps: dict[bool, TrainStep] = {
            key: GraphedTrainStep(step) if device.type == "cuda" else step
            for key, step in steps.items()
        }

    def _create_optimizers(self) -> list[torch.optim.Optimizer]:
        config, optimizers = self.recipe.training, list[torch.optim.Optimizer]()
        steering = [w for name, w in self.weights.items() if name.endswith("steering")]
        others = [w for name, w in self.weights.items() if not name.endswith("steering")]
        matrices = [w for w in others if is_matrix(w)]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in others if not is_matrix(w)]},
            {"params": steering, "lr": self._steering_rate},
        ]
        if config.optimizer == "adam":
            groups.append({"params": matrices, "weight_decay": config.weight_decay})
        elif matrices:
            optimizers.append(Muon(matrices, self._rate, config.weight_decay))
        is_cuda = self.device.type == "cuda"
        adam = torch.optim.AdamW(
            groups, self._rate, (0.9, 0.99), weight_decay=0, capturable=is_cuda
        )
        return [*optimizers, adam]

    def get_model(self) -> Model:
        return Model(self.recipe.description, self.average)

    def create_zero_state(self, batch: Batch) -> Tensor:
        _, batch_size, _, height, width = batch.lr.shape
        shape = batch_size, height, width, get_state_channel_count(self.master)
        return torch.zeros(shape, dtype=self.dtype, device=self.device).permute(0, 3, 1, 2)

    def predict_batch(self, is_backward: bool, batch: Batch, *states: Tensor) -> Prediction:
        with use_winograd_convolutions(self._working, self._pool):
            return unroll_network(self._working, self.recipe, is_backward, batch, *states)

    def train_step(self, chunk: SequenceChunk, step: int, rate: float) -> Tensor:
        """Take one step, and return its losses in the order of `LOSS_NAMES`."""
        config, stored = self.recipe.training, self.sequence_states[chunk.sequence_index]
        if chunk.reset_state:
            stored.clear()
        window, zeros = chunk.window_index, [self.create_zero_state(chunk.batch)] * 2
        precursor_state = stored.get(window + (1 if chunk.is_backward else -1), zeros)[0]
        successor_state = stored.get(window - 1, zeros)[1]
        self._rate.fill_(rate)
        self._steering_rate.fill_(rate * STEERING_RATE)
        self._adversarial_ratio.fill_(config.adversarial * min(1, step / ADVERSARIAL_WARMUP_STEPS))
        order = np.random.default_rng([config.seed, step]).permutation(config.frames)
        indices = torch.from_numpy(order[: config.perceptual_frames])
        self._perceptual_indices.copy_(indices, non_blocking=True)
        results = self._steps[chunk.is_backward](*chunk.batch, precursor_state, successor_state)
        losses, *states = (result.clone() for result in results)
        if self.recipe.ovsr:
            stored[window] = states
        return losses

    def _compute_image_gradient(self, images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The terms are mixed by their lengths, so that a ratio means the same for any batch."""
        config, targets, leaf = (
            self.recipe.training,
            batch.hr / 255,
            images.detach().requires_grad_(),
        )
        if config.target_sharpening:
            targets = sharpen_targets(targets, config.target_sharpening)
        spatial, total = compute_pixel_losses(config, leaf - targets, batch.is_half_resolution)
        (gradient,), losses = torch.autograd.grad(total, leaf), spatial.detach()[None]
        if self.perceptual is None:
            return gradient, losses
        indices = self._perceptual_indices
        perceptual, adversarial, more_losses = self.perceptual.compute_gradients(
            leaf.detach()[indices].flatten(0, 1),
            targets[indices].flatten(0, 1),
            batch.is_half_resolution.repeat(len(indices)),
        )
        extra = config.perceptual * perceptual + self._adversarial_ratio * adversarial
        extra = extra.unflatten(0, (len(indices), -1)) * gradient.norm()
        return gradient.index_add(0, indices, extra), torch.cat([losses, more_losses])

    def _optimize(self, is_backward: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        """This never waits for the device, so that it can be captured."""
        batch, config = Batch(*inputs[:-2]), self.recipe.training
        images, auxiliary_loss, *states = self.predict_batch(is_backward, batch, *inputs[-2:])
        image_gradient, losses = self._compute_image_gradient(images, batch)
        outputs, output_gradients = [images], [image_gradient]
        if isinstance(auxiliary_loss, Tensor):
            outputs.append(auxiliary_loss)
            output_gradients.append(torch.full_like(auxiliary_loss, config.auxiliary))
        parameters = list(self._working.parameters())
        gradients = torch.autograd.grad(
            outputs, parameters, output_gradients, materialize_grads=True
        )
        flat = torch.cat([gradient.flatten() for gradient in gradients]).float()
        if dist.is_initialized():
            dist.all_reduce(flat)
        # At unit length, neither a hard batch nor a non-finite one can destabilise the run.
        flat = (flat / flat.norm()).nan_to_num_(0, 0, 0)
        pieces = flat.split([weight.numel() for weight in self.weights.values()])
        for weight, piece in zip(self.weights.values(), pieces, strict=True):
            weight.grad = piece.view_as(weight)
        for optimizer in self.optimizers:
            optimizer.step()
        self.update_working_copy()
        if config.ema_decay:
            average, master = (list(x.parameters()) for x in (self.average, self.master))
            torch._foreach_lerp_(average, master, 1 - config.ema_decay)  # type: ignore[arg-type]
        return losses, *(state.detach() for state in states)

    @torch.no_grad()
    def update_working_copy(self) -> None:
        pairs = zip(self._working.parameters(), self.master.parameters(), strict=True)
        for working, master in pairs:
            working.copy_(master)
