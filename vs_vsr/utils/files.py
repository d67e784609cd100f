"""Atomic file writes, and the cache directory."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

MAX_NAME_BYTES = 255


def append_suffix(name: str, suffix: str) -> str:
    """If the result would be too long for a file name, the end of `name` becomes a hash."""
    if len(os.fsencode(name + suffix)) <= MAX_NAME_BYTES:
        return name + suffix
    suffix = f"-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}{suffix}"
    while len(os.fsencode(name + suffix)) > MAX_NAME_BYTES:
        name = name[:-1]
    return name + suffix


@contextmanager
def atomic_write(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (temporary_directory or path.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_cache_directory(name: str) -> Path:
    return Path(os.environ.get("VS_VSR_CACHE") or platformdirs.user_cache_dir("vs_vsr"), name)
