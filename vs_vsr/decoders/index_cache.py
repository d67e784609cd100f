"""Cache the result of a pass over a media file."""

import hashlib
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from vs_vsr.utils.files import atomic_write, get_cache_directory

CACHE_VERSION = 5  # Increment this when the content of an index changes.


@dataclass(frozen=True)
class Index[Metadata]:
    metadata: Metadata
    rows: NDArray[Any]
    is_complete: bool = True  # A read that ended early may succeed next time, so is not cached.


def get_index_directory(path: Path) -> Path:
    # BestSource identifies a file by path and size, so a modified one needs another directory.
    key = repr((path, path.stat().st_size, path.stat().st_mtime_ns))
    return get_cache_directory("index") / hashlib.sha256(key.encode()).hexdigest()[:16]


def load_or_build_index[Metadata](
    path: Path, name: str, metadata_type: type[Metadata], build: Callable[[], Index[Metadata]]
) -> Index[Metadata]:
    cache_file = get_index_directory(path) / f"{name}-{CACHE_VERSION}-{av.__version__}.npz"
    adapter = TypeAdapter(metadata_type)
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(cache_file) as cached:
        return Index(adapter.validate_json(cached["metadata"].item()), cached["rows"])
    index = build()
    if index.is_complete:
        with suppress(OSError), atomic_write(cache_file) as partial, partial.open("wb") as file:
            np.savez(file, metadata=adapter.dump_json(index.metadata), rows=index.rows)
    return index
