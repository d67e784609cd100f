"""Rotate, crop and retime the analysed source, to give the clip that the network receives."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import batched

import vapoursynth as vs

from vs_vsr.clip_tools.alpha import extract_alpha
from vs_vsr.clip_tools.borders import Borders, crop_borders, find_borders
from vs_vsr.clip_tools.geometry import get_pixel_aspect
from vs_vsr.clip_tools.shaping import apply_rotation, set_pixel_aspect, swaps_dimensions
from vs_vsr.decoders.input import DisplayMatrix
from vs_vsr.media.timeline import Timeline

from .job import Job
from .source_analysis import SourceAnalysis


@dataclass(frozen=True)
class PreparedSource:
    clip: vs.VideoNode  # Each frame occurs once, even if the output repeats it.
    alpha: vs.VideoNode | None
    pixel_aspect: Fraction
    display_matrix: DisplayMatrix | None  # None if the pixels were rotated
    borders: Borders | None  # that were cropped
    timeline: Timeline  # of the output
    frame_map: list[int] | range  # the index into `clip` of each output frame
    window: range | None = None  # If set, the network gets only these frames of `clip`.

    def get_window(self) -> range:
        return self.window or range(len(self.clip))


def select_frames(clip: vs.VideoNode, indexes: list[int] | range) -> vs.VideoNode:
    if list(indexes) == list(range(len(clip))):
        return clip
    # SelectEvery takes quadratic time in the number of offsets, and rejects a cycle of 1.
    select = partial((clip + clip).std.SelectEvery, 2 * len(clip), modify_duration=False)
    return vs.core.std.Splice([select(list(batch)) for batch in batched(indexes, 1000)])


def pad_to_length(clip: vs.VideoNode, frames: range, length: int) -> vs.VideoNode:
    """Add blank frames, so that those of `clip` get the indexes `frames`."""
    before, after = (
        [clip.std.BlankClip(length=count)] if count else []
        for count in (frames.start, length - frames.stop)
    )
    return vs.core.std.Splice([*before, clip, *after])


def prepare_source(job: Job, analysis: SourceAnalysis, rotate: bool) -> PreparedSource:
    """`rotate` applies the display matrix to the pixels."""
    first_frame, display_matrix = analysis.clip.get_frame(0), analysis.display_matrix
    pixel_aspect = get_pixel_aspect(first_frame)
    # No filter transforms the `_Alpha` prop, so alpha goes through each step as a second clip.
    layers = [analysis.clip.std.RemoveFrameProps("_Alpha")]
    if "_Alpha" in first_frame.props:
        layers.append(extract_alpha(analysis.clip))
    if rotate:
        layers = [apply_rotation(layer, display_matrix) for layer in layers]
        pixel_aspect = 1 / pixel_aspect if swaps_dimensions(display_matrix) else pixel_aspect
        display_matrix = None
    borders = find_borders(layers[0], analysis.progress) if job.crop == "auto" else job.crop
    if borders:
        layers = [crop_borders(layer, borders) for layer in layers]

    timeline = analysis.timeline
    frame_map: list[int] | range = range(len(analysis.clip))
    if job.fps and not (timeline.is_constant_frame_rate and timeline.rate == job.fps):
        timeline, source_indexes = timeline.resample(job.fps)
        new_indexes = {old: new for new, old in enumerate(dict.fromkeys(source_indexes))}
        layers = [select_frames(layer, list(new_indexes)) for layer in layers]
        frame_map = [new_indexes[index] for index in source_indexes]
    clip, alpha = set_pixel_aspect(layers[0], pixel_aspect), layers[1] if layers[1:] else None
    return PreparedSource(clip, alpha, pixel_aspect, display_matrix, borders, timeline, frame_map)
