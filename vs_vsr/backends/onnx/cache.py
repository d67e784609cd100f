"""A disk cache of exported graphs, keyed by a hash of everything that determines them."""

import hashlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from vs_vsr import architectures
from vs_vsr.architectures.folding import REACH
from vs_vsr.architectures.optical_flow import get_pyramid_level_count
from vs_vsr.architectures.stages import get_network_stages
from vs_vsr.checkpoints import Model
from vs_vsr.clip_tools.layout import ConversionSpec
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import atomic_write, get_cache_directory

from .export import export_pack, export_stage, export_unpack

EXPORTED_SOURCES = (
    "architectures/*.py",
    "backends/onnx/export.py",
    "backends/conversion.py",
    "backends/resize.py",
    "clip_tools/layout.py",
)
CHECKSUM_BYTES = 32


class GraphRequest(NamedTuple):
    key: object  # Its `repr` identifies the graph.
    export: Callable[[], bytes]  # It must be picklable.


@cache
def _hash_exporter() -> str:
    digest = hashlib.sha256(repr([metadata.version(name) for name in ("torch", "onnx")]).encode())
    package = Path(architectures.__file__).parent.parent
    for path in (path for pattern in EXPORTED_SOURCES for path in sorted(package.glob(pattern))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _get_graph_path(name: str, key: object) -> Path:
    digest = hashlib.sha256(repr((key, _hash_exporter())).encode()).hexdigest()
    return get_cache_directory("onnx") / f"{name}-{digest[:24]}.graph"


def _compute_checksum(graph: bytes) -> bytes:
    return hashlib.sha256(graph).digest()


def _read_graph(path: Path) -> bytes | None:
    """None if the file is missing or corrupt."""
    content = path.read_bytes() if path.is_file() else b""
    checksum, graph = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return graph if checksum == _compute_checksum(graph) else None


def run_exports(exports: list[Callable[[], bytes]]) -> list[bytes]:
    """Call each function in one subprocess; `export` says why."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "graphs")
        process = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.export", output_path],
            input=pickle.dumps(exports),
            capture_output=True,
        )
        if process.returncode:
            reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise VsrError(f"the ONNX export failed ({reason}); use backend='torch'")
        return pickle.loads(output_path.read_bytes())


def load_graphs(requests: dict[str, GraphRequest]) -> dict[str, bytes]:
    """Read each graph from the cache, exporting those that are missing or corrupt."""
    paths = {name: _get_graph_path(name, request.key) for name, request in requests.items()}
    graphs = {name: graph for name, path in paths.items() if (graph := _read_graph(path))}
    if missing := [name for name in requests if name not in graphs]:
        exported = run_exports([requests[name].export for name in missing])
        for name, graph in zip(missing, exported, strict=True):
            graphs[name] = graph
            with atomic_write(paths[name]) as partial_path:
                partial_path.write_bytes(_compute_checksum(graph) + graph)
    return graphs


def get_stage_requests(
    model: Model, backward: bool, shorter_side: int, fp16: bool, native_deform: bool
) -> dict[str, GraphRequest]:
    """Each key holds only what changes that stage's graph, so that filters share graphs."""
    common_key = model.description, model.compute_digest(), fp16
    keys = {
        "motion": (model.description, get_pyramid_level_count(shorter_side)),  # It has no weights.
        "precursor": (common_key, backward),
        "picture": (common_key, shorter_side >= 2 * REACH, native_deform),
    }
    return {
        name: GraphRequest(
            keys.get(name, common_key),
            partial(export_stage, model.network, name, backward, shorter_side, fp16, native_deform),
        )
        for name in get_network_stages(model.network, backward, shorter_side)
    }


def get_conversion_requests(spec: ConversionSpec) -> dict[str, GraphRequest]:
    """These are separate from the stages, so that a new size or format exports no network."""
    source = spec.source
    return {
        "unpack": GraphRequest(source, partial(export_unpack, source)),
        "pack": GraphRequest(spec, partial(export_pack, spec)),
    }
