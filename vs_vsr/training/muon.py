"""The Muon optimiser (Jordan et al., 2024).

torch's own cannot be captured in a CUDA graph with a changing rate, and works in bfloat16, which
most CPUs only emulate. This one also treats all matrices of one shape together.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95


def _orthogonalize(x: Tensor) -> Tensor:
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-9)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        mixed = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, mixed, x, beta=3.4445)
    return x.float()


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[Tensor], rate: Tensor, weight_decay: float) -> None:
        super().__init__(matrices, {})
        self._rate, self._weight_decay = rate, weight_decay
        self._shapes = defaultdict(list)
        for matrix in matrices:
            self._shapes[matrix.shape].append(matrix)
            self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)

    def step(self, closure: Any = None) -> Any:
        for shape, group in self._shapes.items():
            lookahead = []
            for matrix in group:
                assert matrix.grad is not None
                momentum = self.state[matrix]["momentum_buffer"].lerp_(matrix.grad, 1 - MOMENTUM)
                lookahead.append(matrix.grad.lerp(momentum, MOMENTUM))
            # Scaled to the size of Adam's steps, so that one rate serves both.
            updates = _orthogonalize(torch.stack(lookahead)) * (0.2 * max(shape) ** 0.5)
            updates = (updates + self._weight_decay * torch.stack(group)) * self._rate
            for matrix, update in zip(group, updates, strict=True):
                matrix.sub_(update)
