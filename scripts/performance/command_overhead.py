"""Time `vs-vsr upscale` against `vspipe | ffmpeg`, with the same network and encoder settings."""

import argparse
import os
import subprocess
import sysconfig
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))
SCRIPT = """from vapoursynth import core
clip = core.bs.VideoSource(source, cachemode=0).std.SetFieldBased(0)
core.vsr.OVSR(clip).set_output()
"""


def run_pipe(source: Path, directory: Path) -> None:
    (script := directory / "in.vpy").write_text(SCRIPT)
    vspipe = [
        str(SCRIPTS_DIRECTORY / "vspipe"),
        "-c",
        "y4m",
        "-a",
        f"source={source}",
        str(script),
        "-",
    ]
    ffmpeg = ["ffmpeg", "-v", "error", "-i", "-", "-c:v", "libx264", "-crf", "16"]
    with subprocess.Popen(vspipe, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as frames:
        subprocess.run([*ffmpeg, str(directory / "out.mkv")], stdin=frames.stdout, check=True)


def run_command(source: Path, directory: Path) -> None:
    environment = os.environ | {
        "VS_VSR_CACHE": str(directory)
    }  # The pipe indexes the source anew too.
    upscale = [
        str(SCRIPTS_DIRECTORY / "vs-vsr"),
        "upscale",
        str(source),
        str(directory / "out.mkv"),
    ]
    subprocess.run(upscale, env=environment, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a progressive 8-bit 4:2:0 video")
    parser.add_argument("--passes", type=int, default=3)
    arguments = parser.parse_args()
    timings: dict[str, list[tuple[float, float]]] = {}
    for run in [run_pipe, run_command] * arguments.passes:
        with TemporaryDirectory() as directory:
            start_time, start_cpu_time = time.perf_counter(), sum(os.times()[2:4])
            run(arguments.source.absolute(), Path(directory))
            timing = time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_time
            timings.setdefault(run.__name__, []).append(timing)
    for index, clock in enumerate(("elapsed", "CPU")):
        pipe_seconds, command_seconds = (
            min(timing[index] for timing in passes) for passes in timings.values()
        )
        overhead = command_seconds / pipe_seconds - 1
        print(
            f"{clock}: pipe {pipe_seconds:.1f} s, "
            f"vs-vsr upscale {command_seconds:.1f} s ({overhead:+.1%})"
        )


if __name__ == "__main__":
    main()
