"""A recipe: the TOML file that says what to train, on what kind of samples, and for how long."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from vs_vsr.checkpoints import ModelDescriptor, load_model
from vs_vsr.checkpoints.model import format_validation_error
from vs_vsr.checkpoints.registry import get_bundled_directory
from vs_vsr.utils.errors import VsrError, summarize_error

type Table = dict[str, Any]


class DataConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    degradation: Literal["real", "bi", "bd"] = "real"
    clips: int | None = Field(None, ge=1)
    reuse: float = Field(3, ge=0.1)
    size: int = Field(64, ge=16, le=256, multiple_of=16)
    video_share: float = Field(0.2, ge=0, le=1)
    drawn_share: float = Field(0.12, ge=0, le=1)
    worn_share: float = Field(0.45, ge=0, le=1)
    held_share: float = Field(0, ge=0, le=1)
    half_resolution_share: float = Field(0, ge=0, le=1)
    blind: bool = False


class TrainingConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    steps: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    batch: int = Field(3, ge=1)
    frames: int = Field(6, ge=1, le=24)
    patch: int = Field(40, ge=8)
    optimizer: Literal["muon", "adam"] = "muon"
    rate: float | None = Field(None, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0, le=1)
    decay_share: float = Field(0.6, gt=0, le=1)
    ema_decay: float = Field(0.0, ge=0, lt=1)
    loss: Literal["rms", "charbonnier", "l1"] = "rms"
    chroma: float = Field(0.0, ge=0)
    auxiliary: float = Field(0.0, ge=0)
    steadiness: float = Field(0.0, ge=0)
    perceptual: float = Field(0.0, ge=0)
    adversarial: float = Field(0.0, ge=0)
    perceptual_frames: int = Field(1, ge=1)
    vgg_stages: int = Field(4, ge=1, le=4)
    target_sharpening: float = Field(0.0, ge=0)
    carry: bool = True
    seed: int = Field(0, ge=0)


class Recipe(ModelDescriptor):
    """The description of the model to train, and the configuration of its training."""

    data: DataConfig = DataConfig()
    training: TrainingConfig

    @property
    def description(self) -> ModelDescriptor:
        fields = self.model_dump(include=set(ModelDescriptor.model_fields))
        return ModelDescriptor(
            **fields | {"grid": "corner" if self.data.degradation == "bd" else "centred"}
        )

    def to_table(self) -> Table:
        return self.model_dump(exclude={"grid"}, exclude_none=True)

    @model_validator(mode="after")
    def _validate_recipe(self) -> Self:
        if "grid" in self.model_fields_set:
            raise ValueError("leave grid out; data.degradation decides it")
        if self.ovsr and not self.mode:
            raise ValueError('OVSR needs mode = "global" or "local", above the first table')
        if (self.training.steps is None) == (self.training.minutes is None):
            raise ValueError("give one of training.steps and training.minutes")
        if self.training.patch > self.data.size:
            raise ValueError("training.patch cannot be larger than data.size")
        if self.training.steadiness and self.training.frames < 2:
            raise ValueError("training.steadiness needs training.frames of 2 or more")
        if self.data.blind and self.data.degradation != "real":
            raise ValueError('data.blind needs data.degradation = "real"')
        if self.tdan and self.tdan.guide and self.training.auxiliary:
            raise ValueError("a guided TDAN has no aligned frames; set training.auxiliary to 0")
        return self


def list_bundled_recipes() -> dict[str, Path]:
    paths = sorted(get_bundled_directory().glob("*.toml"))
    return {path.stem: path for path in paths if path.stem != "catalogue"}


def _parse_toml(text: bytes, subject: str) -> Table:
    try:
        return tomllib.loads(text.decode("utf-8-sig"))
    except ValueError as error:
        raise VsrError(f"{subject} is not TOML in UTF-8: {summarize_error(error)}") from None


def _merge_tables(base: Table, changes: Table) -> Table:
    return base | {
        key: base[key] | value
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def read_recipe(
    name: str,
    start_from: str | None = None,
    assignments: list[str] | None = None,
    stored: Table | None = None,
) -> Recipe:
    """Read a recipe by name or path, and apply `assignments` such as "training.batch=16".

    What it does not say about the network is as in `start_from`. A resumed run's `stored` recipe
    outranks a bundled one, which may have changed since the run began.
    """
    bundled = list_bundled_recipes()
    path = bundled.get(name, Path(name))
    if not path.is_file():
        raise VsrError(f"recipe {name!r} is not a file; give a path or one of {', '.join(bundled)}")
    table = _parse_toml(path.read_bytes(), f"recipe {name!r}")
    if start_from:
        start = load_model(start_from).description.model_dump(exclude={"grid"}, exclude_none=True)
        if networks := table.keys() & {"ovsr", "tdan"}:
            start = {key: start[key] for key in networks & start.keys()}
        table = _merge_tables(start, table)
    if stored and name in bundled:
        stored = dict(stored)
        if (stored_name := stored.pop("recipe_name", None)) is None:  # an older, partial recipe
            table = _merge_tables(table, stored)
        elif stored_name == name:
            table = stored
    for assignment in assignments or []:
        changes = _parse_toml(assignment.encode(), f"--set {assignment!r}")
        if assignment.startswith(("training.steps", "training.minutes")):
            table = _merge_tables(table, {"training": {"steps": None, "minutes": None}})
        table = _merge_tables(table, changes)
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise VsrError(f"correct the recipe {name!r}: {format_validation_error(error)}") from None
