"""Exported graphs, run by ONNX Runtime alone at sizes other than the exporter's example."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY_MODEL_CONFIGS, make_noise, make_random_model, onnxruntime

from vs_vsr.architectures.stages import get_network_stages


@pytest.mark.parametrize("flags", [["--grid-sample"], ["--fp16"]])
def test_exported_stages_chain_at_any_size(cli, tiny_models, flags):
    cli("export", tiny_models["tdan-paper"], "onnx", *flags)
    if "--grid-sample" in flags:  # DirectML has that operator up to this opset only.
        assert [opset.version for opset in onnx.load("onnx/picture.onnx").opset_import] == [19]
    features, reconstruction = (
        onnxruntime.InferenceSession(f"onnx/{name}.onnx") for name in ("features", "picture")
    )
    network = make_random_model("tdan-paper").network
    for size in ((9, 14), (20, 6)):
        frames = make_noise(5, *size)[:, None]
        inputs = {f"frame_{i}": frame for i, frame in enumerate(frames)}
        inputs |= {f"state_{i}": features.run(None, {"frame": f})[0] for i, f in enumerate(frames)}
        x = list(torch.from_numpy(frames))
        expected = network.reconstruct_image(
            x, [network.extract_features(frame) for frame in x], []
        ).numpy()
        tolerance = 2e-3 if "--fp16" in flags else 1e-5
        assert np.abs(reconstruction.run(None, inputs)[0] - expected).mean() < tolerance


@pytest.mark.parametrize("name", TINY_MODEL_CONFIGS)
def test_no_exported_stage_freezes_the_example_size(cli, tiny_models, name):
    mode = ["--mode", "global"] if name.startswith("ovsr") else []
    cli("export", tiny_models[name], "onnx", "--height", 16, *mode)
    generator = np.random.default_rng(0)
    for stage_name, stage in get_network_stages(make_random_model(name).network, True, 16).items():
        graph = Path(f"onnx/{stage_name}.onnx").read_bytes()
        assert b"vs_vsr/" not in graph  # No path of the exporting machine.
        session = onnxruntime.InferenceSession(graph)
        assert tuple(parameter.name for parameter in session.get_inputs()) == stage.inputs
        for size in ({"height": 17, "width": 30}, {"height": 24, "width": 16}):
            inputs = {
                parameter.name: generator.random([size.get(n, n) for n in parameter.shape], "f")
                for parameter in session.get_inputs()
            }
            expected = stage.run(*map(torch.from_numpy, inputs.values())).numpy()
            [actual] = session.run(None, inputs)
            assert actual.shape == expected.shape and np.abs(actual - expected).mean() < 1e-4
