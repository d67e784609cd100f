"""`vs-vsr benchmark`."""

import json
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from vs_vsr.utils.errors import VsrError

from .console import log_message

if TYPE_CHECKING:
    from vs_vsr.benchmark.suite import Result

DEFAULT_SIZES = ["720x480", "1920x1080"]


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d*[1-9]\d*)[x×X](\d*[1-9]\d*)", text)
    if not match or any(int(side) % 2 for side in match.groups()):
        raise VsrError(f"--size {text!r} is invalid; give an even width and height, like 960x540")
    return int(match[1]), int(match[2])


def _format_arguments(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def _format_cells(result: "Result", with_baseline: bool) -> dict[str, str]:
    def format_bytes(count: int | None) -> str:
        return f"{count / 1e9:.1f} GB" if count else ""

    def format_rate(fps: float | None) -> str:
        return f"{float(f'{fps:.3g}'):g}" if fps else ""

    cells = {
        "model": result.model,
        "runs on": result.target or _format_arguments(result.arguments),
        "input": f"{result.size[0]}×{result.size[1]}",
        "scale": f"{result.scale:.3g}",
        "fps": format_rate(result.fps),
        "host memory": format_bytes(result.peak_host_bytes),
        "GPU memory": format_bytes(result.peak_device_bytes),
        "levels from CPU": "" if result.max_difference is None else str(result.max_difference),
    }
    if with_baseline:
        speedup = result.fps and result.baseline_fps and result.fps / result.baseline_fps
        baseline = f"{format_rate(result.baseline_fps)} on {result.baseline_device}"
        cells["baseline fps"] = baseline if speedup else ""
        cells["speedup"] = f"{speedup:.1f}×" if speedup else ""
    return cells | {"note": result.error or result.skipped or ""}


def _format_table(rows: list[dict[str, str]]) -> str:
    """As Markdown, without the columns that are empty in every row."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in names}
    header = [{name: name for name in names}, {name: "-" * widths[name] for name in names}]
    return "\n".join(
        f"| {' | '.join(row[name].ljust(widths[name]) for name in names)} |"
        for row in header + rows
    )


def benchmark(
    device: Annotated[
        list[str] | None, Option(help="A device; by default, each usable one. Repeatable.")
    ] = None,
    backend: Annotated[Literal["torch", "ort"] | None, Option(help="Only this runtime.")] = None,
    model: Annotated[
        list[str] | None,
        Option(help="A model, paper-ovsr or paper-tdan; ovsr-local by default. Repeatable."),
    ] = None,
    size: Annotated[
        list[str] | None,
        Option(help=f"The source's size; {' and '.join(DEFAULT_SIZES)} by default. Repeatable."),
    ] = None,
    scale: Annotated[
        float | None, Option(help="The enlargement; by default 4, or less to stay within 2160p.")
    ] = None,
    frames: Annotated[
        int | None, Option(min=1, help="Frames to time; by default, about two seconds' worth.")
    ] = None,
    fp16: Annotated[bool | None, Option(help="As the filters' argument.")] = None,
    compile: Annotated[bool | None, Option(help="As the filters' argument.")] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Also time the model in eager fp32 torch.")
    ] = False,
    preload: Annotated[
        bool, Option("--preload", help="Warm all cases up at once, which needs memory for all.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Check each device against the CPU, and measure its speed and memory through vspipe."""
    sizes = [_parse_size(text) for text in size or DEFAULT_SIZES]

    from vs_vsr.benchmark import suite

    selected: list[dict[str, Any]]
    if device:
        selected = [({"backend": backend} if backend else {}) | {"device": d} for d in device]
    else:
        selected = [x for x in suite.list_device_arguments() if backend in (None, x["backend"])]
    if not selected:
        raise VsrError(f"--backend {backend} has no usable device; run `vs-vsr info` to see why")
    options = {k: v for k, v in {"fp16": fp16, "compile": compile}.items() if v is not None}
    selected = [arguments | options for arguments in selected]
    results, rows = [], []
    for result in suite.run_benchmark(
        model or ["ovsr-local"], selected, sizes, scale, frames, baseline, preload
    ):
        results.append(result)
        rows.append(row := _format_cells(result, baseline))
        log_message(f"{row['runs on']}, {row['input']}: {row['note'] or row['fps'] + ' fps'}")
    fastest = suite.select_fastest_arguments(results)
    if as_json:
        typer.echo(json.dumps({"results": [*map(asdict, results)], "fastest": fastest}, indent=2))
    else:
        typer.echo(_format_table(rows))
        if fastest:
            typer.echo(f"\nFastest: {_format_arguments(fastest)}")
    raise typer.Exit(any(result.error for result in results))
