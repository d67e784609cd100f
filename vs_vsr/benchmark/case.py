"""One benchmark case: a filter call at a source size."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import vapoursynth as vs
from numpy.typing import NDArray
from pydantic import BaseModel

from vs_vsr import checkpoints
from vs_vsr.architectures import OvsrConfig, TdanConfig, build_network
from vs_vsr.checkpoints import Model, ModelDescriptor

from .source import make_source_clip

# The papers' exact networks. They get random weights, since speed does not depend on training.
PAPER_MODELS = {
    "paper-ovsr": ModelDescriptor(ovsr=OvsrConfig(), mode="global"),
    "paper-tdan": ModelDescriptor(tdan=TdanConfig(border="fade")),
}
CHECK_SIZE = 96, 64
CHECK_FRAME_COUNT = 5


class Case(BaseModel, frozen=True):
    size: tuple[int, int]
    arguments: dict[str, Any]  # of the filter, `model` included
    frame_count: int | None = None  # None: as many as take about `script.TARGET_SECONDS`
    check_output: bool = False

    @property
    def filter_name(self) -> str:
        return checkpoints.get_architecture(self.arguments["model"])

    def upscale_clip(self, clip: vs.VideoNode, **overrides: Any) -> vs.VideoNode:
        return getattr(vs.core.vsr, self.filter_name)(clip, **self.arguments | overrides)

    def render_check_frame(self, **overrides: Any) -> NDArray[np.uint8]:
        """The samples of the middle frame of a short, small clip."""
        clip = self.upscale_clip(make_source_clip(CHECK_SIZE, CHECK_FRAME_COUNT), **overrides)
        frame = clip.get_frame(CHECK_FRAME_COUNT // 2)
        return np.concatenate([np.asarray(plane).ravel() for plane in frame])


def get_model_arguments(name: str, directory: Path) -> dict[str, Any]:
    """The filter arguments for model `name`. One of `PAPER_MODELS` is written to `directory`."""
    if name not in PAPER_MODELS:
        return {"model": name}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = build_network(PAPER_MODELS[name].sizes)
        for layer in getattr(network, "deformable", []):
            torch.nn.init.normal_(layer.offsets.bias)  # Zero offsets would always hit the caches.
    checkpoints.save_model(Model(PAPER_MODELS[name], network), directory / name)
    return {"model": str(directory / name)} | ({"length": 0} if name == "paper-ovsr" else {})
