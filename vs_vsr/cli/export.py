"""`vs-vsr export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vs_vsr.utils.errors import VsrError

from .console import log_message


def export(
    model: Annotated[str, Argument(help="A bundled model's name, or a model file.")],
    directory: Annotated[Path, Argument(help="Where to write one ONNX file for each stage.")],
    mode: Annotated[
        Literal["global", "local"] | None, Option(help="If the file does not say.")
    ] = None,
    height: Annotated[
        int, Option(min=2, help="Of the source; it sets how far motion is sought.")
    ] = 480,
    fp16: Annotated[bool, Option("--fp16", help="Learned layers and states in fp16.")] = False,
    grid_sample: Annotated[
        bool, Option("--grid-sample", help="Avoid the DeformConv operator.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", "-y", help="Replace existing files.")] = False,
) -> None:
    """Write a model's stages as ONNX files, for use elsewhere."""
    from importlib import util

    from vs_vsr.architectures.stages import get_network_stages
    from vs_vsr.backends.onnx.export import export_stages
    from vs_vsr.checkpoints import get_architecture
    from vs_vsr.filters.model_selection import choose_model
    from vs_vsr.filters.settings import Settings

    if not util.find_spec("onnx"):
        raise VsrError("the exporter is not set up; install vs_vsr with the extra export")
    loaded, mode = choose_model(get_architecture(model), Settings(model=model, mode=mode))
    files = {
        stage: directory / f"{stage}.onnx"
        for stage in get_network_stages(loaded.network, False, height)
    }
    if not overwrite and (existing := next(filter(Path.exists, files.values()), None)):
        raise VsrError(f"{existing} exists; choose another directory, or pass --overwrite")
    export_stages(loaded.network, mode == "global", height, files, fp16, not grid_sample)
    log_message(f"Wrote {', '.join(path.name for path in files.values())} to {directory}")
