"""Run a render's segments on a Dask cluster."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import replace

from distributed import Client, KilledWorker, LocalCluster, as_completed, get_worker
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError

from vs_vsr.deinterlace import FieldPlan
from vs_vsr.encoders.segments import Segment, render_segments
from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.progress import ProgressCallback

from .execution import Execution
from .job import Job
from .plan import RenderPlan, plan_render
from .source_analysis import analyze_source

LOOPBACK = "127.0.0.1"
_device_lock = threading.Lock()  # A worker has one device, however many threads it has.
_worker_plans: dict[str, RenderPlan] = {}  # by render ID


def _share_field_plan(field_plan: FieldPlan) -> FieldPlan:
    """As a task's result, the field plan is sent to a worker once, not with every segment."""
    return field_plan


def _render_segment(
    job: Job, field_plan: FieldPlan, render_id: str, devices: tuple[str, ...], segment: Segment
) -> Segment:
    if not (directory := segment.path.parent).is_dir():
        raise VsrError(f"a worker cannot access {directory}; mount the storage there at that path")
    with _device_lock:
        if render_id not in _worker_plans:
            _worker_plans.clear()
            execution = Execution((devices[get_worker().name if devices[1:] else 0],))
            analysis = analyze_source(job, field_plan=field_plan)
            _worker_plans[render_id] = plan_render(job, analysis, execution)
        plan = _worker_plans[render_id]
        render_segments(
            plan.video.clip, plan.output.encoder, [segment], lambda _: None, lambda _: None
        )
    return segment


def _start_local_cluster(worker_count: int) -> LocalCluster:
    thread_count = str(max(1, (os.cpu_count() or 1) // worker_count))
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        memory_limit=0,  # The filter bounds its own memory, and Dask would kill it for less.
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        dashboard=False,
        silence_logs=logging.CRITICAL,
        env={"OMP_NUM_THREADS": thread_count, "MKL_NUM_THREADS": thread_count},
    )


def render_on_cluster(
    plan: RenderPlan,
    segments: list[Segment],
    execution: Execution,
    advance: ProgressCallback,
    on_segment: Callable[[Segment], None],
) -> None:
    """Dask reruns a lost worker's segments, which is safe because each is written atomically."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs its own tracebacks.
    scheduler, devices = execution.scheduler, execution.devices
    with ExitStack() as stack:
        try:
            address = scheduler or stack.enter_context(_start_local_cluster(len(devices)))
            client = stack.enter_context(Client(address))
        except (OSError, ValueError) as error:
            raise VsrError(
                f"no scheduler at {scheduler} ({summarize_error(error)}); start one"
            ) from None
        try:
            field_plan = client.submit(_share_field_plan, plan.analysis.field_plan)
            # Workers write only video, so they need no track source, nor its timecode.
            first, last = plan.output.frame_range[0], plan.output.frame_range[-1]
            job = replace(plan.job, tracks_from=None, start=str(first), end=str(last))
            arguments = job, field_plan, os.urandom(8).hex(), devices
            futures = [
                client.submit(_render_segment, *arguments, segment, pure=False, priority=-index)
                for index, segment in enumerate(segments)
            ]
            for future in as_completed(futures):
                on_segment(segment := future.result())
                advance(len(segment.frames))
        except KilledWorker:
            raise VsrError(
                "workers crash repeatedly on one segment; give them more memory, or --tile"
            ) from None
        except (CancelledError, ClosedClientError, CommClosedError):
            raise VsrError(
                "the scheduler was lost; restart it, and run the same command to resume"
            ) from None
