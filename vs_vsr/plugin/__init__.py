"""The Python end of the C stub, which calls it on the thread that called `core.vsr.<name>`."""

import os
from typing import Any

import vapoursynth as vs

from vs_vsr import api


def dispatch(name: str) -> None:
    def call(**arguments: Any) -> dict[str, object]:
        decoded = {k: os.fsdecode(v) if isinstance(v, bytes) else v for k, v in arguments.items()}
        try:
            return {"clip": getattr(api, name)(**decoded)}
        except vs.Error as error:  # Anything else is a bug, and keeps its traceback.
            return {"error": str(error)}

    vs.core.vsr.Bridge(call)
