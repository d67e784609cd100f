"""Playback from a source with the limits of mpv's `video_in`."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import array_to_clip, frame_to_bytes, make_noise, upscale_clip
from vapoursynth import core

MPV_FRAME_COUNT = (2**31 - 1) // 16
BUFFERED_FRAMES = 4  # mpv's default
LOOKAHEAD = 3


class PlayerSource:
    """It has no frames while the script loads, then only the latest few, and fails at the end."""

    def __init__(self, video):
        self.frames, self.is_loading, self.newest_index = list(video.frames()), True, 0
        blank = video.std.BlankClip(length=MPV_FRAME_COUNT, keep=True)
        self.clip = blank.std.ModifyFrame(blank, self.get_frame)
        self.clip.std.SetVideoCache(mode=0)

    def get_frame(self, n, f):
        assert not self.is_loading, "Frame requested during init"
        assert n > self.newest_index - BUFFERED_FRAMES, f"frame {n} is no longer buffered"
        if n >= len(self.frames):
            raise EOFError("EOF")
        self.newest_index = max(self.newest_index, n)
        return self.frames[n]


@pytest.mark.parametrize("request_count", [1, 4])
@pytest.mark.parametrize("filter_type", ["local", "tdan"])
def test_a_player_gets_the_rendered_frames_up_to_the_lookahead(
    tiny_models, filter_type, request_count
):
    video = array_to_clip(0.5 + 0.1 * make_noise(44, 8, 8).astype(np.float32))
    video = video.resize.Point(format=vs.YUV420P8, matrix=vs.MATRIX_BT709, range_s="full")
    arguments = {"model": tiny_models[filter_type]} | (
        {"length": 20} if filter_type == "local" else {}
    )
    core.num_threads = request_count
    for start in (0, 30):  # After a seek, mpv runs the script again, with frames counted from 0.
        source, count = PlayerSource(video[start:]), len(video) - start - LOOKAHEAD
        output = upscale_clip(filter_type, source.clip, **arguments)
        source.is_loading = False
        played = list(output[:count].frames(prefetch=request_count, backlog=request_count))
        rendered = list(upscale_clip(filter_type, video[start:], **arguments)[:count].frames())
        assert [*map(frame_to_bytes, played)] == [*map(frame_to_bytes, rendered)]
        assert dict(played[-1].props) == dict(rendered[-1].props)
        with pytest.raises(vs.Error, match="EOF"):
            output.get_frame(count + LOOKAHEAD)
