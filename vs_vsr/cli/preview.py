"""`vs-vsr preview`."""

import webbrowser
from dataclasses import replace
from importlib import util
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Argument, Option

from vs_vsr.deinterlace import FieldMode
from vs_vsr.preview.snippets import suggest_output_path
from vs_vsr.render.execution import Execution
from vs_vsr.render.validation import check_existing_files, validate_job
from vs_vsr.utils.errors import VsrError

from . import output_options
from .console import log_message
from .options import FilterSelection, with_filter_options
from .render_options import Fields, create_job, create_renderer, prepare_paths


@with_filter_options
def preview(
    input: Annotated[
        Path, Argument(help="A video, a .vpy, a directory of images or a pattern like %04d.png.")
    ],
    port: Annotated[
        int, Option(help="The port on 127.0.0.1; any free one by default.", min=0, max=65535)
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    fit: output_options.FitOption = None,
    crop: output_options.Crop = None,
    deinterlace: output_options.Deinterlace = "double",
    keep_colour: output_options.KeepColour = False,
    fields: Fields = FieldMode.AUTO,
    *,
    selection: FilterSelection,
) -> None:
    """Try models and settings on any region and frame, in a local web page. Ctrl-C stops it."""
    if not (util.find_spec("starlette") and util.find_spec("uvicorn")):
        raise VsrError("preview needs Starlette and Uvicorn; install vs_vsr with the extra preview")
    output = suggest_output_path(input.absolute())
    job = create_job(input, output, selection.settings, fields, deinterlace, crop, fit, keep_colour)
    prepare_paths([input], job.output)
    validate_job(job)
    check_existing_files(job, overwrite=True)
    job = replace(job, filter=selection.bind_device())

    from vs_vsr.preview.server import PreviewServer, open_listener
    from vs_vsr.preview.session import PreviewSession

    with open_listener(port) as listener:
        renderer = create_renderer(Execution(selection.devices), overwrite=False, restart=False)
        renderer.load_filter(job.filter)
        server = PreviewServer(PreviewSession(job, renderer.analyze(job)[0]), listener)
        log_message(f"The preview is at {server.url}")
        if browser:  # A text-mode browser blocks until it exits.
            Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.run()
