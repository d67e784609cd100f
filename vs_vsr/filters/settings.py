"""A filter's arguments, checked once."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from vs_vsr.utils.errors import VsrError

LENGTH = 128
WARMUP = 12  # Enough for the bundled models to dip by under 0.1 dB at a border.
TILE_PAD = 24
SC_THRESHOLD = 0.3
MAX_OUTPUT_DIMENSION = 32768


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mode: Literal["global", "local"] | None = None
    model: str | None = None
    sharpen: float | None = Field(None, ge=0, le=1)
    denoise: float = Field(0, ge=0, le=1)
    strength: float | None = Field(None, ge=0, le=1)
    stabilize: float = Field(1, ge=0, le=1)
    correct_colour: bool = True
    scale: float | None = Field(None, gt=0, le=MAX_OUTPUT_DIMENSION)
    width: int | None = Field(None, ge=1, le=MAX_OUTPUT_DIMENSION)
    height: int | None = Field(None, ge=1, le=MAX_OUTPUT_DIMENSION)
    src_left: float = 0
    src_top: float = 0
    src_width: float | None = Field(None, gt=0)
    src_height: float | None = Field(None, gt=0)
    format: int | None = None
    sc: bool = True
    sc_threshold: float = Field(SC_THRESHOLD, ge=0, le=1)
    recenter: bool | None = None
    tile: tuple[Annotated[int, Field(ge=8)], Annotated[int, Field(ge=8)]] | None = None
    tile_pad: int = Field(TILE_PAD, ge=0)
    backend: Literal["auto", "torch", "ort"] = "auto"
    device: str = "auto"
    fp16: bool | None = None
    compile: bool = False
    length: int = Field(LENGTH, ge=0)
    warmup: int = Field(WARMUP, ge=0)

    @field_validator("model", mode="before")
    @classmethod
    def _convert_path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("format", mode="before")
    @classmethod
    def _get_format_id(cls, value: Any) -> Any:
        return getattr(value, "id", value)

    @field_validator("tile", mode="before")
    @classmethod
    def _expand_tile(cls, value: Any) -> Any:
        sides = list(value) if isinstance(value, list | tuple) else [value]
        if len(sides) not in (1, 2):
            raise ValueError("input should be one number, or a width and a height")
        return (sides[0], sides[-1]) if any(sides) else None

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        try:
            return cls(**{name: value for name, value in arguments.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name, message = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise VsrError(
                f"{name}={arguments[name]!r}: {message[0].lower()}{message[1:]}"
            ) from None
