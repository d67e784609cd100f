"""The record of which input and options an output was rendered from. It holds no path."""

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from vs_vsr.checkpoints.registry import is_model_name
from vs_vsr.encoders.record_tag import read_record_text
from vs_vsr.filters.model_selection import compute_model_digest
from vs_vsr.utils.files import append_suffix

from .input_snapshot import InputSnapshot, compute_content_digest
from .job import Job
from .resume.manifest import Identity, list_changed_keys, serialize_options, serialize_value

# Images have no container for a record, so a batch keeps theirs in this subdirectory.
SIDECAR_DIRECTORY = ".vs-vsr"


class RenderRecord(BaseModel):
    fingerprint: str
    content_digest: str | None = None  # It recognises a copy of the input with another mtime.
    options: Identity  # only those that differ from the defaults
    image_names: list[str] = []

    def list_differences(self, snapshot: InputSnapshot, options: Identity) -> list[str]:
        is_same_input = self.fingerprint == snapshot.fingerprint or (
            self.content_digest and self.content_digest == compute_content_digest(snapshot.files)
        )
        keys = {
            *list_changed_keys(self.options, options),
            *list_changed_keys(options, self.options),
        }
        return ([] if is_same_input else ["input"]) + sorted(keys)


def _serialize_all_options(job: Job) -> Identity:
    values = {"start": job.start, "end": job.end, "preset": job.preset, "fields": job.fields}
    values["deinterlace"] = "same" if job.same_rate else "double"
    return serialize_options(job) | {key: serialize_value(value) for key, value in values.items()}


def serialize_record_options(job: Job) -> Identity:
    """Defaults are omitted, so that a new option does not invalidate older records."""
    options, settings = _serialize_all_options(job), job.filter.settings
    defaults = _serialize_all_options(Job(job.input, job.output))
    # A bundled model goes by its name, so that finished outputs stay finished after an upgrade.
    if settings.model and not is_model_name(settings.model):
        options["model"] = compute_model_digest(job.filter.name, settings)
    if job.encoder_options:  # They may hold paths.
        options["encoder_options"] = hashlib.sha256(options["encoder_options"].encode()).hexdigest()
    return {key: options[key] for key in list_changed_keys(options, defaults)}


def create_record(job: Job, snapshot: InputSnapshot, options: Identity) -> RenderRecord:
    # Hashing all of a film would take longer than rendering a short range of it.
    content_digest = None if job.start or job.end else compute_content_digest(snapshot.files)
    return RenderRecord(
        fingerprint=snapshot.fingerprint,
        content_digest=content_digest,
        options=options,
    )


def get_sidecar_path(job: Job) -> Path:
    return job.output.parent / SIDECAR_DIRECTORY / append_suffix(job.output.name, ".json")


def read_record(job: Job) -> RenderRecord | None:
    """The record of the existing output, if there is one."""
    with suppress(OSError, ValidationError):
        if not job.container:
            return RenderRecord.model_validate_json(get_sidecar_path(job).read_bytes())
        if job.output.is_file():
            return RenderRecord.model_validate_json(read_record_text(job.output, job.container))
    return None
