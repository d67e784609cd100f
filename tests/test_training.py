import json
import lzma
import shutil
import subprocess
import time

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import (
    ROOT,
    SAMPLE,
    SCRIPTS_DIRECTORY,
    array_to_clip,
    clip_to_array,
    load_sample_pixels,
    make_panning_frames,
    make_random_model,
    mark_scene_cuts,
    needs_ffmpeg,
    run_ffmpeg,
    run_program,
    upscale_clip,
)
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from vs_vsr import checkpoints
from vs_vsr.architectures.layers import Conv
from vs_vsr.architectures.optical_flow import LucasKanadeFlow
from vs_vsr.backends.cpu import Pool
from vs_vsr.checkpoints.registry import get_bundled_directory, list_bundled_models
from vs_vsr.evaluation import metrics
from vs_vsr.evaluation.protocols import apply_protocol, resize_pixels
from vs_vsr.training import recipe as recipe_module
from vs_vsr.training.data import degradations, image_ops, sampler
from vs_vsr.training.data.clips import CLIP_LENGTH, Clip, ClipGenerator
from vs_vsr.training.data.source_cache import SourceCache
from vs_vsr.training.data.sources import SourceFiles, read_image
from vs_vsr.training.data.validation import validate_sources
from vs_vsr.training.initialization import BLIND_CONTROLS, create_network
from vs_vsr.training.losses import compute_pixel_losses, sharpen_targets
from vs_vsr.training.recipe import DataConfig, Recipe, TrainingConfig, read_recipe
from vs_vsr.training.run import WARMUP_STEPS, lock_run_directory
from vs_vsr.training.trainer import STEERING_RATE, Trainer
from vs_vsr.training.unroll import unroll_network
from vs_vsr.training.vgg import Vgg16
from vs_vsr.training.winograd import use_winograd_convolutions
from vs_vsr.utils.errors import VsrError

OURS = """mode = "global"
ovsr = {precursor_blocks=1, successor_blocks=1, width=4, trunk=8, base=true,guide=true,memory=true}
"""
CONTROLLED = OURS.replace("}", ", controls=true, unbiased=true}")
RECIPE_TEMPLATE = """data = {clips=4, size=16, drawn_share=0.5, video_share=0.4%s}
training = {steps=%d, batch=2, frames=3, patch=12%s}
"""
PAPERS = {
    "ovsr": 'mode = "local"\novsr = {precursor_blocks=1, successor_blocks=1, width=4}\n'
    + RECIPE_TEMPLATE
    % (
        ', degradation="bd"',
        30,
        ', optimizer="adam", loss="charbonnier", auxiliary=0.1, rate=0.02',
    ),
    "tdan": "tdan = {features=4, feature_blocks=1, groups=2, width=4, blocks=1}\n"
    + RECIPE_TEMPLATE
    % (', degradation="bi"', 30, ', optimizer="adam", loss="l1", auxiliary=1, rate=0.02'),
}


@pytest.fixture
def random_vgg(tmp_path, monkeypatch):
    torch.manual_seed(0)
    safetensors.torch.save_file(Vgg16(3).state_dict(), tmp_path / "vgg")
    monkeypatch.setenv("VS_VSR_VGG16", str(tmp_path / "vgg"))


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for n in range(5):
        Image.fromarray(load_sample_pixels()[n * 9]).save(tmp_path / "data" / f"{n}.png")
    (tmp_path / "data" / "clip.mp4").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "ours.toml").write_text(CONTROLLED + RECIPE_TEMPLATE % ("", 40, ""))
    return tmp_path / "data"


def read_log(directory):
    return [json.loads(line) for line in (directory / "log.jsonl").read_text().splitlines()]


def read_weights(directory):
    return torch.load(directory / "state.pt")["weights"]


