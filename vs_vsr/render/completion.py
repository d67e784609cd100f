"""Decide whether a job's output already exists, rendered from the same input and options."""

from collections import Counter

from vs_vsr.encoders.verification import find_structure_mismatch
from vs_vsr.utils.errors import VsrError

from .input_snapshot import capture_input
from .job import Job
from .plan import RenderPlan
from .record import read_record, serialize_record_options
from .source_check import find_source_mismatch

REMEDY = "move it away, or pass --overwrite to replace it"


def is_recorded_complete(job: Job) -> bool:
    """Raises an error if the output's record is of another input or other options."""
    if not (record := read_record(job)):
        return False
    images = [job.output.with_name(name) for name in record.image_names]
    if images and not any(path.exists() for path in images):
        return False
    if differences := record.list_differences(capture_input(job), serialize_record_options(job)):
        raise VsrError(
            f"{job.output} exists, but was rendered with another {', '.join(differences)}; {REMEDY}"
        )
    if missing := [path for path in images if not path.exists()]:
        raise VsrError(f"{missing[0]} is missing from a finished sequence; pass --overwrite")
    return True


def check_unrecorded_output(plan: RenderPlan) -> None:
    """Raises an error unless an existing output that has no record passes verification."""
    spec = plan.output
    mismatch = find_structure_mismatch(spec, spec.path, Counter()) if spec.container else None
    if mismatch := mismatch or find_source_mismatch(plan, spec.path, [spec.frame_range]):
        raise VsrError(f"{spec.path} exists, but is not this render: {mismatch}; {REMEDY}")
