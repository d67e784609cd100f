"""Write a render to standard output as y4m. It has no segments, so it cannot be resumed."""

import sys
from contextlib import closing

from vs_vsr.encoders.encode import encode_frames
from vs_vsr.encoders.segments import prefetch_frames
from vs_vsr.encoders.video_tags import get_colour_tags
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressCallback

from .plan import RenderPlan
from .progress import ProgressTracker, count_stage_runs


def describe_colour_tags(plan: RenderPlan) -> str:
    tags = get_colour_tags(plan.output.encoder.template_frame, "rawvideo")
    values = tags["colorspace"], tags["color_primaries"], tags["color_trc"]
    parameters = "colorspace={}:color_primaries={}:color_trc={}".format(*values)
    return f"y4m has no colour tags; give ffmpeg -vf setparams={parameters}"


def write_to_stdout(
    plan: RenderPlan, mode: str | None, tracker: ProgressTracker, advance: ProgressCallback
) -> None:
    encoder, frame_range = plan.output.encoder, plan.output.frame_range
    tracker.start([count_stage_runs(plan, r, mode) for r in plan.split_frame_range()], advance)
    clip = plan.video.clip[frame_range.start : frame_range.stop]
    try:
        with closing(prefetch_frames(clip, encoder)) as frames:
            encode_frames(encoder, frames, sys.stdout.buffer, tracker.report_stage)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise VsrError("the program that reads standard output has closed it") from None
    finally:
        tracker.stop()
