"""`vs-vsr info`."""

import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from importlib import metadata

import typer
import vapoursynth as vs

PLUGINS = {
    "vsr": "vs_vsr",
    "bs": "vapoursynth-bestsource",
    "bwdif": "vapoursynth-bwdif",
    "vivtc": "vapoursynth-vivtc",
}


def _diagnose_install() -> Iterator[str]:
    from vs_vsr.backends.onnx import providers

    for namespace, package in PLUGINS.items():
        if not hasattr(vs.core, namespace):
            yield f"core.{namespace} is not loaded; reinstall {package} with this Python's pip"
    vspipe = shutil.which("vspipe", path=sysconfig.get_path("scripts"))
    if vspipe and subprocess.run([vspipe, "--version"], capture_output=True).returncode:
        yield "vspipe does not start; run `vapoursynth config` once"
    if providers.list_installed_packages() and (problem := providers.diagnose_install()):
        yield problem


def _describe_devices() -> Iterator[str]:
    from vs_vsr.backends import devices
    from vs_vsr.backends.onnx import adapters, providers, webgpu

    yield f"  {'torch':20}{', '.join([*devices.list_working_gpus(), 'cpu'])}"
    ort_devices = providers.diagnose_install() or ", ".join(providers.list_working_devices())
    yield f"  {'ort':20}{ort_devices}"
    if webgpu.is_installed():
        yield from ("", "WebGPU adapters")
        for index, adapter in enumerate(adapters.list_adapters()):
            remark = "; software, used only when named" * adapter.is_software
            yield f"  {f'webgpu:{index}':20}{adapter.name}{remark}"
        if not adapters.list_adapters():
            yield f"  none; the GPU's {adapters.GRAPHICS_API} driver may be missing"


def info() -> None:
    """List models, devices and back ends, and check the install."""
    from vs_vsr import backends, checkpoints
    from vs_vsr.backends.onnx import providers
    from vs_vsr.checkpoints.registry import DOWNLOAD_URLS, list_bundled_models
    from vs_vsr.utils.files import get_cache_directory

    packages = ["vs_vsr", "vapoursynth", "torch", "av", *providers.list_installed_packages()]
    lines = [", ".join(f"{name} {metadata.version(name)}" for name in packages), "", "Models"]
    problems = list(_diagnose_install())
    for name in list_bundled_models():
        model = checkpoints.load_model(name)
        parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
        target = backends.select_target(model, "auto", "auto", None)
        lines.append(f"  {name:20}{parameter_count:,} parameters; runs on {target}")
        if target.problem and target.problem not in problems:
            problems.append(target.problem)
    lines += [f"  {name:20}downloaded on first use" for name in DOWNLOAD_URLS]
    lines += ["", "Back ends and their devices", *_describe_devices()]
    lines += ["", f"Cache: {get_cache_directory('')}"]
    lines += [f"Problem: {problem}" for problem in problems] or ["No problems found."]
    typer.echo("\n".join(lines))
    raise typer.Exit(bool(problems))
