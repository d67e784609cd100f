"""The weights that a run starts from."""

import torch

from vs_vsr import checkpoints
from vs_vsr.architectures import Network, build_network
from vs_vsr.checkpoints.model import adopt_options, extend_weights
from vs_vsr.utils.errors import VsrError

from .recipe import Recipe

# A blind model starts as the faithful one at these values of `sharpen`, `denoise` and aliasing.
BLIND_CONTROLS = (0.6, 0.7, 0.0)


def create_network(recipe: Recipe, start_from: str | None) -> Network:
    torch.manual_seed(recipe.training.seed)
    network = build_network(recipe.sizes)
    if not start_from:
        return network
    start = checkpoints.load_model(start_from)
    if adopt_options(start.description.sizes, recipe.sizes) != recipe.sizes:
        raise VsrError(
            f"model {start_from!r} is {start.description.sizes}; "
            "give the recipe the same sizes, or none"
        )
    if start.description.is_reversible and start.description.mode not in (None, recipe.mode):
        start = start.reverse_precursor()
    weights = extend_weights(start.network.state_dict(), network)
    # Blind clips have all controls at 0, so the zeroed steering gets no gradient and stays zero.
    for name in [name for name in weights if name.endswith("steering") and recipe.data.blind]:
        bias_name = name.replace("steering", "bias")
        weights[bias_name] = weights[bias_name] + torch.tensor(BLIND_CONTROLS) @ weights[name]
        weights[name] = torch.zeros_like(weights[name])
    network.load_state_dict(weights)
    return network
