"""Each network as a table of stages with flat inputs, which is all that a back end sees of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from .detail import PHASES
from .optical_flow import get_pyramid_level_count
from .ovsr import OVSR
from .tdan import TDAN, WINDOW_SIZE


@dataclass(frozen=True)
class NetworkStage:
    """Every input is 1 × channels × height × width, at the source's size.

    An input's name starts with its type: "frame" (3 channels), "flow" (4) or "state". The one
    exception is "controls", which is 1 × 3 (see `layers.CONTROLS`) and comes last.
    """

    run: Callable[..., Tensor]
    inputs: tuple[str, ...]


def get_state_channel_count(network: OVSR | TDAN) -> int:
    """Of one of OVSR's states, or of one frame's features in TDAN."""
    if isinstance(network, OVSR):
        return network.state_channels
    return network.sizes.aligned + PHASES if network.sizes.guide else network.sizes.features


def get_network_stages(
    network: OVSR | TDAN, backward: bool, shorter_side: int
) -> dict[str, NetworkStage]:
    has_flow = network.sizes.guide
    frame_names = ("frame_before", "frame", "frame_after")
    motion = partial(network.guide, levels=get_pyramid_level_count(shorter_side))
    stages = {"motion": NetworkStage(motion, frame_names)} if has_flow else {}
    controls = ("controls",) if network.sizes.controls else ()
    if isinstance(network, OVSR):
        flow = ("flow",) if has_flow else ()
        states = ("state", "state_present", "state_future")
        return stages | {
            "precursor": NetworkStage(
                partial(network.run_precursor, backward=backward),
                (*frame_names, "state", *flow, *controls),
            ),
            "successor": NetworkStage(
                network.run_successor, (*frame_names, *states, *flow, *controls)
            ),
            "picture": NetworkStage(network.reconstruct_image, ("frame", *states[:2])),
        }

    def reconstruct_image(*inputs: Tensor) -> Tensor:
        frames, features, flows = (
            list(inputs[i * WINDOW_SIZE : (i + 1) * WINDOW_SIZE]) for i in range(3)
        )
        return network.reconstruct_image(
            frames, features, flows[: WINDOW_SIZE - 2], *flows[WINDOW_SIZE - 2 :]
        )

    names = [f"{prefix}_{i}" for prefix in ("frame", "state") for i in range(WINDOW_SIZE)]
    names += [f"flow_{i}" for i in range(1, WINDOW_SIZE - 1) if has_flow]
    return stages | {
        "features": NetworkStage(network.extract_features, ("frame", *controls)),
        "picture": NetworkStage(reconstruct_image, (*names, *controls)),
    }
