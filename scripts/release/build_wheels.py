"""Build the Linux, Windows and macOS wheels into dist/, all from this one machine."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLATFORMS = [
    "manylinux_2_17_x86_64",
    "manylinux_2_17_aarch64",
    "win_amd64",
    "macosx_15_0_arm64",
]

for platform in sys.argv[1:] or PLATFORMS:
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "dist", "."]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"VS_VSR_TARGET": platform}, check=True)
    print(f"built {platform}")
