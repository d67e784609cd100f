"""The manifest of an unfinished render, and the serializer of its identity.

The identity's keys and the text of its values are a stored format. They are spelled out here, so
that renaming a class or a field cannot change them.
"""

import hashlib
import re
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import vapoursynth as vs
from pydantic import BaseModel

from vs_vsr.clip_tools.borders import Borders
from vs_vsr.filters.estimation import compute_estimator_digest
from vs_vsr.filters.model_selection import compute_model_digest, uses_estimator
from vs_vsr.render.input_snapshot import InputSnapshot, compute_fingerprint
from vs_vsr.render.job import Fit, Job
from vs_vsr.render.plan import RenderPlan

FORMAT_VERSION = 2
# These filter arguments may change when a render resumes. The others are keys of the identity.
RUNTIME_ARGUMENTS = {"device", "backend", "fp16", "compile", "tile", "tile_pad"}
DEPENDENCY_PREFIX = "file "  # and the path of a file that a script reads
FINGERPRINT_KEY = "input content"
ESTIMATOR_KEY = "blur estimator"  # present only if the estimator decides pixels
# These keys come from analysing the input, so an upgrade can change them.
ANALYSIS_KEYS = ("input", "video stream", "fields", "start or end")
# The values that these options had in the releases whose manifests lack them.
ADDED_OPTIONS = {"stabilize": "1", "correct_colour": "True"}
# A comparison's settings are not stored, so it is never resumed.
COMPARISON_IDENTITY = {"filter": "painted"}

Identity = dict[str, str]
Serializable = bool | int | float | Fraction | str | Borders | range | dict[str, str] | None


class Manifest(BaseModel):
    version: int
    identity: Identity
    began_in: int | None = None  # the format version that the render started in


def serialize_value(value: Serializable) -> str:
    match value:
        case Borders(left, top, right, bottom):
            return f"Borders(left={left}, top={top}, right={right}, bottom={bottom})"
        case range():
            return f"range({value.start}, {value.stop})"
        case dict():
            return "{" + ", ".join(f"{key!r}: {value[key]!r}" for key in sorted(value)) + "}"
        case None | bool() | int() | float() | Fraction() | str():
            return str(value)
    raise TypeError(f"{type(value).__name__} has no stored form in a manifest")


def compute_input_digest(
    files: list[Path], clip: vs.VideoNode, positions: Iterable[int] = (0, 1, 2)
) -> str:
    """`positions` selects frames to hash: the first (0), the middle (1) and the last (2)."""
    stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr((stats, len(clip))).encode())
    for position in positions:
        for chunk in clip.get_frame(min(position * len(clip) // 2, len(clip) - 1)).readchunks():
            digest.update(chunk)
    return digest.hexdigest()


def serialize_options(job: Job) -> Identity:
    """The part of the identity that is known without reading the input or the model."""
    options: dict[str, Serializable] = {
        "filter": job.filter.name,
        "crf": job.crf,
        "bits": job.bits,
        "fps": job.fps,
        "crop": job.crop,
        "keep_colour": job.keep_colour,
        "encoder_options": job.encoder_options,
        "fit": job.fit or Fit.PAD,
        **job.filter.settings.model_dump(exclude=RUNTIME_ARGUMENTS),
    }
    if job.context_frames is not None:
        options["handles"] = job.context_frames
    return {key: serialize_value(value) for key, value in options.items()}


def serialize_identity(plan: RenderPlan, snapshot: InputSnapshot) -> Identity:
    """Everything that must be equal for two segments to belong to one output."""
    job, source = plan.job, plan.analysis.input
    if job.is_comparison:
        return COMPARISON_IDENTITY
    # A damaged video's pixels depend on the decoder, and an upscaled frame is expensive.
    positions = () if source.is_video else (0,) if source.is_upscaled else (0, 1, 2)
    dependencies = snapshot.files[len(source.files) :]
    is_estimated = not source.is_upscaled and uses_estimator(job.filter.name, job.filter.settings)
    return serialize_options(job) | {
        **({ESTIMATOR_KEY: compute_estimator_digest()} if is_estimated else {}),
        **{f"{DEPENDENCY_PREFIX}{path}": compute_fingerprint([path]) for path in dependencies},
        FINGERPRINT_KEY: compute_fingerprint(source.files),
        "video stream": ",".join(map(str, source.video_indexes)),
        "input": compute_input_digest(source.files, source.clip, positions),
        "model": compute_model_digest(job.filter.name, job.filter.settings),
        "preset": serialize_value(plan.output.encoder.preset_name),
        "fields": plan.analysis.field_plan.compute_digest(),
        "start or end": serialize_value(plan.output.frame_range),
    }


def fingerprint_dependencies(stored: Identity) -> Identity:
    """The present state of the files that `stored` lists, whether or not this run found them."""
    keys = [key for key in stored if key.startswith(DEPENDENCY_PREFIX)]
    paths = {key: Path(key.removeprefix(DEPENDENCY_PREFIX)) for key in keys}
    return {key: compute_fingerprint([path]) for key, path in paths.items() if path.is_file()}


def _normalize_number(text: str | None) -> str | None:
    """A default of 0 is stored as "0", and an explicit one as "0.0"."""
    return text and re.sub(r"^(-?\d+)\.0$", r"\1", text)


def list_changed_keys(stored: Identity, current: Identity) -> list[str]:
    """Keys that `stored` lacks do not count, since an earlier release did not have them."""
    return [
        key
        for key, value in stored.items()
        if _normalize_number(value) != _normalize_number(current.get(key))
    ]
