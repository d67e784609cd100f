import errno
import gc
import lzma
import os
import signal
from pathlib import Path

import helpers
import pytest
import torch
from helpers import (
    SCRIPTS_DIRECTORY,
    TINY_MODEL_CONFIGS,
    export_in_process,  # noqa: F401 (autouse)
    make_random_model,
)
from hypothesis import HealthCheck, settings
from vapoursynth import core

from vs_vsr import api, checkpoints
from vs_vsr.cli import app
from vs_vsr.encoders.segments import Segment
from vs_vsr.render.graph import resize_clip

DATA = Path(__file__).parent / "data"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ |= {
    "OMP_NUM_THREADS": "1",
    "PATH": f"{SCRIPTS_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
}


def pytest_runtest_setup(item):
    # Each `clip.frames()` ends with a full collection, which need not visit the modules again.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("needs_cuda") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("VS_VSR_REQUIRE_CUDA") else pytest.skip)("no CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    directory = tmp_path_factory.getbasetemp()
    directory = (directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory) / "cache"
    os.environ["VS_VSR_CACHE"] = str(directory)
    return directory


@pytest.fixture(autouse=True)
def restore_core_settings():
    saved = core.num_threads, core.max_cache_size
    yield
    core.num_threads, core.max_cache_size = saved


@pytest.fixture(params=helpers.RUNNERS)
def each_runner(request, monkeypatch):
    """Run a test on each of torch's runners."""
    monkeypatch.setattr(helpers, "RUNNER_ARGUMENTS", request.param)
    return request.param


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Paths of tiny random-weight models, by TINY_MODEL_CONFIGS key and by filter type."""
    directory = tmp_path_factory.mktemp("models")
    for name in TINY_MODEL_CONFIGS:
        checkpoints.save_model(make_random_model(name), directory / name, torch.float32)
    paths = {name: str(directory / name) for name in TINY_MODEL_CONFIGS}
    return paths | {"global": paths["ovsr"], "local": paths["ovsr"]}


@pytest.fixture(scope="session")
def third_party_directory(tmp_path_factory):
    """Random weights in others' layouts, and what the authors' own code computes from them."""
    directory = tmp_path_factory.mktemp("third-party")
    for file in DATA.iterdir():
        data = lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()
        (directory / file.name.removesuffix(".xz")).write_bytes(data)
    return directory


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in this process, in an empty directory, and return its captured output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        assert not app([str(argument) for argument in arguments], standalone_mode=False)
        return capsys.readouterr()

    return run_command


@pytest.fixture
def upscale_file(cli, tiny_models):
    """`vs-vsr upscale` with the cheapest model. Returns its stderr."""
    return lambda *arguments: cli("upscale", "--model", tiny_models["tdan"], *arguments).err


@pytest.fixture
def resize_file(upscale_file, monkeypatch):
    """`upscale_file` with a resizer in place of the network, so that pixels are predictable."""

    def resize_bicubic(clip, width, height, format, **_):
        return resize_clip(clip, core.get_video_format(format), (width, height))

    monkeypatch.setattr(api, "TDAN", resize_bicubic)
    return upscale_file


@pytest.fixture
def interrupt_render(cli, monkeypatch):
    """Run a command on a disk that is full from frame 128 on. Returns the command's arguments."""

    def run_command(*arguments):
        write_frames = Segment.write_frames

        def write_until_full(segment, *rest):
            if segment.frames.start >= 128 and segment.path.name != "blank.segment":
                raise OSError(errno.ENOSPC, "No space left on device")
            write_frames(segment, *rest)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Segment, "write_frames", write_until_full)
            cli(*arguments)
        return arguments

    return run_command
