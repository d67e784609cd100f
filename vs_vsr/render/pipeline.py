"""Run a job: analyse its input, plan its output, and render what is missing."""

import logging
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace

import vapoursynth as vs

from vs_vsr.filters.graph import PreparedFilter, prepare_filter
from vs_vsr.utils.errors import summarize_error
from vs_vsr.utils.progress import MessageLogger, ProgressFactory, stage_listener

from .completion import check_unrecorded_output, is_recorded_complete
from .controls import compute_mean_controls, describe_controls, suggest_model
from .execution import Execution
from .input_snapshot import InputSnapshot, analyze_input
from .job import FilterSpec, Job
from .output_paths import check_output_files
from .plan import RenderPlan, plan_output, plan_render
from .progress import ProgressTracker
from .publication import Publisher
from .record import serialize_record_options
from .resume import legacy_v1
from .resume.workspace import Workspace
from .run import RenderRun
from .source import PreparedSource
from .source_analysis import SourceAnalysis
from .stdout import describe_colour_tags, write_to_stdout

# The filters warn only of an unusable GPU, which a render reports itself.
logging.getLogger("vapoursynth").addFilter(
    lambda record: not record.getMessage().startswith(("vsr.OVSR: ", "vsr.TDAN: "))
)


@dataclass
class Renderer:
    log: MessageLogger
    render_progress: ProgressFactory
    analysis_progress: ProgressFactory
    execution: Execution
    overwrite: bool = False
    restart: bool = False
    _prepared: PreparedFilter | None = None  # This reference keeps the model loaded for a batch.
    _analysis: tuple[object, SourceAnalysis, InputSnapshot] | None = None

    def load_filter(self, filter: FilterSpec) -> PreparedFilter:
        arguments = self.execution.localize_filter(filter).get_arguments()
        self._prepared = prepare_filter(filter.name, **arguments)
        return self._prepared

    def analyze(self, job: Job) -> tuple[SourceAnalysis, InputSnapshot]:
        """Consecutive jobs that render ranges of one video share its analysis."""
        key = job.input, job.fields, job.same_rate, job.error_tolerant, job.tracks_from
        if not (self._analysis and self._analysis[0] == key and self._analysis[1].input.is_video):
            self._analysis = None  # Its decoder's memory is released first.
            self._analysis = key, *analyze_input(job, self.analysis_progress)
        return self._analysis[1:]

    def render(self, job: Job) -> None:
        self.load_filter(job.filter)
        if (
            not self.overwrite
            and Workspace(job.output).may_be_published()
            and self.is_complete(job)
        ):
            self.log(f"{job.output} is done already.")
        else:
            self.retry_error_tolerant(job, self._render_job)

    def is_complete(self, job: Job) -> bool:
        """Raises an error if the output exists, but is of another input or other options."""
        if is_recorded_complete(job):
            if Workspace(job.output).may_be_published():  # The run was killed before its cleanup.
                with Workspace(job.output) as workspace:
                    workspace.remove()
            return True
        if not (job.is_in_batch and job.output.is_file()):
            return False
        analysis, _ = self.analyze(job)
        check_unrecorded_output(plan_render(job, analysis, self.execution))
        self.log(
            f"{job.output.name} matches its input, but has no record of the settings that it was "
            "rendered with; --overwrite would render it again."
        )
        return True

    def retry_error_tolerant(self, job: Job, action: Callable[[Job], None]) -> None:
        """BestSource fails on a frame that does not decode identically twice, as damage may not."""
        try:
            action(job)
        except vs.Error as error:
            if job.error_tolerant or job.is_script:
                raise
            self.log(
                f"Warning: a frame failed ({summarize_error(error)}); "
                "retrying with the decoder for damaged inputs."
            )
            action(replace(job, error_tolerant=True))

    def write_clip(
        self,
        job: Job,
        analysis: SourceAnalysis,
        snapshot: InputSnapshot,
        source: PreparedSource,
        frame_range: range,
    ) -> None:
        """Encode `frame_range` of `source` as it is, with the audio of the analysed input."""
        plan = plan_output(job, analysis, source, frame_range, is_upscaled=True)
        check_output_files(plan.output.files, snapshot.files, self.overwrite)
        with Workspace(job.output) as workspace:
            run = RenderRun(
                plan, snapshot, workspace, self.execution, self.log, self.render_progress
            )
            messages = run.prepare_workspace(None if self.restart else workspace.read_manifest())
            self._log_messages(*plan.messages, *messages)
            run.finish(Publisher(plan, snapshot, workspace, None, self.overwrite, self.log))
            workspace.remove()

    def _render_job(self, job: Job) -> None:
        record_options = serialize_record_options(job)
        with Workspace(job.output) as workspace:
            is_publishing = workspace.publishing_marker.exists() and not self.restart
            overwrite = self.overwrite or is_publishing
            if job.container and job.input.exists():  # Fail before an analysis that takes minutes.
                check_output_files([job.output], [job.input], overwrite)
            stored = None if self.restart else workspace.read_manifest()
            if stored and legacy_v1.is_legacy(stored):
                job = legacy_v1.restore_defaults(job, stored)
            analysis, snapshot = self.analyze(job)
            plan, tracker = self._plan_with_tracker(job, analysis, snapshot)
            check_output_files(plan.output.files, snapshot.files, overwrite)
            prepared = self.load_filter(job.filter)
            mode = None if analysis.input.is_upscaled else prepared.mode
            run = RenderRun(
                plan,
                snapshot,
                workspace,
                self.execution,
                self.log,
                self.render_progress,
                tracker,
                mode,
            )
            messages = run.prepare_workspace(stored)
            self._log_messages(*plan.messages, *messages, *self._describe_device(plan, prepared))
            run.finish(Publisher(plan, snapshot, workspace, record_options, overwrite, self.log))
            controls = compute_mean_controls(run.segments)
            workspace.remove()
        self._log_messages(*describe_controls(controls))
        if not analysis.input.is_upscaled:
            self._log_messages(*suggest_model(controls))

    def _plan_with_tracker(
        self, job: Job, analysis: SourceAnalysis, snapshot: InputSnapshot
    ) -> tuple[RenderPlan, ProgressTracker]:
        tracker, context = ProgressTracker(), copy_context()
        context.run(stage_listener.set, tracker.report_stage)
        with snapshot.guard_inputs():
            return context.run(plan_render, job, analysis, self.execution), tracker

    def render_to_stdout(self, job: Job) -> None:
        prepared = self.load_filter(job.filter)
        analysis, snapshot = analyze_input(job, self.analysis_progress)
        plan, tracker = self._plan_with_tracker(job, analysis, snapshot)
        device_messages = self._describe_device(plan, prepared)
        self._log_messages(*plan.messages, describe_colour_tags(plan), *device_messages)
        mode = None if analysis.input.is_upscaled else prepared.mode
        with (
            snapshot.guard_inputs(),
            self.render_progress(len(plan.output.frame_range), 0) as advance,
        ):
            write_to_stdout(plan, mode, tracker, advance)

    def _log_messages(self, *messages: str) -> None:
        for message in messages:
            self.log(message)

    def _describe_device(self, plan: RenderPlan, prepared: PreparedFilter) -> list[str]:
        if plan.analysis.input.is_upscaled:
            return []
        if self.execution.is_distributed:
            location = self.execution.scheduler or ", ".join(self.execution.devices)
            return [f"Running on {location} through Dask."]
        return [f"Running on {prepared.target}.", *filter(None, [prepared.target.problem])]