def test_a_killed_run_resumes_exactly(cli, data, tmp_path):
    command = ["train", tmp_path / "ours.toml", data, "--device", "cpu", "--out"]
    cli(*command, tmp_path / "whole")
    lines = tmp_path / "killed" / "log.jsonl"
    with subprocess.Popen(
        [SCRIPTS_DIRECTORY / "vs-vsr", *command, lines.parent, "--save-seconds", "0"]
    ) as process:
        while process.poll() is None and not (
            lines.exists() and lines.read_text().count("\n") > 11
        ):
            time.sleep(0.005)
        process.kill()
    assert 10 < torch.load(lines.parent / "state.pt")["step"] < 40
    cli(*command, lines.parent)
    torch.testing.assert_close(
        read_weights(lines.parent), read_weights(tmp_path / "whole"), rtol=0, atol=0
    )
    assert read_log(lines.parent)[-1].keys() & {"clean", "compressed", "worn"}


def test_two_processes_share_a_run(data, tmp_path):
    launch = ["--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    train = ["train", tmp_path / "ours.toml", data, "--device", "cpu", "--steps", 10]
    run_program(
        "torchrun",
        *launch,
        "--local-addr",
        "127.0.0.1",
        "-m",
        "vs_vsr.cli",
        *train,
        "--out",
        tmp_path / "run",
    )
    state = torch.load(tmp_path / "run" / "state.pt")
    first, second = (next(iter(states[0].values()))[1] for states in state["walks"])
    assert state["step"] == 10 and len(read_log(tmp_path / "run")) == 1 and not first.equal(second)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda)])
@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_networks_learn(cli, data, tmp_path, name, device):
    (tmp_path / "paper.toml").write_text(PAPERS[name])
    cli(
        "train",
        "paper.toml",
        data,
        "--out",
        "run",
        "--save-seconds",
        0,
        "--device",
        device,
        "--workers",
        0,
    )
    losses = [entry["loss"] for entry in read_log(tmp_path / "run")]
    assert np.mean(losses[-8:]) < 0.8 * np.mean(losses[:8])
    described = checkpoints.load_model("run/model.safetensors").description
    assert described.grid == ("corner" if name == "ovsr" else "centred")


def test_the_temporal_loss_counts_a_wrong_change_and_not_a_constant_error():
    def compute_temporal_loss(levels):
        error = torch.tensor(levels).view(4, 1, 1, 1, 1).expand(4, 2, 3, 8, 8)
        config = TrainingConfig(loss="l1", steadiness=1)
        spatial, total = compute_pixel_losses(config, error, torch.tensor([False, True]))
        return (total - spatial).item()

    assert compute_temporal_loss([0.1] * 4) < 1e-6
    assert compute_temporal_loss([0.1, -0.1, 0.1, -0.1]) == pytest.approx(0.2)


def test_sharpened_targets_have_steeper_edges_and_no_overshoot():
    edge = torch.tensor([0.2] * 5 + [0.3, 0.5, 0.7] + [0.8] * 5).expand(1, 1, 3, 8, 13)
    row = sharpen_targets(edge, 1)[0, 0, 0, 4]
    assert row[5] < 0.3 and row[7] > 0.7 and [row.min(), row.max()] == pytest.approx([0.2, 0.8])


def test_steadiness_changes_the_gradient(cli, data, tmp_path):
    for weight in (0, 5):
        (tmp_path / "r.toml").write_text(OURS + RECIPE_TEMPLATE % ("", 3, f", steadiness={weight}"))
        cli("train", "r.toml", data, "--out", weight, "--device", "cpu")
    reference, steady = (read_weights(tmp_path / name)["second_pass.merge.weight"] for name in "05")
    assert steady.isfinite().all() and not steady.equal(reference)


