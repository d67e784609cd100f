"""The Python side of `vsr.Serve`: a scheduler as a VapourSynth node."""

import itertools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import vapoursynth as vs
from cachetools import LRUCache

from vs_vsr.backends import is_out_of_memory
from vs_vsr.temporal import Scheduler
from vs_vsr.utils.errors import VsrError, summarize_error

from .frames import OutputFrame
from .workers import create_executor

Reply = dict[str, object]


def create_server_node(
    name: str,
    scheduler: Scheduler,
    lock: AbstractContextManager[object],
    source: vs.VideoNode,
    template: vs.VideoNode,
    reports_controls: bool,
) -> vs.VideoNode:
    """Frames with the size, format and props of `template`, and with the props of the controls.

    It is two nodes. The first queues a frame's work and returns a handle to it. The second waits
    for that frame and copies it, while the first goes on to the next.
    """
    # Callbacks come on any of the core's threads, and torch would start a team of threads, a heap
    # and a kernel cache for each. So all work goes to one thread, which ends when the node does.
    worker = create_executor(1, "vsr")
    pending: dict[int, OutputFrame] = {}
    collected_props: LRUCache[int, dict[str, float]] = LRUCache(4096)
    props_lock = threading.Lock()
    handle_ids, format, size = itertools.count(), template.format, (template.width, template.height)

    def call_locked(function: Callable[..., Any], *arguments: object) -> Any:
        with lock:
            return function(*arguments)

    def handle_request(
        n: int,
        first: int | None = None,
        frames: vs.VideoFrame | list[vs.VideoFrame] | None = None,
        failed: bool = False,
    ) -> Reply:
        if failed:
            call_locked(scheduler.end, n)
            return {}
        if first is None:
            scheduler.begin(n)
        frame_list = [frames] if isinstance(frames, vs.VideoFrame) else frames or []
        result = None
        try:
            delivered = dict(enumerate(frame_list, first or 0))
            result = worker.submit(call_locked, scheduler.poll, n, delivered).result()
        except VsrError as error:
            return {"error": f"vsr.{name}: {error}"}
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return {
                "error": f"vsr.{name}: out of memory at frame {n}; pass tile=512 or less, "
                f"fp16=True, or another device ({summarize_error(error)})"
            }
        finally:
            if not isinstance(result, range):
                call_locked(scheduler.end, n)
        if isinstance(result, range):
            return {"first": result[0], "last": result[-1]}
        frame_handle = vs.core.create_video_frame(vs.GRAY8, 1, 1)
        frame_handle.props["id"] = handle_id = next(handle_ids)
        pending[handle_id] = result
        return {"frame": frame_handle}

    def copy_to_frame(n: int, f: Any) -> vs.VideoFrame:
        future, props = pending.pop(f.props["id"])
        with props_lock:
            collected_props[n] = props
        planes, frame = future.get_planes(), vs.core.create_video_frame(format, *size)
        for destination, plane in zip(frame, planes, strict=True):
            np.copyto(np.asarray(destination), plane)
        return frame

    def add_control_props(n: int, f: Any) -> vs.VideoFrame:
        frame = f.copy()
        with props_lock:
            frame.props.update(collected_props[n])
        return frame

    frame_handles = vs.core.vsr.Serve(handle_request, source, source.std.BlankClip(1, 1, vs.GRAY8))
    collected = template.std.ModifyFrame(frame_handles, copy_to_frame)
    # It replaces all props, so those of the controls are added afterwards.
    output = collected.std.CopyFrameProps(template)
    # A handle is valid once, and the scheduler keeps the frames.
    for node in (
        (frame_handles, collected, output) if reports_controls else (frame_handles, collected)
    ):
        node.std.SetVideoCache(mode=0)
    return output.std.ModifyFrame(output, add_control_props) if reports_controls else output
