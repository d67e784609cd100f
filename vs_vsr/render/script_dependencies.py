"""Find the files that a VapourSynth script reads."""

import glob
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import vapoursynth as vs

from vs_vsr.utils.files import get_cache_directory

LIBRARY_DIRECTORIES = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1])

_active_recordings: list[set[str]] = []


def enable_graph_inspection() -> None:
    """Make the core keep each node's arguments. This has no effect once a core exists."""
    module: Any = vs
    module._try_enable_introspection(0)


@cache
def _install_audit_hook() -> None:
    def record_open(event: str, arguments: tuple[Any, ...]) -> None:
        if _active_recordings and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                _active_recordings[-1].add(os.fsdecode(path))

    sys.addaudithook(record_open)  # A hook cannot be removed.


def _iter_string_arguments(roots: Iterable[Any]) -> Iterator[str]:
    pending, visited = list(roots), set()
    while pending:
        if (node := pending.pop()) in visited or not node.is_inspectable(0):
            continue
        visited.add(node)
        pending += node.dependencies
        for argument in node._inputs.values():
            for value in argument if isinstance(argument, list) else [argument]:
                if isinstance(value, vs.RawNode):
                    pending.append(value)
                elif isinstance(value, str | bytes):
                    yield os.fsdecode(value)


def _iter_plugin_files(directory: Path) -> Iterator[Path]:
    """The paths, or patterns like %04d.png, that the nodes behind the outputs were given."""
    nodes = [
        node
        for output in vs.get_outputs().values()
        for node in (output if isinstance(output, tuple) else [output])
        if isinstance(node, vs.RawNode)
    ]
    for text in set(_iter_string_arguments(nodes)):
        yield directory / text
        pattern, placeholder_count = re.subn(r"%\d*d", "[0-9]*", glob.escape(text))
        if placeholder_count:
            yield from (directory / name for name in glob.glob(pattern, root_dir=directory))  # noqa: PTH207


def _iter_python_files(directory: Path, names: set[str]) -> Iterator[Path]:
    """Those of `names` that lie beside the script, or one level below, and are not a library's."""
    excluded = [*LIBRARY_DIRECTORIES, get_cache_directory("")]
    for name in names:
        with suppress(ValueError):
            path = directory / (source_from_cache(name) if name.endswith(".pyc") else name)
            parts = path.relative_to(directory).parts
            is_own = len(parts) <= 2 and not any(part.startswith((".", "__py")) for part in parts)
            if is_own and not any(map(path.is_relative_to, excluded)):
                yield path


@contextmanager
def record_dependencies(script: Path) -> Iterator[list[Path]]:
    """Run `script` in the block. The yielded list is filled when the block ends."""
    _install_audit_hook()
    dependencies: list[Path] = []
    start_time = time.time()
    _active_recordings.append(opened_names := set[str]())
    try:
        yield dependencies
    finally:
        _active_recordings.pop()
    directory = script.parent
    for path in sorted(
        {*_iter_plugin_files(directory), *_iter_python_files(directory, opened_names)}
    ):
        with suppress(OSError, ValueError):  # Most string arguments are not paths.
            is_written_by_script = start_time <= path.stat().st_mtime <= time.time()
            if path.is_file() and path != script and not is_written_by_script:
                dependencies.append(path)
