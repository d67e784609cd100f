"""Execute a plan: run the preflight, render the missing segments, and publish the output."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from vs_vsr.encoders.preflight import run_preflight
from vs_vsr.encoders.segments import CorruptSegmentError, Segment, render_segments
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import MessageLogger, ProgressFactory

from .execution import Execution
from .input_snapshot import InputChangedError, InputSnapshot
from .plan import RenderPlan
from .progress import ProgressTracker, count_stage_runs
from .publication import Publisher
from .resume import legacy_v1
from .resume.compatibility import reconcile_workspace
from .resume.manifest import Manifest, serialize_identity
from .resume.workspace import Workspace


@dataclass
class RenderRun:
    plan: RenderPlan
    snapshot: InputSnapshot
    workspace: Workspace
    execution: Execution
    log: MessageLogger
    progress: ProgressFactory
    tracker: ProgressTracker = field(default_factory=ProgressTracker)
    mode: str | None = None  # OVSR's, if the tracker receives its stages

    def __post_init__(self) -> None:
        self.segments = self.workspace.list_segments(self.plan.split_frame_range())
        self._header_path = self.segments[0].path

    def prepare_workspace(self, stored: Manifest | None) -> list[str]:
        """Nothing is written if the preflight fails. Returns messages for the user."""
        identity = serialize_identity(self.plan, self.snapshot)
        with TemporaryDirectory(prefix="vs-vsr-") as directory:
            blank_path, messages = run_preflight(self.plan.output, Path(directory))
            if stored:
                messages += reconcile_workspace(
                    self.workspace, stored, identity, self.plan, blank_path
                )
            self.workspace.write_manifest(identity, stored)
            if legacy_v1.is_legacy(stored):
                self._header_path = self.workspace.directory / "header"
                self._header_path.write_bytes(blank_path.read_bytes())
        return messages

    def finish(self, publisher: Publisher) -> None:
        replaced = set[Segment]()
        while True:
            self._render_missing_segments(is_retry=bool(replaced))
            try:
                return publisher.publish(self.segments, self._header_path)
            except CorruptSegmentError as error:
                if error.segment in replaced:
                    raise VsrError(f"{error} again; check the disk") from None
                self.log(f"{error}; rendering it again.")
                replaced.add(error.segment)
                error.segment.invalidate()

    def _render_missing_segments(self, is_retry: bool) -> None:
        plan = self.plan
        pending = [segment for segment in self.segments if not segment.read_index()]
        total, unconfirmed = len(plan.output.frame_range), set(pending)
        completed = total - sum(len(segment.frames) for segment in pending)
        if completed and not is_retry:
            self.log(f"Resuming with {completed} frames done.")

        def confirm_segment(segment: Segment) -> None:
            self.snapshot.check_unchanged()
            unconfirmed.remove(segment)

        try:
            with self.snapshot.guard_inputs(), self.progress(total, completed) as advance:
                if self.execution.is_distributed and pending:
                    from .cluster import render_on_cluster

                    render_on_cluster(plan, pending, self.execution, advance, confirm_segment)
                else:
                    counts = [count_stage_runs(plan, s.frames, self.mode) for s in pending]
                    self.tracker.start(counts, advance)
                    clip, encoder = plan.video.clip, plan.output.encoder
                    render_segments(
                        clip, encoder, pending, self.tracker.report_stage, confirm_segment
                    )
        except InputChangedError:
            for segment in unconfirmed:  # They may hold frames of the new input.
                segment.invalidate()
            raise
        finally:
            self.tracker.stop()
