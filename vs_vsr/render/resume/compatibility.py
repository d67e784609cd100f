"""Decide whether an unfinished render may continue, and which of its segments are kept."""

from contextlib import suppress
from pathlib import Path

import av

from vs_vsr import checkpoints
from vs_vsr.checkpoints.registry import REPLACED_DIGESTS
from vs_vsr.render.plan import RenderPlan
from vs_vsr.utils.errors import VsrError

from . import legacy_v1
from .manifest import (
    ADDED_OPTIONS,
    ANALYSIS_KEYS,
    ESTIMATOR_KEY,
    FINGERPRINT_KEY,
    Identity,
    Manifest,
    fingerprint_dependencies,
    list_changed_keys,
)
from .workspace import Workspace

MAX_NAMED_KEYS = 6


def _has_replaced_weights(stored: Identity, current: Identity) -> bool:
    """Whether both select the same bundled model, whose weights an upgrade has replaced."""
    digest = stored.get("model", "")
    if digest == current.get("model") or digest not in REPLACED_DIGESTS:
        return False
    return checkpoints.load_model(REPLACED_DIGESTS[digest]).compute_digest() == current.get("model")


def _read_frame_format(path: Path, include_colour: bool) -> tuple[object, ...] | None:
    with suppress(av.FFmpegError, OSError, IndexError, StopIteration), av.open(path) as container:
        frame = next(container.decode(video=0))
        colour = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
        return frame.width, frame.height, frame.format.name, *(colour if include_colour else ())
    return None


def _has_other_frames(
    workspace: Workspace, stored: Manifest, plan: RenderPlan, header_path: Path
) -> bool:
    """Whether an upgrade has changed the size, format or colour space of this job's frames."""
    include_colour = not legacy_v1.is_legacy(stored)  # Format 1's colour tags may be wrong.
    # A DNxHR segment reads as BT.709 whatever it holds. Releases without this key kept BT.601.
    if plan.video.is_matrix_forced and FINGERPRINT_KEY not in stored.identity and include_colour:
        return True
    segments = [s for s in workspace.list_segments(plan.split_frame_range()) if s.read_index()]
    stored_format = _read_frame_format(segments[0].path, include_colour) if segments else None
    return stored_format not in (None, _read_frame_format(header_path, include_colour))


def reconcile_workspace(
    workspace: Workspace, stored: Manifest, current: Identity, plan: RenderPlan, header_path: Path
) -> list[str]:
    """Raise an error if `stored` is of another render. Returns messages for the user."""
    identity = stored.identity
    if stored.version == legacy_v1.VERSION:
        identity = legacy_v1.upgrade_identity(identity, current, plan)
    identity = ADDED_OPTIONS | identity
    stored_estimator = identity.pop(ESTIMATOR_KEY, None)
    changed = list_changed_keys(identity, current | fingerprint_dependencies(identity))
    if is_outdated := _has_replaced_weights(identity, current):
        changed = [key for key in changed if key not in ("model", *ANALYSIS_KEYS)]
    if changed:
        raise VsrError(
            f"the unfinished render in {workspace.directory} had another "
            f"{', '.join(changed[:MAX_NAMED_KEYS])}; repeat its command to resume, or pass "
            "--restart to discard it"
        )
    if is_outdated:
        cause = "The bundled model has new weights"
    elif stored.version == legacy_v1.VERSION:
        return legacy_v1.adopt_segments(workspace, stored, plan, header_path)
    elif _has_other_frames(workspace, stored, plan, header_path):
        cause = "This release gives the frames another size, format or colour space"
    elif stored_estimator != current.get(ESTIMATOR_KEY):
        cause = "The blur estimator has new weights"
    else:
        return []
    segment_count = workspace.count_segment_files()
    workspace.delete_segments()
    return [f"{cause}, so the {segment_count} finished segments are rendered again."]
