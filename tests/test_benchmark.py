"""`vs-vsr benchmark`. No test asserts a timing."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from vs_vsr.benchmark import suite
from vs_vsr.benchmark.vspipe import Timing
from vs_vsr.cli import app
from vs_vsr.utils.errors import VsrError


def test_a_case_is_checked_and_timed_through_vspipe_beside_the_baseline(cli):
    flags = "--device", "cpu-as-gpu", "--size", "32x24", "--frames", 3, "--baseline", "--json"
    report = json.loads(cli("benchmark", "--model", "ovsr-local", *flags).out)
    [result] = report["results"]
    assert result["target"].startswith("cpu-as-gpu") and result["frame_count"] == 3
    assert result["max_difference"] <= 1 and result["error"] is None
    assert all(result[name] > 0 for name in ("fps", "baseline_fps", "flops_per_frame"))
    assert result["peak_host_bytes"] > 50e6 and report["fastest"] == {"device": "cpu-as-gpu"}


def test_the_fastest_device_is_one_whose_output_is_right(monkeypatch, capsys):
    """Four mocked devices: slow, correct, corrupt and failing."""
    rates = {"cpu": 0.5, "cuda:0": 100, "cuda:1": 200}

    @contextmanager
    def start_vspipe(case):
        device = case.arguments["device"]

        def measure():
            if device not in rates:
                raise VsrError("out of memory")
            samples = (
                case.render_check_frame(device="cpu", fp16=False) if case.check_output else None
            )
            frame = case.check_output and (samples ^ 8 * (device == "cuda:1")).tobytes()
            return Timing(device, 8, rates[device], 10**9, None, frame)

        yield SimpleNamespace(measure=measure)

    monkeypatch.setattr(suite, "start_vspipe", start_vspipe)
    monkeypatch.setattr("vs_vsr.benchmark.case.CHECK_SIZE", (16, 16))
    devices = [{"device": device} for device in [*rates, "webgpu"]]
    monkeypatch.setattr(
        suite, "list_device_arguments", lambda: [{"backend": "torch"} | d for d in devices]
    )
    assert app(["benchmark"], standalone_mode=False) == 1
    *table, _, fastest = capsys.readouterr().out.splitlines()
    notes = [row.split("|")[-2].strip()[:18] for row in table[2:]]
    assert (
        notes
        == ["", "over 4 s a frame; ", "", "", "the output differs", ""] + ["out of memory"] * 2
    )
    assert fastest == "Fastest: backend='torch', device='cuda:0'"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "33x24"], "even width"),
        (["--size", "0x0"], "960x540"),
        (["--model", "x"], "tdan"),
    ],
)
def test_bad_options_fail_before_any_timing(cli, flags, message):
    with pytest.raises(VsrError, match=message):
        cli("benchmark", "--device", "cpu", *flags)
