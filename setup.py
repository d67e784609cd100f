"""Builds the plugin stub into VapourSynth's autoload directory. Metadata is in setup.cfg.

Zig is the compiler, so that none need be installed. VS_VSR_TARGET cross-builds for one of TARGETS.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from shutil import copyfile

from setuptools import Command, Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build

TARGETS = {
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    "win_amd64": "x86_64-windows-gnu",
    # BestSource has no wheel for an older macOS, and torch has none for an Intel Mac.
    "macosx_15_0_arm64": "aarch64-macos.15.0",
}
TARGET = os.environ.get("VS_VSR_TARGET")


class BuildStub(Command):
    user_options = ()
    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_lib", "build_lib"))

    def run(self) -> None:
        system = (TARGET or sysconfig.get_platform())[:3]
        name = "vsr" + {"win": ".dll", "mac": ".dylib"}.get(system, ".so")
        root = self.build_lib
        if self.editable_mode:
            root = self.get_finalized_command("install").install_lib
        plugins = Path(root, "vapoursynth", "plugins")
        plugins.mkdir(parents=True, exist_ok=True)
        for other in plugins.glob("vsr.*"):
            other.unlink()
        headers = Path(importlib.util.find_spec("vapoursynth").origin).with_name("include")
        flags = ["-O2", "-s", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{headers}"]
        flags += ["-target", TARGETS[TARGET]] if TARGET else ["-mcpu=baseline"]
        with tempfile.TemporaryDirectory() as directory:  # The linker leaves other files too.
            library_path = Path(directory, name)
            compiler = [sys.executable, "-m", "ziglang", "cc"]
            subprocess.check_call([*compiler, *flags, "vs_vsr/plugin/vsr.c", "-o", library_path])
            copyfile(library_path, plugins / name)


class Build(build):
    sub_commands = (*build.sub_commands, ("build_stub", None))


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", TARGET or super().get_tag()[2]


class Binary(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    packages=[*find_packages(include=["vs_vsr*"]), "vs_vsr.models"],
    distclass=Binary,
    cmdclass={"build": Build, "build_stub": BuildStub, "bdist_wheel": Wheel},
)
