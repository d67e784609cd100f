import inspect
import re

import pytest
import torch
import vapoursynth as vs
from helpers import array_to_clip, clip_to_array, make_noise, make_random_model
from vapoursynth import core

import vs_vsr
from vs_vsr import backends, checkpoints
from vs_vsr.backends.onnx import providers
from vs_vsr.checkpoints import registry
from vs_vsr.cli import options
from vs_vsr.filters import settings
from vs_vsr.filters.graph import prepare_filter
from vs_vsr.filters.model_selection import choose_model


def make_blank_clip(width=16, height=12):
    return core.std.BlankClip(None, width, height, vs.YUV420P8, 3)


def get_error_message(function, *arguments, **keywords):
    with pytest.raises(vs.Error) as caught:
        function(*arguments, **keywords)
    assert "\n" not in str(caught.value) and str(caught.value).startswith("vsr.")
    return str(caught.value)


@pytest.mark.parametrize("name", ["OVSR", "TDAN"])
def test_the_stub_and_python_take_the_same_arguments(name):
    in_c = re.findall(r"(?:^|;)(\w+):", getattr(core.vsr, name).signature)
    assert in_c == list(inspect.signature(getattr(vs_vsr, name)).parameters)


def test_the_settings_and_the_command_cover_every_argument():
    signatures = map(inspect.signature, (vs_vsr.OVSR, vs_vsr.Model))
    arguments = {name for signature in signatures for name in signature.parameters} - {"clip"}
    assert set(settings.Settings.model_fields) == arguments
    assert arguments - set(inspect.signature(options._parse_filter_options).parameters) == {
        "width",
        "height",
        "format",
        *(f"src_{name}" for name in ("left", "top", "width", "height")),
    }


@pytest.mark.parametrize("function", [vs_vsr.OVSR, vs_vsr.TDAN])
def test_the_signatures_show_the_real_defaults(function):
    _, *shown = inspect.signature(function).parameters.values()
    real = settings.Settings().model_dump()
    assert {p.name: p.default for p in shown} == {p.name: real[p.name] for p in shown}


@pytest.mark.parametrize("name", ["OVSR", "TDAN"])
def test_the_size_comes_first_as_in_a_resizer(name):
    for owner in (vs_vsr, core.vsr):
        clip = getattr(owner, name)(make_blank_clip(352, 288), 1920, 1080, sc=None)
        assert (clip.width, clip.height) == (1920, 1080)


def test_a_mode_given_as_the_width_is_named():
    assert "width='local'" in get_error_message(vs_vsr.OVSR, make_blank_clip(), "local")


def test_a_referenced_model_is_loaded_once_unless_its_file_changes(tmp_path):
    checkpoints.save_model(make_random_model("tdan"), path := tmp_path / "model")
    held = prepare_filter("TDAN", model=path)
    assert prepare_filter("TDAN", model=path, scale=2).model is held.model
    checkpoints.save_model(make_random_model("tdan-paper"), path)
    assert prepare_filter("TDAN", model=path).model.description != held.model.description


