"""`state.pt`: all that a run needs to resume."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from vs_vsr.checkpoints import ModelDescriptor
from vs_vsr.checkpoints.model import adopt_options, extend_weights
from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.files import atomic_write

from .recipe import Table
from .trainer import Trainer, is_matrix

FORMAT_VERSION = 3
FILE_NAME = "state.pt"

type State = dict[str, Any]


@dataclass
class TrainingProgress:
    step: int = 0
    seconds: float = 0
    # The model that is being fine-tuned, and its scores. None is a run from scratch.
    start_from: str | None = None
    start_scores: dict[str, float] = field(default_factory=dict)


def _get_sampling_config(trainer: Trainer) -> Table:
    """The sequences' stored states are valid only under these settings."""
    recipe = trainer.recipe
    config = recipe.training.model_dump(include={"batch", "frames", "patch", "carry", "seed"})
    return config | recipe.data.model_dump()


def save_state(path: Path, trainer: Trainer, progress: TrainingProgress, recipe_name: str) -> None:
    """Every process must call this. The first writes the file."""
    sequence_states: list[Any] = [dict(trainer.sequence_states)]
    if dist.is_initialized():
        sequence_states *= dist.get_world_size()
        dist.all_gather_object(sequence_states, dict(trainer.sequence_states))
        if dist.get_rank():
            return
    moments = {w: state for optimizer in trainer.optimizers for w, state in optimizer.state.items()}
    state = asdict(progress) | {
        "version": FORMAT_VERSION,
        "recipe": trainer.recipe.to_table() | {"recipe_name": recipe_name},
        "description": trainer.recipe.description.model_dump(),
        "optimizer": trainer.recipe.training.optimizer,
        "weights": trainer.master.state_dict(),
        "average": trainer.average.state_dict(),
        "moments": {name: moments[w] for name, w in trainer.weights.items() if w in moments},
        "shape": _get_sampling_config(trainer),
        "walks": sequence_states,
    }
    if trainer.perceptual:
        state["discriminators"] = trainer.perceptual.discriminators.state_dict()
        state["discriminator_moments"] = trainer.perceptual.optimizer.state_dict()["state"]
    with atomic_write(path) as temporary_path:
        torch.save(state, temporary_path)


def _migrate_version_1(old: State, start_from: str | None) -> State:
    """It numbered each optimiser's weights, and its sequences were over other clips."""
    identity, weights = old["identity"], old["weights"]
    muon_names = [
        name
        for name, w in weights.items()
        if identity["optimizer"] == "muon" and is_matrix(w.flatten(1) if w.dim() > 1 else w)
    ]
    names = [name for name in weights if name not in muon_names], muon_names
    moments = {
        names[optimizer_index][index]: state
        for optimizer_index, optimizer in enumerate(old["optimizers"])
        for index, state in optimizer["state"].items()
    }
    # It did not record its initial model, so the command's `--from` is trusted.
    return asdict(TrainingProgress(old["step"], start_from=start_from)) | {
        "version": 2,
        "description": {
            key: identity[key] for key in ModelDescriptor.model_fields if key in identity
        },
        "optimizer": identity["optimizer"],
        "weights": weights,
        "moments": moments,
        "shape": None,
    }


def _migrate_version_2(old: State) -> State:
    """It stored only part of its recipe. Options that came later are off, as they were then."""
    description = ModelDescriptor.model_validate(old["description"])
    recipe = description.model_dump(exclude={"grid"}, exclude_none=True)
    recipe["data"] = {"held_share": 0, "half_resolution_share": 0}
    recipe["training"] = {"optimizer": old["optimizer"], "chroma": 0}
    for key, value in (old["shape"] or {}).items():
        is_training_key = key in ("batch", "frames", "patch", "carry", "seed")
        recipe["training" if is_training_key else "data"][key] = value
    return old | {"recipe": recipe, "average": old["weights"]}


def read_state(path: Path, start_from: str | None) -> State | None:
    """The state in today's format, or None if the run is new."""
    if not path.exists():
        return None
    try:
        state: State = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged file can make the reader raise anything at all.
        raise VsrError(
            f"{path} is damaged ({summarize_error(error)}); continue from the run's model with "
            "--from, into another directory"
        ) from None
    if state["version"] > FORMAT_VERSION:
        raise VsrError(f"{path} was written by a newer vs_vsr; upgrade to resume it")
    state = _migrate_version_1(state, start_from) if state["version"] == 1 else state
    return _migrate_version_2(state) if state["version"] == 2 else state


def _check_compatibility(state: State, trainer: Trainer, start_from: str | None) -> None:
    stored, requested = (
        ModelDescriptor.model_validate(state["description"]),
        trainer.recipe.description,
    )
    fixed_settings = {
        "mode": (stored.mode, requested.mode),
        "grid": (stored.grid, requested.grid),
        "sizes": (adopt_options(stored.sizes, requested.sizes), requested.sizes),
        "optimizer": (state["optimizer"], trainer.recipe.training.optimizer),
        "--from": (state["start_from"], start_from or state["start_from"]),
    }
    for name, (stored_value, requested_value) in fixed_settings.items():
        if stored_value != requested_value:
            raise VsrError(
                f"the run in --out has {name} = {stored_value}, not {requested_value}; "
                "restore the recipe and the command, or choose another directory"
            )


def restore_state(
    state: State, trainer: Trainer, rank: int, start_from: str | None
) -> TrainingProgress:
    """A setting that has changed since is applied, or refused if the weights cannot follow it."""
    _check_compatibility(state, trainer, start_from)
    for network, key in ((trainer.average, "average"), (trainer.master, "weights")):
        network.load_state_dict(extend_weights(state[key], network))
    trainer.update_working_copy()
    host_keys = set() if trainer.device.type == "cuda" else {"step"}
    for optimizer in trainer.optimizers:
        weights = {w for group in optimizer.param_groups for w in group["params"]}
        for name, moments in state["moments"].items():
            weight = trainer.weights[name]
            if weight in weights and state["weights"][name].numel() == weight.numel():
                optimizer.state[weight] = {
                    key: value if key in host_keys else value.to(trainer.device)
                    for key, value in moments.items()
                }
    perceptual, stored = trainer.perceptual, state.get("discriminators", {})
    if perceptual and stored.keys() == perceptual.discriminators.state_dict().keys():
        perceptual.discriminators.load_state_dict(stored)
        moments = {"state": state["discriminator_moments"]}
        perceptual.optimizer.load_state_dict(perceptual.optimizer.state_dict() | moments)
    if state["shape"] == _get_sampling_config(trainer) and rank < len(state["walks"]):
        trainer.sequence_states = defaultdict(dict)
        for sequence, windows in state["walks"][rank].items():
            for window, states in windows.items():
                converted = [x.to(trainer.device, trainer.dtype) for x in states]
                trainer.sequence_states[sequence][window] = converted
    return TrainingProgress(**{name: state[name] for name in asdict(TrainingProgress())})
