"""Make `.venv` in the checkout. This runs under any Python 3.8 or later."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS_DIRECTORY = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
VERSION_CHECK = "import sys, ensurepip; sys.exit(sys.version_info < (3, 12))"


def _read_output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _find_python() -> str:
    names = [f"python3.{minor}" for minor in range(12, 20)] + ["python3", "python"]
    candidates = [sys.executable, *map(shutil.which, names)]
    pyenv = Path(_read_output("pyenv", "root") or Path.home() / ".pyenv")
    candidates += sorted(map(str, pyenv.glob("versions/3.*/bin/python")))
    candidates.append(_read_output("uv", "python", "find", ">=3.12"))
    for python in filter(None, candidates):
        if not subprocess.run([python, "-c", VERSION_CHECK], capture_output=True).returncode:
            return python
    sys.exit(
        "VapourSynth needs Python 3.12 or later, with venv. Get it from python.org, or with "
        "`uv python install 3.13` or `pyenv install 3.13`, then run this again."
    )


def run_program(program: str, *arguments: str) -> None:
    """Run one of the environment's programs in the checkout, and stop if it fails."""
    path = f"{SCRIPTS_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [SCRIPTS_DIRECTORY / program, *arguments], cwd=ROOT, env={**os.environ, "PATH": path}
    )
    if process.returncode:
        sys.exit(process.returncode)


def prepare_environment(extras: str = "") -> None:
    """Install the checkout, unless nothing that an install depends on has changed."""
    if not shutil.which("python", path=SCRIPTS_DIRECTORY):
        subprocess.run([_find_python(), "-m", "venv", ROOT / ".venv"], check=True)
    sources = ["setup.cfg", "setup.py", "vs_vsr/plugin/vsr.c"]
    digest = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in sources)).hexdigest()
    marker_path = ROOT / ".venv" / f"installed-{extras}"
    if not marker_path.exists() or marker_path.read_text() != digest:
        print("Installing into .venv; torch is a large download.", flush=True)
        run_program(
            "python", "-m", "pip", "install", "--quiet", "-e", f".[{extras}]" if extras else "."
        )
        run_program("vapoursynth", "config")
        marker_path.write_text(digest)
