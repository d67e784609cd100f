"""The `vs-vsr` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
import sys

import typer

from vs_vsr.utils import hugepages
from vs_vsr.utils.interrupts import exit_on_interrupt

from . import benchmark, compare, conform, evaluate, export, info, preview, train, upscale
from .command import StrictCommand
from .console import format_error

app = typer.Typer(
    help="Multi-frame video super-resolution.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    upscale.upscale,
    compare.compare,
    conform.conform,
    preview.preview,
    info.info,
    benchmark.benchmark,
    train.train,
    evaluate.evaluate,
    export.export,
):
    app.command(cls=StrictCommand)(command)


def main() -> None:
    os.environ.setdefault(hugepages.SETTING, "1")  # for workers too
    if sys.argv[1:2] != ["train"]:  # Training saves its state when it is interrupted.
        exit_on_interrupt()
    try:
        app()
    except Exception as error:
        if os.environ.get("VS_VSR_TRACEBACK"):
            raise
        sys.exit(f"vs-vsr: {format_error(error)}")
