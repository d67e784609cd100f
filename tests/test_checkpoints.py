import hashlib
import json
import os
import pickle
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import (
    SAMPLE,
    TINY_MODEL_CONFIGS,
    array_to_clip,
    clip_to_array,
    make_random_model,
    upscale_clip,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from vs_vsr import checkpoints
from vs_vsr.architectures import OVSR, OvsrConfig
from vs_vsr.checkpoints import registry
from vs_vsr.utils.errors import VsrError


def get_error_message(path):
    with pytest.raises(VsrError) as caught:
        checkpoints.load_model(str(path))
    assert "\n" not in str(caught.value) and path.name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", TINY_MODEL_CONFIGS)
def test_native_files_round_trip(tiny_models, name):
    made, loaded = make_random_model(name), checkpoints.load_model(tiny_models[name])
    assert loaded.description == made.description
    torch.testing.assert_close(
        loaded.network.state_dict(), made.network.state_dict(), rtol=0, atol=0
    )


def test_a_file_of_version_1_opens_with_the_options_that_it_had(third_party_directory):
    model = checkpoints.load_model(str(third_party_directory / "model-1.safetensors"))
    assert model.description.ovsr == OvsrConfig(1, 1, 4, True, True, True, 8, False, False)
    stored = safetensors.torch.load_file(third_party_directory / "model-1.safetensors")
    torch.testing.assert_close(
        model.network.state_dict(), stored, rtol=0, atol=0, check_dtype=False
    )


def test_a_file_of_version_2_gives_the_output_that_it_gave(third_party_directory):
    stored = np.load(third_party_directory / "model-2.npz")
    model = str(third_party_directory / "model-2.safetensors")
    clip = array_to_clip(stored["input"])
    output = upscale_clip("global", clip, model=model, sharpen=0.5, denoise=0.3, fp16=False)
    np.testing.assert_allclose(clip_to_array(output), stored["output"], atol=1e-4)


def test_a_size_is_a_name_wherever_a_model_is_named(cli, monkeypatch):
    assert (
        checkpoints.load_model("small").compute_digest()
        == checkpoints.load_model("ovsr-global").compute_digest()
    )
    monkeypatch.setattr(registry, "list_bundled_models", dict)
    for command in (
        ["export", "large", "onnx"],
        ["evaluate", SAMPLE, "--model", "large"],
        ["train", "tdan", SAMPLE, "--out", "run", "--from", "large"],
    ):
        with pytest.raises(Exception, match="no weights for 'ovsr-large-global'"):
            cli(*command)


def test_the_catalogue_describes_the_bundled_files():
    for name in registry.list_bundled_models():
        entry, described = registry.ENTRIES[name], checkpoints.load_model(name).description
        assert (entry.architecture, entry.mode) == (described.architecture, described.mode)


def test_the_papers_sizes_have_the_papers_parameter_counts(third_party_directory):
    def count(network):
        return sum(p.numel() for p in network.parameters())

    assert count(OVSR(OvsrConfig())) == 1_897_472 and count(OVSR(OvsrConfig(8, 4, 80))) == 7_061_672
    assert (
        count(checkpoints.load_model(str(third_party_directory / "tdan_authors.pt")).network)
        == 1_970_819
    )
    assert all(
        count(checkpoints.load_model(n).network) <= 1e6
        for n in ("ovsr-global", "ovsr-local", "tdan")
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>Quota exceeded", "web page"),
        (b"hello there", "not a safetensors"),
    ],
)
def test_non_model_files_are_rejected(tmp_path, content, message):
    (tmp_path / "bad.pth").write_bytes(content)
    assert message in get_error_message(tmp_path / "bad.pth")


