"""Models that can be requested by name, as `models/catalogue.toml` lists them."""

import hashlib
import http.client
import tomllib
import urllib.request
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.files import atomic_write, get_cache_directory

MAX_MODEL_BYTES = 1 << 30
TIMEOUT_SECONDS = 30
RUN_MODEL_FILENAME = "model.safetensors"


@dataclass(frozen=True)
class RegistryEntry:
    architecture: str
    mode: str | None = None
    size: str | None = None
    purpose: str | None = None
    weights: str | None = None
    address: str | None = None
    replaces: list[str] = field(default_factory=list)


def get_bundled_directory() -> Path:
    return Path(str(resources.files("vs_vsr.models")))


_TABLES = tomllib.loads((get_bundled_directory() / "catalogue.toml").read_text("utf-8"))
ENTRIES = {name: RegistryEntry(**table) for name, table in _TABLES.items()}
DOWNLOAD_URLS = {name: entry.address for name, entry in ENTRIES.items() if entry.address}
REPLACED_DIGESTS = {digest: name for name, entry in ENTRIES.items() for digest in entry.replaces}
ALIASES = {alias for entry in ENTRIES.values() if (alias := entry.size or entry.purpose)}


def list_bundled_models() -> dict[str, Path]:
    stems = {name: entry.weights or name for name, entry in ENTRIES.items()}
    paths = {name: get_bundled_directory() / f"{stem}.safetensors" for name, stem in stems.items()}
    return {name: path for name, path in paths.items() if path.is_file()}


def is_model_name(model: str) -> bool:
    """A name outranks a file of the same name."""
    return model in ENTRIES or model in ALIASES


def resolve_model_name(
    model: str | None, architecture: str = "OVSR", mode: str | None = None
) -> str:
    """The entry that an alias, or no model at all, stands for. Anything else is unchanged."""
    alias = "small" if model is None else model
    if alias not in ALIASES:
        return alias
    expected = architecture, (mode or "global") if architecture == "OVSR" else None, alias
    for name, entry in ENTRIES.items():
        if (entry.architecture, entry.mode, entry.size or entry.purpose) == expected:
            return name
    raise VsrError(f"there is no {alias} {architecture} model; leave model out")


def locate_model(model: str) -> Path:
    """The file for a name, a path or a training run's directory, downloaded if necessary."""
    if model in DOWNLOAD_URLS:
        return _download_model(DOWNLOAD_URLS[model])
    if model in ENTRIES and model not in list_bundled_models():
        raise VsrError(
            f"this release has no weights for {model!r}; train them on a GPU with "
            f"`vs-vsr train {model}` and give the run's directory as the model"
        )
    path = list_bundled_models().get(model) or Path(model).expanduser()
    if (path / RUN_MODEL_FILENAME).is_file():
        return path / RUN_MODEL_FILENAME
    if not path.is_file():
        names = ", ".join(["restore", "animation", *list_bundled_models(), *DOWNLOAD_URLS])
        raise VsrError(
            f"model {model!r} is not a file; give a model file, a training run's directory, "
            f"or one of {names}"
        )
    return path


def _is_intact(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest.startswith(Path(name).stem.rpartition("-")[2])


def _download_model(url: str) -> Path:
    path = get_cache_directory("downloads") / url.rpartition("/")[2]
    if path.is_file() and _is_intact(path, path.name):
        return path
    try:
        with atomic_write(path) as temporary_path:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                temporary_path.write_bytes(response.read(MAX_MODEL_BYTES))
            if not _is_intact(temporary_path, path.name):
                raise OSError("the download has the wrong hash")
    except (OSError, http.client.HTTPException) as error:
        raise VsrError(
            f"could not download {url} ({summarize_error(error)}); "
            "try again, or fetch it yourself and pass its path as model"
        ) from error
    return path
