"""Every `python` and `sh` block of the docs runs as written. `console` blocks do not."""

import io
import re
import runpy
import shlex
import shutil
from pathlib import Path

import av
import pytest
import vapoursynth as vs
from helpers import ROOT, SAMPLE, needs_ffmpeg, run_ffmpeg, run_program

from vs_vsr.decoders import open_input

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
SHELL_SYNTAX = re.compile(r"[|&;<>$`*?~]")


def find_blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def run_script(code):
    """As `vspipe -c y4m -e 0` would. Later `sh` blocks find it as upscale.vpy."""
    Path("upscale.vpy").write_text(code)
    try:
        runpy.run_path("upscale.vpy")
        vs.get_output(0).clip[0].output(y4m := io.BytesIO(), y4m=True)
    finally:
        vs.clear_outputs()
    assert y4m.getvalue().startswith(b"YUV4")


def run_commands(code, cli):
    """Plain `vs-vsr` lines run in this process, which spares each a start of torch."""
    lines = code.replace("\\\n", " ").splitlines()
    commands = [words for line in lines if (words := shlex.split(line, comments=True))]
    if SHELL_SYNTAX.search(code) or any(words[0] != "vs-vsr" for words in commands):
        run_program("bash", "-e", "-o", "pipefail", "-c", code)
    else:
        for words in commands:
            cli(*words[1:])


@needs_ffmpeg
@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@pytest.mark.parametrize("page", [*filter(find_blocks, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, cli):
    run_ffmpeg("-i", SAMPLE, "-f", "lavfi", "-i", "sine", "-vf", "crop=48:32", "-t", 0.4, "in.mkv")
    for language, code in find_blocks(page):
        if language == "python":
            run_script(code)
            continue
        run_commands(code, cli)
        if re.search(r"(?<![\w/-])out\.mkv", code):
            with av.open("out.mkv") as output:
                assert len(output.streams.audio) == 1
                assert [(f.width, f.colorspace) for f in output.decode(video=0)] == [(192, 6)] * 10


def test_the_example_script_finds_its_clip_from_anywhere():
    script = ROOT / "examples" / "upscale.vpy"
    assert b"Width: 960" in run_program("vspipe", "-i", script).stdout
    assert open_input(script).clip.width == 960


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted((ROOT / "models").glob("*.md"))], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
