"""A network together with what a filter must know about it."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from torch import Tensor

from vs_vsr.architectures import ArchitectureConfig, Network, OvsrConfig, TdanConfig, build_network
from vs_vsr.utils.errors import VsrError

Mode = Literal["global", "local"]
# Where LR pixel k lay in the HR training images: on 4k + 1.5, as resizers have it, or on 4k.
Grid = Literal["centred", "corner"]
MAX_BLOCKS = 128
MAX_CHANNELS = 1024


class ModelDescriptor(BaseModel):
    """Exactly one of `ovsr` and `tdan` is set. `mode` is None if the file cannot tell.

    A `bidirectional` OVSR was trained for both modes. `Model.reverse_precursor` gives the other.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    ovsr: OvsrConfig | None = None
    tdan: TdanConfig | None = None
    mode: Mode | None = None
    bidirectional: bool = False
    grid: Grid = "centred"

    @property
    def sizes(self) -> ArchitectureConfig:
        sizes = self.ovsr or self.tdan
        assert sizes is not None
        return sizes

    @property
    def architecture(self) -> str:
        return "OVSR" if self.ovsr else "TDAN"

    @property
    def is_reversible(self) -> bool:
        return bool(self.mode and self.ovsr and self.ovsr.guide and self.ovsr.trunk)

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        if (self.ovsr is None) == (self.tdan is None):
            raise ValueError("give the sizes of exactly one network, `ovsr` or `tdan`")
        for name, value in vars(self.sizes).items():
            minimum = 0 if "blocks" in name or name == "trunk" else 1
            maximum = MAX_BLOCKS if "blocks" in name else MAX_CHANNELS
            if type(value) is int and not minimum <= value <= maximum:
                raise ValueError(f"{name} must be from {minimum} to {maximum}, not {value}")
        if self.ovsr and self.ovsr.memory and not (self.ovsr.base and self.ovsr.guide):
            raise ValueError("memory needs base and guide")
        if self.sizes.controls and not (self.sizes.guide and (not self.ovsr or self.ovsr.trunk)):
            raise ValueError("controls needs guide, and in OVSR also trunk")
        if self.sizes.joint_chroma and not (self.ovsr.memory if self.ovsr else self.sizes.base):
            raise ValueError("joint_chroma needs base, and in OVSR also memory")
        if self.bidirectional and not self.is_reversible:
            raise ValueError("bidirectional needs an OVSR with a mode, guide and trunk")
        if tdan := self.tdan:
            if self.mode:
                raise ValueError("TDAN has no mode")
            if tdan.guide and not tdan.base:
                raise ValueError("guide needs base")
            if (tdan.aligned if tdan.guide else tdan.features) % tdan.groups:
                raise ValueError("groups must divide the channels of the deformable layers")
        return self


def format_validation_error(error: ValidationError) -> str:
    """Pydantic's first error, on one line."""
    first = error.errors()[0]
    location, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return " ".join((f"{location}: {message}" if location else message).split())[:300]


def extend_weights(weights: dict[str, Tensor], network: Network) -> dict[str, Tensor]:
    """`weights`, with zeros for those that `network`'s further options add."""
    extended = network.state_dict() | weights
    if "chroma.weight" in weights:
        added = network.state_dict()["chroma.weight"].shape[1] - weights["chroma.weight"].shape[1]
        extended["chroma.weight"] = F.pad(weights["chroma.weight"], (0, 0, 0, 0, 0, added))
    return extended


def adopt_options(old: ArchitectureConfig, new: ArchitectureConfig) -> ArchitectureConfig:
    """`old`, with those of `new`'s options that can be added to trained weights."""
    options = {
        "controls": old.controls or new.controls,
        "joint_chroma": old.joint_chroma or new.joint_chroma,
        "unbiased": new.unbiased,
    }
    if isinstance(old, OvsrConfig) and isinstance(new, OvsrConfig):
        options["hold"] = new.hold
    return replace(old, **options)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Model:
    description: ModelDescriptor
    network: Network

    def compute_digest(self) -> str:
        """The SHA-256 of the weights. Unfinished renders store it."""
        digest = hashlib.sha256()
        for weights in self.network.state_dict().values():
            digest.update(weights.numpy().tobytes())
        return digest.hexdigest()

    @property
    def has_controls(self) -> bool:
        """A blind model has the weights for `sharpen` and `denoise`, but they are all zero."""
        weights = self.network.state_dict().items()
        return any(value.any() for name, value in weights if name.endswith("steering"))

    def reverse_precursor(self) -> "Model":
        """With its two neighbours' channels swapped, a precursor runs in the other mode."""
        weights = self.network.state_dict()
        entry = weights["first_pass.entry.weight"] = weights["first_pass.entry.weight"].clone()
        entry[:, 3:13] = entry[:, 3:13].roll(5, 1)
        mode = "local" if self.description.mode == "global" else "global"
        return Model.assemble(self.description.model_copy(update={"mode": mode}), weights)

    def interpolate_weights(self, other: "Model", fraction: float) -> "Model":
        """This model at `fraction` 0, and `other`, which may have further options, at 1."""
        if fraction == 0:
            return self
        start = extend_weights(self.network.state_dict(), other.network)
        end = other.network.state_dict()
        weights = {name: value.lerp(end[name], fraction) for name, value in start.items()}
        return Model.assemble(other.description, weights)

    @classmethod
    def assemble(cls, description: ModelDescriptor, weights: dict[str, Tensor]) -> "Model":
        """Load strictly. Nothing is allocated for sizes that the weights do not bear out."""
        with torch.device("meta"):
            network = build_network(description.sizes)
        expected = network.state_dict()
        for key in sorted(expected.keys() | weights.keys()):
            if key not in weights:
                raise VsrError(f"it lacks the weights {key!r}; choose another")
            if key not in expected:
                raise VsrError(
                    f"it has weights {key!r} that {description.architecture} does not; "
                    "choose another"
                )
            if weights[key].shape != expected[key].shape or not weights[key].is_floating_point():
                raise VsrError(
                    f"its weights {key!r} are not floats of shape {[*expected[key].shape]}; "
                    "choose another"
                )
        copies = {
            key: value.detach().to(torch.float32, copy=True) for key, value in weights.items()
        }
        if not all(value.isfinite().all() for value in copies.values()):
            raise VsrError("some of its weights are infinite or NaN; choose another")
        network.load_state_dict(copies, assign=True)
        return cls(description, network.requires_grad_(False).eval())