def test_fine_tuning_takes_its_sizes_and_weights_from_any_model(
    cli, data, tmp_path, third_party_directory
):
    start = third_party_directory / "ovsr_authors.pth"
    (tmp_path / "tune.toml").write_text(
        'mode = "local"\n' + RECIPE_TEMPLATE % ("", 1, ", rate=1e-6")
    )
    cli("train", "tune.toml", data, "--out", "run", "--from", start, "--device", "cpu")
    expected = checkpoints.load_model(str(start)).network.state_dict()
    torch.testing.assert_close(read_weights(tmp_path / "run"), expected, rtol=0, atol=1e-5)
    with pytest.raises(VsrError, match="restore the recipe"):
        cli("train", "ours.toml", data, "--out", "run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OURS, "training"),
        (OURS + RECIPE_TEMPLATE % ("", 1, ", rat=1"), "training.rat"),
        (OURS.replace("width=4", "widht=4") + RECIPE_TEMPLATE % ("", 1, ""), "widht"),
        (OURS.replace('mode = "global"', "") + RECIPE_TEMPLATE % ("", 1, ""), "needs mode"),
        (OURS + "training = {steps=1, frames=1, steadiness=1}", "frames of 2 or more"),
        (OURS + "training = {steps=1, minutes=1}", "one of training.steps and"),
        ("steps: 3", "not TOML"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(VsrError, match=message):
        read_recipe(str(tmp_path / "bad.toml"))


def test_a_recipe_saved_by_notepad_reads_the_same(tmp_path):
    text = (get_bundled_directory() / "tdan.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_recipe(str(tmp_path / "mine.toml")) == read_recipe("tdan")


def test_bundled_recipes_describe_the_bundled_models():
    recipes = {name: read_recipe(name) for name in recipe_module.list_bundled_recipes()}
    for path in list_bundled_models().values():
        assert recipes[path.stem].description == checkpoints.load_model(str(path)).description


def test_downscaling_matches_pillow_and_every_kernel_is_centred():
    ground_truth = make_panning_frames(1)
    ours = image_ops.pack_pixels(
        image_ops.downscale_frames(image_ops.unpack_pixels(ground_truth), "bicubic")
    )
    assert (
        np.abs(
            np.int16(ours) - resize_pixels(ground_truth, 32, 24, Image.Resampling.BICUBIC)
        ).mean()
        < 0.3
    )
    ramp = torch.arange(64.0).expand(1, 3, 64, 64)
    for kernel in image_ops.KERNELS:
        assert image_ops.downscale_frames(ramp, kernel)[0, 0, 8, 8] == pytest.approx(33.5, abs=1e-3)
    assert image_ops.downscale_bd(ramp)[0, 0, 8, 8] == pytest.approx(32, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_flows_stay_correct_through_reversals_and_flips(seed):
    hr = make_panning_frames(6, 192, 192, speed=(3, -6))
    lr = image_ops.pack_pixels(image_ops.downscale_frames(image_ops.unpack_pixels(hr), "bicubic"))
    x = image_ops.unpack_pixels(lr[[0, *range(6), 5]])
    flow = LucasKanadeFlow()(x[:-2], x[1:-1], x[2:], 3)
    assert flow[2, 2:].flatten(1).median(1).values.tolist() == pytest.approx([1.5, -0.75], abs=0.1)
    order = [0] * (CLIP_LENGTH - 6) + [*range(6)]
    lr, hr = (torch.from_numpy(p[order]).permute(0, 3, 1, 2) for p in (lr, hr))
    sample = sampler.crop_sample(
        Clip(lr, flow[order], hr), np.arange(-4, 4) + CLIP_LENGTH, 0, 0, 48
    )
    frames, flows, _ = sampler.flip_and_transpose(sample, True, np.random.default_rng(seed))
    again = LucasKanadeFlow()(frames[:-2] / 255, frames[1:-1] / 255, frames[2:] / 255, 3)
    assert (again - flows[1:-1]).abs().mean() < 0.02


@pytest.mark.parametrize("number", range(4))
def test_a_looping_pan_continues_past_its_last_frame(data, tmp_path, number):
    recipe = read_recipe(str(tmp_path / "ours.toml"))
    recipe = recipe.model_copy(update={"data": DataConfig(size=16, degradation="bi")})
    generator = ClipGenerator(SourceCache(SourceFiles.find_files([data])), recipe, [0])
    clip = generator.generate_clip((number, True))
    times = np.arange(-4, CLIP_LENGTH + 3) + 3 * CLIP_LENGTH
    hr = sampler.crop_sample(clip, times, 0, 0, 16)[2].float()
    # The change between frames depends on their subpixel phase, so it has a range within a clip.
    across_loop, *within_clip = hr.diff(dim=0).abs().mean((1, 2, 3)).tolist()
    assert any(clip.pan_displacement) and len(within_clip) == CLIP_LENGTH - 1
    assert 0.98 * min(within_clip) <= across_loop <= 1.02 * max(within_clip)


@pytest.mark.parametrize(
    ("denoise", "is_blind", "retention"),
    [(0, False, 1), (0.25, False, 0.5), (1, False, 0), (0, True, 0)],
)
def test_grain_stays_in_the_target_unless_denoised(monkeypatch, denoise, is_blind, retention):
    monkeypatch.setattr(degradations, "generate_grain", lambda shape, *_: torch.full(shape, 0.1))
    flat, controls = torch.full((2, 3, 64, 64), 0.5), degradations.Controls(0.5, denoise)
    generators = map(np.random.default_rng, range(12))
    targets = [degradations.degrade_clip(flat, controls, is_blind, rng).hr for rng in generators]
    assert max(x.mean().item() for x in targets) == pytest.approx(0.5 + 0.1 * retention)


@pytest.mark.parametrize("trained_mode", ["global", "local"])
@pytest.mark.parametrize("kind", ["global", "local"])
def test_training_runs_a_shot_as_the_filter_does(tmp_path, kind, trained_mode):
    model, pixels = make_random_model("ovsr"), make_panning_frames(5, 24, 24)
    x = image_ops.unpack_pixels(pixels[[0, *range(5), 4]])
    flow = model.network.guide(x[:-2], x[1:-1], x[2:], 2)
    lr = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    clip = Clip(lr, flow, torch.zeros(5, 3, 96, 96), degradations.Controls(0.7, 0.2))
    batch = sampler.collate_samples(
        [sampler.crop_sample(clip, np.arange(-3, 8).clip(0, 4), 0, 0, 24)], [clip], True
    )
    recipe = Recipe(
        ovsr=model.description.ovsr, mode=trained_mode, bidirectional=True, training={"steps": 1}
    )
    checkpoints.save_model(
        checkpoints.Model(recipe.description, model.network), tmp_path / "model", torch.float32
    )
    zero = torch.zeros(1, model.network.state_channels, 24, 24)
    trained = unroll_network(model.network, recipe, kind == "global", batch, zero, zero).images[
        :, 0
    ]
    arguments = {"model": str(tmp_path / "model"), "sharpen": 0.7, "denoise": 0.2, "fp16": False}
    filtered = clip_to_array(
        upscale_clip(kind, mark_scene_cuts(array_to_clip(x[1:-1].numpy()), []), **arguments)
    )
    assert np.abs(filtered - trained.numpy()).mean() < 1e-4


@pytest.mark.parametrize("shape", [(2, 21, 9, 14), (1, 3, 1, 1), (3, 32, 8, 8)])
def test_the_fast_convolution_has_torchs_gradients(shape):
    torch.manual_seed(0)
    layer, x = Conv(shape[1], 35), torch.randn(shape, requires_grad=True)
    reference = layer(x)
    with use_winograd_convolutions(layer, Pool()):
        fast = layer(x)
    assert "_Convolution" in str(fast.grad_fn.next_functions)
    error, leaves = torch.randn_like(reference), [x, *layer.parameters()]
    results = [(y, *torch.autograd.grad(y, leaves, error)) for y in (fast, reference)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["ovsr", "tdan"])
def test_a_step_reads_nothing_back_so_that_it_can_be_captured(data, monkeypatch, name):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments, keywords=None):
            seen.add(operator.overloadpacket.__name__)
            return operator(*arguments, **keywords or {})

    model, seen, cpu = make_random_model(name), set(), torch.device("cpu")
    plan = {"steps": 1, "batch": 1, "frames": 2, "patch": 8, "steadiness": 1}
    sizes = {name: model.description.sizes, "mode": "global" if name == "ovsr" else None}
    recipe = Recipe(**sizes, training=plan, data={"size": 16})
    chunk = sampler.Sampler(
        SourceCache(SourceFiles.find_files([data])), recipe, cpu, 0, 0
    ).get_chunk(0)
    trainer = Trainer(recipe, model.network, cpu, torch.bfloat16)
    trainer.optimizers.pop()  # torch's Adam is capturable on a GPU only.
    inputs = [*chunk.batch, *[trainer.create_zero_state(chunk.batch)] * 2]
    trainer._optimize(True, *inputs)  # A capture follows eager steps too.
    with Watch():
        trainer._optimize(True, *inputs)
    assert "convolution_backward" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select"}


def test_a_run_of_version_1_resumes_and_adopts_new_options(cli, data, tmp_path):
    stored = lzma.decompress((ROOT / "tests" / "data" / "state-1.pt.xz").read_bytes())
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "state.pt").write_bytes(stored)
    old = torch.load(tmp_path / "run" / "state.pt")
    cli("train", "ours.toml", data, "--out", "run", "--steps", 4, "--rate", 1e-9, "--device", "cpu")
    new = torch.load(tmp_path / "run" / "state.pt")
    assert (old["version"], old["step"], new["version"], new["step"]) == (1, 3, 3, 4)
    kept = {name: new["weights"][name] for name in old["weights"]}
    torch.testing.assert_close(kept, old["weights"], rtol=0, atol=1e-7)
    assert new["moments"]["chroma.bias"]["step"] == 4
    # One gradient of unit length moves a momentum by a twentieth at most.
    before = old["optimizers"][1]["state"][0]["momentum_buffer"]
    moved = new["moments"]["first_pass.entry.weight"]["momentum_buffer"] - 0.95 * before
    assert moved.norm() <= 0.05 and checkpoints.load_model("run").description.ovsr.controls


def test_a_changed_setting_is_obeyed_or_refused(cli, data, tmp_path):
    def train(out, extra, *flags):
        (tmp_path / "r.toml").write_text(OURS + RECIPE_TEMPLATE % ("", 1, extra))
        cli("train", "r.toml", data, "--out", out, "--device", "cpu", *flags)
        return read_weights(tmp_path / out)["second_pass.entry.weight"]

    first = train("a", "")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    reference, decayed = (
        train(out, f", rate=1, decay_share=0.1, weight_decay={decay}", "--steps", 2)
        for out, decay in (("a", 0), ("b", 1))
    )
    torch.testing.assert_close(reference - decayed, first * 2 / WARMUP_STEPS)
    with pytest.raises(VsrError, match="optimizer = muon, not adam"):
        train("a", ', optimizer="adam"')
    with pytest.raises(VsrError, match="--from = None"):
        train("a", "", "--from", "b")


def test_fine_tuning_uses_a_low_rate_and_reports_its_start_and_any_regression(cli, data, tmp_path):
    (tmp_path / "tune.toml").write_text(RECIPE_TEMPLATE % ("", 2, ""))
    command = ["train", "tune.toml", data, "--from", "tdan", "--device", "cpu", "--out"]
    assert "step 0: " in cli(*command, "gentle").err
    start = checkpoints.load_model("tdan").network.state_dict()
    assert read_weights(tmp_path / "gentle").keys() == start.keys()
    for name, tuned in read_weights(tmp_path / "gentle").items():
        rate = STEERING_RATE if name.endswith("steering") else 1
        torch.testing.assert_close(tuned, start[name], rtol=0, atol=5e-5 * rate)
    assert "worse than tdan" in cli(*command, "rough", "--rate", 1).err


def test_a_schedule_can_be_set_by_minutes(cli, data, tmp_path):
    message = cli(
        "train", "ours.toml", data, "--out", "run", "--finish-in", 1e-6, "--device", "cpu"
    )
    assert "At step 1, 100%" in message.err


def test_a_bad_image_is_found_at_the_start(data):
    whole = (data / "0.png").read_bytes()
    (data / "cut.png").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(VsrError, match=r"cannot read .*cut\.png"):
        validate_sources(SourceFiles.find_files([data]))
    Image.new("RGB", (200, 9)).save(data / "cut.png")
    with pytest.raises(VsrError, match=r"cut\.png has a side under"):
        validate_sources(SourceFiles.find_files([data]))


@needs_ffmpeg
def test_interlaced_footage_is_found_at_the_start(data):
    weave = "crop=128:96:100-2*n:0,tinterlace=interleave_top,setfield=prog"
    run_ffmpeg("-i", SAMPLE, "-vf", weave, "-c:v", "ffv1", data / "tape.mkv")
    with pytest.raises(VsrError, match=r"tape\.mkv is interlaced"):
        validate_sources(SourceFiles.find_files([data]))


def test_a_perceptual_run_resumes_exactly_with_or_without_workers(cli, data, tmp_path, random_vgg):
    training = ', loss="l1", perceptual=1, adversarial=1, vgg_stages=2, ema_decay=0.5, rate=0.01'
    recipe = (
        "bidirectional = true\n"
        + CONTROLLED
        + RECIPE_TEMPLATE % (", blind=true, held_share=0.5, half_resolution_share=0.5", 3, training)
    )
    (tmp_path / "restore.toml").write_text(recipe)
    command = ["train", "restore.toml", data, "--device", "cpu", "--out"]
    cli(*command, "whole")
    cli(*command, "resumed", "--minutes", 0, "--workers", 1)
    assert torch.load("resumed/state.pt")["step"] == 1
    cli(*command, "resumed", "--workers", 1)
    whole, resumed = (torch.load(f"{name}/state.pt") for name in ("whole", "resumed"))
    for key in ("weights", "average", "discriminators"):
        torch.testing.assert_close(resumed[key], whole[key], rtol=0, atol=0)
    assert not whole["average"]["chroma.weight"].equal(whole["weights"]["chroma.weight"])
    assert {"perceptual", "discriminator"} <= read_log(tmp_path / "whole")[-1].keys()
    assert not checkpoints.load_model("whole").has_controls


def test_a_blind_model_starts_as_the_faithful_one_at_fixed_controls(tiny_models):
    faithful = checkpoints.load_model(tiny_models["tdan"])
    recipe = Recipe(tdan=faithful.description.tdan, data={"blind": True}, training={"steps": 1})
    blind, frame = create_network(recipe, tiny_models["tdan"]), torch.rand(1, 3, 8, 8)
    expected = faithful.network.extract_features(frame, torch.tensor([BLIND_CONTROLS]))
    torch.testing.assert_close(blind.extract_features(frame, torch.ones(1, 3)), expected)


def test_a_run_of_version_2_keeps_its_sizes_under_a_bundled_recipe(cli, data, tmp_path):
    (tmp_path / "run").mkdir()
    stored = lzma.decompress((ROOT / "tests" / "data" / "state-2.pt.xz").read_bytes())
    (tmp_path / "run" / "state.pt").write_bytes(stored)
    old = torch.load("run/state.pt")
    cli(
        "train",
        "ovsr-large-global",
        data,
        "--out",
        "run",
        "--steps",
        4,
        "--rate",
        1e-9,
        "--device",
        "cpu",
    )
    new = torch.load("run/state.pt")
    assert (old["version"], old["step"], new["step"]) == (2, 3, 4)
    assert new["moments"]["chroma.bias"]["step"] == 4
    assert new["recipe"]["training"]["patch"] == 12 and new["recipe"]["training"]["chroma"] == 0
    torch.testing.assert_close(new["weights"], old["weights"], rtol=0, atol=1e-7)


def test_a_run_keeps_its_recipe_when_the_bundled_one_changes(cli, data, tmp_path, monkeypatch):
    path = tmp_path / "ours.toml"
    monkeypatch.setattr(recipe_module, "list_bundled_recipes", lambda: {"bundled": path})
    command = ["train", "bundled", data, "--out", "run", "--device", "cpu"]
    cli(*command, "--steps", 2, "--set", "training.batch=1", "--minutes", 0)
    path.write_text(path.read_text().replace("width=4", "width=8"))
    assert "At step 2, 100%" in cli(*command).err
    assert torch.load("run/state.pt")["recipe"]["training"]["batch"] == 1


def test_a_run_takes_a_lock_and_never_overwrites_another_model(cli, data, tmp_path):
    command = ["train", "ours.toml", data / "0.png", "--out", "run", "--device", "cpu"]
    with lock_run_directory(tmp_path / "run"), pytest.raises(VsrError, match="another run"):
        cli(*command)
    (tmp_path / "run" / "model.safetensors").write_bytes(b"weights")
    with pytest.raises(VsrError, match=r"no state\.pt to resume"):
        cli(*command)
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == b"weights"


def test_camcorder_and_disc_files_and_16_bit_grey_are_read(tmp_path):
    for name in ("a.mxf", "b.MTS", "c.vob"):
        (tmp_path / name).touch()
    Image.fromarray(np.full((32, 32), 100 * 257, np.uint16)).save(tmp_path / "grey.png")
    files = SourceFiles.find_files([tmp_path])
    assert len(files.videos) == 3 and read_image(files.images[0]).getpixel((0, 0)) == (100,) * 3


@needs_ffmpeg
@pytest.mark.parametrize(
    ("protocol", "chain", "codec"),
    [
        (
            "worn",
            "gblur=sigma=1.2:steps=3,scale=iw/2:ih/2,format=yuv420p,noise=c0s=5:c0f=t",
            "mpeg2video -q:v 4",
        ),
        (
            "damaged",
            "gblur=sigma=1.4:steps=3,scale=iw/2:ih/2,format=yuv420p,unsharp=5:5:0.8,noise=alls=10:allf=t",
            "mpeg4 -q:v 12",
        ),
    ],
)
def test_the_filter_protocols_are_ffmpegs(protocol, chain, codec):
    ground_truth = make_panning_frames(6, 96, 128)
    flags = "-sws_flags bicubic+accurate_rnd+full_chroma_int"
    encode = f"-f rawvideo -pix_fmt rgb24 -s 128x96 -i - {flags} -vf {chain} -c:v {codec}"
    coded = run_program(
        "ffmpeg", *encode.split(), "-bf", 2, "-f", "nut", "-", input=ground_truth.tobytes()
    )
    decode = f"-i - {flags} -f rawvideo -pix_fmt rgb24 -"
    theirs = np.frombuffer(
        run_program("ffmpeg", *decode.split(), input=coded.stdout).stdout, np.uint8
    )
    ours, theirs = (
        metrics.compute_score(
            resize_pixels(lr, 128, 96, Image.Resampling.LANCZOS), ground_truth
        ).psnr
        for lr in (apply_protocol(ground_truth, protocol, 2), theirs.reshape(6, 48, 64, 3))
    )
    assert ours == pytest.approx(theirs, abs=0.03)


def test_scores_of_known_errors():
    ground_truth = np.full((8, 32, 32, 3), 100, np.uint8)
    outputs = ground_truth + np.uint8([10, 0] * 4)[:, None, None, None] + 10
    outputs[:2] = outputs[:, :8] = 0  # Neither the end frames nor the border count.
    step, level = 10 * 219 / 255, 16 + 100 * 219 / 255
    score = metrics.compute_score(outputs, ground_truth)
    assert score.psnr == pytest.approx(np.mean([20 * np.log10(255 / (step * k)) for k in (1, 2)]))
    lights = [1 - (step * k) ** 2 / (level**2 + (level + step * k) ** 2 + 6.5025) for k in (1, 2)]
    assert score.ssim == pytest.approx(
        np.mean(lights), abs=1e-4
    ) and score.flicker == pytest.approx(step)


def test_evaluate_scores_beside_lanczos(cli, random_vgg):
    printed = cli(
        "evaluate",
        SAMPLE,
        "--frames",
        8,
        "--filter",
        "tdan",
        "--degradation",
        "h264",
        "--json",
        "--perceptual",
    )
    mean = json.loads(printed.out)["mean"]
    assert 15 < mean["Lanczos"]["psnr"] < mean["model"]["psnr"] < 40
    assert mean["model"]["chroma"] > 25 and 0 < mean["model"]["perceptual"] < 1


def test_chroma_psnr_of_a_known_error():
    ground_truth = np.full((6, 32, 32, 3), 100, np.uint8)
    score = metrics.compute_score(ground_truth + np.uint8([0, 0, 10]), ground_truth)
    squared_error = np.mean(np.square([112 / 255 * 10, 18.214 / 255 * 10]))
    assert score.chroma == pytest.approx(10 * np.log10(255**2 / squared_error), abs=1e-3)
