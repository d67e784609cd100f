"""The `upscale` command and the script line that give what the page shows."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vs_vsr.clip_tools.shaping import Size
from vs_vsr.deinterlace import FieldMode
from vs_vsr.render.job import FilterSpec, Job


def quote_for_powershell(text: str) -> str:
    """PowerShell takes typographic single quotes for plain ones."""
    if re.fullmatch(r"[\w:\\/.-]+", text, re.ASCII):
        return text
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"


def _get_arguments(filter: FilterSpec) -> dict[str, Any]:
    arguments = filter.get_arguments()
    return {name: value for name, value in arguments.items() if (name, value) != ("device", "auto")}


def _iter_options(job: Job) -> Iterator[str]:
    values = _get_arguments(job.filter)
    if any(sides := (values.pop("width", ""), values.pop("height", ""))):
        values["size"] = "{}x{}".format(*sides)
    if tile := values.pop("tile", None):
        values["tile"] = "{}x{}".format(*tile)
    values |= {
        "fields": job.fields if job.fields != FieldMode.AUTO else None,
        "deinterlace": "same" if job.same_rate else None,
        "crop": ",".join(map(str, job.crop)) if isinstance(job.crop, tuple) else job.crop,
        "fit": job.fit,
        "keep_colour": job.keep_colour or None,
    }
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif value is not None:
            yield from (f"--{flag}", str(value))


def format_command(job: Job) -> str:
    """Quoted for PowerShell on Windows, and for a POSIX shell elsewhere."""
    words = ["vs-vsr", "upscale", str(job.input), str(job.output), *_iter_options(job)]
    return " ".join(map(quote_for_powershell if os.name == "nt" else shlex.quote, words))


def format_script_line(filter: FilterSpec, image_size: Size) -> str:
    if filter.settings.width or filter.settings.height:  # The filter does not fit to a frame.
        filter = filter.override(width=image_size[0], height=image_size[1])
    arguments = ", ".join(f"{name}={value!r}" for name, value in _get_arguments(filter).items())
    return f"clip = core.vsr.{filter.name}(clip, {arguments})"


def suggest_output_path(input: Path) -> Path:
    return Path(f"{input.stem.replace('%', '')}-upscaled.mkv").absolute()
