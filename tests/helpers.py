import json
import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import vapoursynth as vs
from vapoursynth import core

from vs_vsr import checkpoints
from vs_vsr.architectures import OvsrConfig, TdanConfig, build_network
from vs_vsr.backends.onnx import adapters, runtime, webgpu
from vs_vsr.backends.onnx import cache as graph_cache
from vs_vsr.clip_tools.arrays import convert_to_pixels

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "examples" / "city.mp4"
SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))
FILTER_TYPES = ["global", "local", "tdan"]
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffmpeg is not installed")
needs_webgpu = pytest.mark.skipif(
    not os.environ.get("VS_VSR_REQUIRE_WEBGPU")
    and not (webgpu.is_installed() and adapters.list_adapters()),
    reason="no WebGPU adapter",
)
onnxruntime = runtime.import_runtime()  # with its telemetry off

# Default arguments of `upscale_clip`. The `each_runner` fixture iterates over RUNNERS.
RUNNER_ARGUMENTS = {"device": "cpu"}
RUNNERS = [
    pytest.param({"device": "cpu"}, id="cpu"),
    pytest.param({"device": "cpu-as-gpu"}, id="as-gpu"),
    pytest.param({"device": "cpu-as-gpu", "fp16": False}, id="as-gpu-fp32"),
    pytest.param({"device": "cuda"}, id="cuda", marks=pytest.mark.needs_cuda),
]
WEBGPU = pytest.param({"device": "webgpu"}, id="webgpu", marks=needs_webgpu)
# Extends the `each_runner` fixture of one test. A software adapter is too slow for all of them.
also_on_webgpu = pytest.mark.parametrize("each_runner", [*RUNNERS, WEBGPU], indirect=True)

GUIDED = {"base": True, "guide": True}
CONDITIONED = {"controls": True, "unbiased": True, "joint_chroma": True}
TINY_MODEL_CONFIGS = {
    "ovsr": {"ovsr": OvsrConfig(1, 1, 4, **GUIDED, memory=True, trunk=8, **CONDITIONED, hold=True)},
    "ovsr-paper": {"ovsr": OvsrConfig(1, 1, 4)},
    "ovsr-fusion": {"ovsr": OvsrConfig(1, 1, 4, **GUIDED)},
    "tdan": {"tdan": TdanConfig(4, 1, 1, 1, 8, 1, "fade", **GUIDED, aligned=2, **CONDITIONED)},
    "tdan-paper": {"tdan": TdanConfig(4, 1, 1, 2, 4, 1)},
}


@pytest.fixture(autouse=True)
def export_in_process(monkeypatch):
    """Spare each ONNX export a start of torch. Tests that run vspipe cover the subprocess."""
    monkeypatch.setattr(graph_cache, "run_exports", lambda exports: [run() for run in exports])


def make_random_model(name):
    """Every weight matters, so that any wrong input shows in the output."""
    description = checkpoints.ModelDescriptor(**TINY_MODEL_CONFIGS[name])
    generator, network = torch.Generator().manual_seed(0), build_network(description.sizes)
    for weights in network.requires_grad_(False).parameters():
        spread = weights[0].numel() ** -0.5 if weights.dim() > 1 else 0.1
        weights.normal_(0, spread, generator=generator)
    return checkpoints.Model(description, network)


def upscale_clip(filter_type, clip, **arguments):
    arguments = RUNNER_ARGUMENTS | arguments
    if filter_type == "tdan":
        return core.vsr.TDAN(clip, **arguments)
    return core.vsr.OVSR(clip, mode=filter_type, **arguments)


def array_to_clip(planes, format=vs.RGBS):
    """From an array of frames × planes × height × width."""

    def fill_frame(n, f):
        frame = f.copy()
        for index, plane in enumerate(planes[n]):
            np.asarray(frame[index])[:] = plane
        return frame

    blank = core.std.BlankClip(None, planes.shape[3], planes.shape[2], format, len(planes))
    return blank.std.ModifyFrame(blank, fill_frame)


def frame_to_planes(frame):
    return [np.array(frame[i]) for i in range(frame.format.num_planes)]


def clip_to_array(clip):
    return np.array([frame_to_planes(frame) for frame in clip.frames()])


def frame_to_bytes(frame):
    return b"".join(frame.readchunks())


def make_noise(frames, height=12, width=16, seed=0):
    return np.random.default_rng(seed).random((frames, 3, height, width), np.float32)


def mark_scene_cuts(clip, cuts):
    parts = [clip[n].std.SetFrameProps(_SceneChangePrev=int(n in cuts)) for n in range(len(clip))]
    return core.std.Splice(parts)


def record_requests(clip, requests):
    def record(n, f):
        requests.append(n)
        return f

    return clip.std.ModifyFrame(clip, record)


def load_sample_clip():
    return core.bs.VideoSource(str(SAMPLE), cachemode=0)


@cache
def load_sample_pixels():
    return convert_to_pixels(load_sample_clip().resize.Bicubic(format=vs.RGB24))


def make_panning_frames(frames, height=96, width=128, speed=(1, 2)):
    """8-bit ground truth that pans back and forth over one real image."""
    image = np.pad(load_sample_pixels()[0], [(200, 200), (200, 500), (0, 0)], "symmetric")
    corners = [
        np.add((200, 250), np.multiply(speed, abs((n + 20) % 40 - 20))) for n in range(frames)
    ]
    return np.stack([image[y : y + height, x : x + width] for y, x in corners])


def compute_psnr(a, b, peak=255):
    return 10 * np.log10(peak**2 / np.mean((np.float64(a) - np.float64(b)) ** 2))


def run_program(program, *arguments, check=True, **options):
    command = [shutil.which(program, path=SCRIPTS_DIRECTORY) or program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, **options)
    assert not (check and process.returncode), process.stderr.decode()
    return process


def run_ffmpeg(*arguments):
    return run_program("ffmpeg", "-v", "error", "-y", *arguments)


def run_ffprobe(path, *flags):
    sections = ["-show_streams", "-show_format", "-show_chapters", *flags]
    return json.loads(run_program("ffprobe", "-v", "error", "-of", "json", *sections, path).stdout)
