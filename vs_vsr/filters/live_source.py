"""Sources that a player feeds as it plays, such as mpv's `video_in`.

Such a source has no frames while the script loads, and afterwards only the most recent ones.
"""

from collections.abc import Callable
from typing import Any

import vapoursynth as vs

# A player cannot know the length, so mpv states 2**27 - 1 frames. This is 46 days at 25 fps.
MIN_LIVE_FRAME_COUNT = 100_000_000


def is_live(clip: vs.VideoNode) -> bool:
    return len(clip) >= MIN_LIVE_FRAME_COUNT


def defer_graph(
    clip: vs.VideoNode, template: vs.VideoNode, build: Callable[[vs.VideoFrame], vs.VideoNode]
) -> vs.VideoNode:
    """The node that `build` returns for frame 0 of `clip`, built at the first request."""
    built: list[vs.VideoNode] = []

    def build_once(n: int, f: Any) -> vs.VideoNode:
        if not built:
            built.append(build(f))
        return built[0]

    builder = template.std.FrameEval(build_once, clip[0])
    return template.std.FrameEval(lambda n: built[0] if built else builder)