def test_truncated_missing_and_foreign_files(tmp_path, tiny_models, third_party_directory):
    for whole in (
        Path(tiny_models["ovsr"]),
        third_party_directory / "ovsr_authors.pth",
        third_party_directory / "tdan_authors.pt",
    ):
        (tmp_path / "cut").write_bytes(whole.read_bytes()[:-500])
        assert "cut short" in get_error_message(tmp_path / "cut")
    assert "not a file" in get_error_message(tmp_path / "missing")
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other")
    message = get_error_message(tmp_path / "other")
    assert "neither OVSR nor TDAN" in message and "fetch" not in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("module.successor.merge.bias"), "lacks"),
        (lambda w: w.update({"module.extra": torch.zeros(1)}), "'extra'"),
        (lambda w: w.update({"module.successor.merge.bias": torch.zeros(3)}), "shape [8]"),
        (lambda w: w["module.successor.merge.bias"].fill_(torch.nan), "NaN"),
    ],
)
def test_loading_is_strict(tmp_path, third_party_directory, change, message):
    stored = torch.load(third_party_directory / "ovsr_authors.pth")
    change(stored["model"])
    torch.save(stored, tmp_path / "changed")
    assert message in get_error_message(tmp_path / "changed")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_files_code_is_not_run(tmp_path, third_party_directory, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    stored = torch.load(third_party_directory / "ovsr_authors.pth") | {"trap": Trap()}
    torch.save(stored, tmp_path / "model", _use_new_zipfile_serialization=zipped)
    assert checkpoints.load_model(str(tmp_path / "model")).description.ovsr.width == 8
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("version", "sizes", "message"),
    [
        ("1", {"width": 10**9}, "width must be"),
        ("1", {"precursor_blocks": 10**9}, "precursor_blocks must be"),
        ("1", {"width": 1024, "precursor_blocks": 128}, "lacks"),  # 40 GB, if it were allocated
        ("4", {}, "newer vs_vsr"),
    ],
)
def test_metadata_is_validated(tmp_path, version, sizes, message):
    metadata = {"vs_vsr_format": version, "description": json.dumps({"ovsr": sizes})}
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "huge", metadata)
    assert message in get_error_message(tmp_path / "huge")


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "vast").open("wb") as file:
        file.truncate(registry.MAX_MODEL_BYTES + 1)
    assert "limit" in get_error_message(tmp_path / "vast")


@pytest.fixture(scope="module")
def seeds(tiny_models, third_party_directory, tmp_path_factory):
    legacy = tmp_path_factory.mktemp("fuzz") / "legacy"
    torch.save(
        torch.load(third_party_directory / "ovsr_authors.pth"),
        legacy,
        _use_new_zipfile_serialization=False,
    )
    files = [
        Path(tiny_models["tdan"]),
        third_party_directory / "ovsr_authors.pth",
        legacy,
        third_party_directory / "tdan_authors.pt",
    ]
    return legacy.with_name("mutant"), [file.read_bytes() for file in files]


@settings(max_examples=150)
@given(
    st.integers(0, 3),
    st.lists(st.tuples(st.integers(-2000, 12000), st.binary(max_size=4)), min_size=1, max_size=4),
)
def test_damage_gives_a_model_or_our_own_error(seeds, which, edits):
    path, data = seeds[0], bytearray(seeds[1][which])
    for offset, replacement in edits:
        data[offset : offset + max(1, len(replacement))] = replacement
    path.write_bytes(data)
    try:
        assert isinstance(checkpoints.load_model(str(path)), checkpoints.Model)
    except VsrError as error:
        assert "\n" not in str(error) and path.name in str(error)


@pytest.mark.parametrize("opcode", [pickle.LONG_BINPUT, pickle.BYTEARRAY8])
def test_a_damaged_number_in_a_pickle_allocates_no_memory(tmp_path, opcode):
    (path := tmp_path / "m.pth").write_bytes(
        b"\x80\x02N" + opcode + (1 << 25).to_bytes(8, "little")
    )
    tracemalloc.start()
    with pytest.raises(VsrError, match="damaged"):
        checkpoints.load_model(str(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 24


def test_a_named_model_is_downloaded_checked_and_kept(tmp_path, third_party_directory, monkeypatch):
    data = (third_party_directory / "tdan_mmagic.pth").read_bytes()
    served = tmp_path / f"tdan-{hashlib.sha256(data).hexdigest()[:8]}.pth"
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setitem(
        registry.DOWNLOAD_URLS, "mmagic-bi", f"http://127.0.0.1:{server.server_port}/{served.name}"
    )
    monkeypatch.setenv("VS_VSR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    kept = tmp_path / "cache" / "downloads"

    with pytest.raises(VsrError, match="404"):
        checkpoints.load_model("mmagic-bi")
    served.write_bytes(data[:-1])
    with pytest.raises(VsrError, match="wrong hash"):
        checkpoints.load_model("mmagic-bi")
    assert not list(kept.iterdir())
    served.write_bytes(data)
    (kept / served.name).write_bytes(b"damaged since")
    assert checkpoints.load_model("mmagic-bi").description.tdan.border == "fade"

    server.shutdown()  # It still listens, and now never answers.
    assert checkpoints.load_model("mmagic-bi").description.tdan.groups == 8
    (kept / served.name).unlink()
    monkeypatch.setattr(registry, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(VsrError, match="timed out"):
        checkpoints.load_model("mmagic-bi")
    server.server_close()
