"""The query parameters that the page sends, validated."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_LOOP_FRAMES = 120


class Variant(BaseModel):
    """The settings that the page can change. None is the filter's default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str
    mode: Literal["global", "local"] | None = None
    strength: float | None = None
    sharpen: float | None = None
    denoise: float | None = None


class RegionQuery(BaseModel):
    """A rectangle of the output, for the frames from `first`."""

    model_config = ConfigDict(frozen=True)

    left: int = Field(ge=0, multiple_of=2)
    top: int = Field(ge=0, multiple_of=2)
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    first: int = Field(ge=0)
    count: int = Field(1, ge=1, le=MAX_LOOP_FRAMES)
    quality: Literal["draft", "warm", "final"] = "final"


class ImageQuery(BaseModel):
    frame: int = Field(ge=0)
    reduction: int = Field(1, ge=1, le=256)  # for a view that is zoomed out
