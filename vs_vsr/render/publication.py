"""Turn a render's finished segments into its verified output files."""

from dataclasses import dataclass, replace
from pathlib import Path

from vs_vsr.decoders.script import iter_frame_durations
from vs_vsr.encoders.muxer import mux_output
from vs_vsr.encoders.segments import Segment
from vs_vsr.encoders.side_data import embed_icc_profile
from vs_vsr.encoders.spec import OutputSpec
from vs_vsr.encoders.verification import find_structure_mismatch
from vs_vsr.media.timeline import Timeline
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import atomic_write
from vs_vsr.utils.progress import MessageLogger

from .input_snapshot import InputSnapshot
from .output_paths import check_output_files
from .plan import RenderPlan
from .record import create_record, get_sidecar_path, read_record
from .resume.manifest import Identity
from .resume.workspace import Workspace
from .source_check import find_source_mismatch


def _resolve_timeline(plan: RenderPlan, segments: list[Segment]) -> Timeline:
    """A script's frames state their own durations, which are known only after rendering."""
    job, source, nominal = plan.job, plan.analysis.input, plan.output.timeline
    if source.is_timed or plan.analysis.field_plan.ratio != 1 or job.fps or job.container == "mxf":
        return nominal
    durations: list[float] = []
    for segment in segments:
        index, frames = segment.read_index(), segment.frames
        if index and index.durations:
            durations += index.durations
        else:
            durations += iter_frame_durations(source.clip[frames.start : frames.stop])
    actual = Timeline.from_durations(durations, nominal.rate, nominal.origin)
    return nominal if actual.is_constant_frame_rate or len(actual) == 1 else actual


@dataclass(frozen=True)
class Publisher:
    plan: RenderPlan
    snapshot: InputSnapshot
    workspace: Workspace
    record_options: Identity | None  # None writes no record.
    overwrite: bool
    log: MessageLogger

    def publish(self, segments: list[Segment], header_path: Path) -> None:
        if self.plan.output.container:
            self._publish_video(segments, header_path)
        else:
            self._publish_images(segments)

    def _reject_output(self, mismatch: str, remedy: str) -> VsrError:
        return VsrError(
            f"{self.plan.output.path.name} failed verification: {mismatch}. "
            f"The rendered segments are kept; {remedy}"
        )

    def _check_against_source(self, spec: OutputSpec, path: Path, ranges: list[range]) -> None:
        if not self.plan.job.check_source:
            return
        if mismatch := find_source_mismatch(replace(self.plan, output=spec), path, ranges):
            remedy = "pass --restart to render them again, or --no-source-check to accept them"
            raise self._reject_output(mismatch, remedy)

    def _publish_video(self, segments: list[Segment], header_path: Path) -> None:
        spec = replace(self.plan.output, timeline=_resolve_timeline(self.plan, segments))
        if spec.timeline != self.plan.output.timeline:
            self.log("The script's frame durations differ, so the output has a variable rate.")
        for _ in segments[0].iter_packets():  # Detect corruption before its headers are used.
            pass
        with (
            atomic_write(spec.path, self.workspace.directory) as path,
            self.snapshot.guard_inputs(),
        ):
            if self.record_options is not None:
                record = create_record(self.plan.job, self.snapshot, self.record_options)
                spec = replace(spec, record=record.model_dump_json(exclude_defaults=True))
            muxed_counts = mux_output(spec, segments, header_path, path)
            if mismatch := find_structure_mismatch(spec, path, muxed_counts):
                raise self._reject_output(
                    mismatch, "check the disk, and run the same command again"
                )
            self._check_against_source(spec, path, [segment.frames for segment in segments])
            # The first check may have been hours ago.
            check_output_files(spec.files, self.snapshot.files, self.overwrite)
            self.workspace.published_marker.touch()

    def _remove_previous_images(self) -> None:
        """Those of a batch's earlier render of this output, which may have been longer."""
        job = self.plan.job
        record = read_record(job)
        get_sidecar_path(job).unlink(missing_ok=True)
        for name in record.image_names if record and self.overwrite else ():
            if (path := job.output.with_name(name)) not in self.snapshot.files:
                path.unlink(missing_ok=True)

    def _publish_images(self, segments: list[Segment]) -> None:
        job, spec, workspace = self.plan.job, self.plan.output, self.workspace
        with self.snapshot.guard_inputs():
            for segment in segments:  # No image is written unless all are intact.
                for _ in segment.iter_packets():
                    pass
            self._check_against_source(spec, segments[0].path, [segments[0].frames])
        overwrite = self.overwrite or workspace.publishing_marker.exists()
        check_output_files(spec.files, self.snapshot.files, overwrite)
        workspace.publishing_marker.touch()
        if job.is_in_batch:
            self._remove_previous_images()
        for frame_index, packet in (pair for s in segments for pair in s.iter_packets()):
            with atomic_write(
                spec.files[frame_index - spec.frame_range.start], workspace.directory
            ) as path:
                path.write_bytes(
                    embed_icc_profile(bytes(packet), self.plan.analysis.input.icc_profile)
                )
        if job.is_in_batch and self.record_options is not None:
            record = create_record(job, self.snapshot, self.record_options)
            record.image_names = [file.name for file in spec.files]
            workspace.published_marker.touch()
            with atomic_write(get_sidecar_path(job)) as path:
                path.write_text(record.model_dump_json(exclude_defaults=True))