def test_the_python_functions_are_the_filters(tiny_models, tmp_path):
    clip = array_to_clip(make_noise(3))
    typed = vs_vsr.OVSR(
        clip, mode="local", model=tmp_path / tiny_models["ovsr"], format=clip.format, tile=(8, 8)
    )
    assert (
        clip_to_array(typed)
        == clip_to_array(clip.vsr.OVSR(mode="local", model=tiny_models["ovsr"], tile=8))
    ).all()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"mode": "both"}, "mode='both'"),
        ({"scale": 0}, "scale=0"),
        ({"scale": 2000}, "32000×24000"),
        ({"src_left": 16}, "src_left=16"),
        ({"src_top": -12}, "src_top=-12"),
        ({"src_width": 0}, "src_width=0"),
        ({"src_height": 1e9}, "src_height=1e+09"),
        ({"src_width": 1e-9, "width": 16}, "limit"),
        ({"scale": float("nan")}, "scale=nan"),
        ({"scale": 2, "width": 32}, "scale, or width"),
        ({"width": 40000}, "width=40000"),
        ({"width": 0}, "width=0"),
        ({"height": 25}, "height=25"),
        ({"format": 12345}, "format=12345"),
        ({"length": -1}, "length=-1"),
        ({"warmup": -1}, "warmup=-1"),
        ({"sc_threshold": 2}, "sc_threshold=2"),
        ({"tile": [8, 8, 8]}, "tile=[8, 8, 8]"),
        ({"tile": -4}, "tile=-4"),
        ({"tile_pad": -1}, "tile_pad=-1"),
        ({"backend": "jax"}, "backend='jax'"),
        ({"device": "gpu"}, "device='gpu'"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"device": "cuda:99", "backend": "ort"}, "cuda:99"),
        ({"device": "dml", "backend": "torch"}, "dml"),
        ({"model": "nothing"}, "ovsr-global"),
        ({"model": "tdan"}, "vsr.TDAN"),
        ({"model": "ovsr-local", "mode": "global"}, "mode='local'"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_at_the_call(arguments, named):
    assert named in get_error_message(core.vsr.OVSR, make_blank_clip(), **arguments)


def test_a_file_that_does_not_record_its_mode_requires_the_argument(third_party_directory):
    assert "give mode=" in get_error_message(
        core.vsr.OVSR, make_blank_clip(), model=str(third_party_directory / "ovsr_authors.pth")
    )


def test_a_size_names_a_bundled_model_for_either_mode(monkeypatch):
    files = {
        f"ovsr-large-{mode}": registry.list_bundled_models()[f"ovsr-{mode}"]
        for mode in ("global", "local")
    }
    monkeypatch.setattr(registry, "list_bundled_models", lambda: files)
    assert choose_model("OVSR", settings.Settings(model="large"))[1] == "global"
    assert choose_model("OVSR", settings.Settings(model="large", mode="local"))[1] == "local"


def test_unusable_clips():
    varying = core.std.Splice([make_blank_clip(), make_blank_clip(32)], mismatch=True)
    assert "varies" in get_error_message(core.vsr.TDAN, varying)
    assert "limit" in get_error_message(core.vsr.TDAN, make_blank_clip(7680, 4320))
    said = get_error_message(core.vsr.TDAN, make_blank_clip().std.SetFieldBased(2))
    assert "deinterlace" in said and "SetFieldBased(0)" in said
    with pytest.raises(vs.Error, match="frame 3 is field-based"):
        core.vsr.TDAN(make_blank_clip() + make_blank_clip().std.SetFieldBased(1)).get_frame(3)


def test_8k_output_is_accepted():
    assert (
        core.vsr.OVSR(make_blank_clip(1920, 1080)).width
        == core.vsr.OVSR(make_blank_clip(3840, 2160), scale=2).width
        == 7680
    )


def test_two_onnx_runtimes_are_diagnosed(monkeypatch):
    monkeypatch.setattr(
        providers, "list_installed_packages", lambda: ["onnxruntime", "onnxruntime-gpu"]
    )
    assert "break each other" in get_error_message(core.vsr.TDAN, make_blank_clip(), backend="ort")


def test_auto_takes_torch_on_a_cpu_and_halves_only_states_on_a_base(third_party_directory):
    def get_selected_target(model):
        return backends.select_target(checkpoints.load_model(str(model)), "auto", "cpu", None)

    assert get_selected_target("tdan") == backends.Target("torch", "cpu", torch.float16)
    assert get_selected_target(third_party_directory / "tdan_mmagic.pth") == backends.Target(
        "torch", "cpu", torch.float32
    )


def test_the_log_names_the_selected_target():
    messages = []
    handler = core.add_log_handler(lambda _, message: messages.append(message))
    core.vsr.TDAN(make_blank_clip())
    core.remove_log_handler(handler)
    device = "cuda" if torch.cuda.is_available() else "(cpu|mps)"
    assert any(re.match(f"vsr.TDAN: running on {device}", message) for message in messages)
