"""A very small network that estimates a frame's blur or damage from a few patches of luma."""

from torch import Tensor, nn

PATCH_SIZE = 32
MIN_PATCH_SIZE = 16
CONTRAST_FLOOR = 0.02  # Lower contrast is not normalised, so that dark noise counts for little.


class LevelEstimator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.look = nn.Sequential(
            nn.Conv2d(1, 16, 5),
            nn.ReLU(),
            nn.Conv2d(16, 24, 3, 2),
            nn.ReLU(),
            nn.Conv2d(24, 32, 3, 2),
            nn.ReLU(),
        )
        self.decide = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, patches: Tensor) -> Tensor:
        """From frames × patches × height × width in 0..1, a level for each frame."""
        centred = patches - patches.mean((2, 3), keepdim=True)
        scale = centred.square().mean((2, 3), keepdim=True).sqrt() + CONTRAST_FLOOR
        features = self.look((centred / scale).flatten(0, 1)[:, None]).mean((2, 3))
        levels, confidence = self.decide(features).unflatten(0, patches.shape[:2]).unbind(2)
        return (levels * confidence.softmax(1)).sum(1)
