"""Compare a finished output with its source, by means that are independent of the plan.

A few output frames are compared with a plain resize of the frames that FFmpeg decodes from the
source. Only the user's options and the frames' timestamps say what is to be expected.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

import av
import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

from vs_vsr.checkpoints.registry import is_model_name
from vs_vsr.clip_tools.colour import BT601, BT709, UNSPECIFIED, Colour, to_rgb
from vs_vsr.clip_tools.geometry import get_pixel_aspect
from vs_vsr.clip_tools.shaping import Size
from vs_vsr.decoders.packets import to_fraction
from vs_vsr.encoders.stream_check import iter_stream_mismatches, sum_source_packets

from .job import Fit
from .plan import RenderPlan
from .thumbnails import Box, DisplayedFrame, decode_frames_at, display_frame

SAMPLE_COUNT = 3
SAMPLE_OFFSET = 8  # frames into a segment: past a black first frame, but quick to decode
SEARCH_RADIUS = 2  # source frames, since deinterlacing and rate conversion shift the nearest one
THUMBNAIL_SIZE = 16
MIN_POOLING = 8  # source pixels in each direction for one pixel of a thumbnail
EDGE_INSET = 0.05  # of each side, which is not compared since borders are rounded
MAX_ASPECT_ERROR = 0.02
MAX_MEAN_ERROR = 12  # 8-bit levels, in the worst channel
MAX_UNKNOWN_ERROR = 36  # for a model file or a gamut conversion, which may both shift colours
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
MIN_MATRIX_GAIN = 2  # levels by which the other matrix must fit better to count as the true one


def _get_centre_box(frame_aspect: float, image_aspect: float) -> Box:
    """The largest centred box with `image_aspect`, less `EDGE_INSET`."""
    scale = 0.5 - EDGE_INSET
    x, y = scale * min(1, image_aspect / frame_aspect), scale * min(1, frame_aspect / image_aspect)
    return 0.5 + np.array([-x, -y, x, y])


def _get_fit(plan: RenderPlan) -> Fit | None:
    """None if the output is to have the source's aspect ratio."""
    settings, fit = plan.job.filter.settings, plan.job.fit or Fit.PAD
    return fit if settings.width and settings.height and fit != Fit.ANAMORPHIC else None


@dataclass(frozen=True)
class _Comparator:
    """Compares output frames with `references`, the source frames that they may show."""

    references: list[DisplayedFrame]
    fit: Fit | None
    converts_gamut: bool
    max_error: float

    def _make_thumbnail(self, frame: DisplayedFrame, box: Box, size: Size) -> NDArray[Any]:
        thumbnail = frame.make_thumbnail(box, size)
        if self.converts_gamut:  # Only linear luminance is about the same in both gamuts.
            return 255 * ((thumbnail / 255) ** 2.4 @ LUMINANCE_WEIGHTS)[..., None]
        return thumbnail

    def _measure_error(self, output: DisplayedFrame, shift: tuple[int, int] = (0, 0)) -> float:
        """The mean error against the most similar reference, with `shift` in output pixels."""
        reference = self.references[0]
        output_box = reference_box = _get_centre_box(1, 1)
        if self.fit == Fit.PAD:
            output_box = _get_centre_box(output.display_aspect, reference.display_aspect)
        elif self.fit == Fit.CROP:
            reference_box = _get_centre_box(reference.display_aspect, output.display_aspect)
        offset = np.tile(np.divide(shift, output.pixels.shape[1::-1]), 2)
        sides = np.minimum(reference.pixels.shape[:2], output.pixels.shape[:2])
        height, width = (sides // MIN_POOLING).clip(1, THUMBNAIL_SIZE).tolist()
        actual = self._make_thumbnail(output, (output_box + offset).clip(0, 1), (width, height))
        expected = [
            self._make_thumbnail(r, reference_box, (width, height)) for r in self.references
        ]
        return float(np.abs(actual - np.array(expected)).mean((1, 2)).max(1).min())

    def find_mismatch(self, frame: Any, stream: Any) -> str | None:
        output = display_frame(frame, stream)
        actual, expected = output.display_aspect, self.references[0].display_aspect
        rounding = 4 / min(output.pixels.shape[:2])
        if not self.fit and abs(actual / expected - 1) > MAX_ASPECT_ERROR + rounding:
            return f"has the aspect ratio {actual:.3f}, and the source {expected:.3f}"
        error = self._measure_error(output)
        if error > MIN_MATRIX_GAIN and not (self.converts_gamut or frame.format.is_rgb):
            other = display_frame(frame, stream, BT601 if frame.colorspace == BT709 else BT709)
            if self._measure_error(other) < min(error / 2, error - MIN_MATRIX_GAIN):
                return "is tagged with another colour matrix than its pixels have"
        # Borders are rounded to whole chroma samples, which moves the image a little.
        shifts = product((-2, 0, 2), repeat=2) if self.fit else ()
        if error > self.max_error and all(
            self._measure_error(output, (x, y)) > self.max_error for x, y in shifts
        ):
            return f"differs from a plain resize of the source by a mean of {error:.0f} levels"
        return None


def _decode_references(plan: RenderPlan, frame_index: int) -> list[DisplayedFrame]:
    """The source's frames around an output frame, as FFmpeg decodes them."""
    source, time = plan.analysis.input, float(plan.source.timeline.get_time(frame_index))
    with source.open_container() as container, suppress(av.FFmpegError):
        stream = container.streams[source.video_indexes[0]]
        frames = decode_frames_at(container, stream, time + 0.002, SEARCH_RADIUS)
        return [display_frame(frame, stream) for frame in frames]
    return []


def _read_clip_references(plan: RenderPlan, frame_index: int) -> list[DisplayedFrame]:
    """The same from the analysed clip, for inputs that a plain decode does not represent."""
    analysis, time = plan.analysis, float(plan.source.timeline.get_time(frame_index))
    index = int(np.searchsorted(analysis.timeline.to_seconds(), time, "right")) - 1
    clip = analysis.clip[
        max(0, index - 1) : index + 2 + int(analysis.timeline.rate / plan.source.timeline.rate)
    ]
    first_frame = clip.get_frame(0)
    rgb = to_rgb(clip, Colour.from_frame(first_frame)).resize.Point(format=vs.RGB24)
    aspect = float(get_pixel_aspect(first_frame))
    return [
        DisplayedFrame(np.dstack(list(frame)), aspect).rotate(analysis.display_matrix)
        for frame in rgb.frames()
    ]


def _iter_frame_results(
    plan: RenderPlan, path: Path, ranges: list[range], is_plain_video: bool
) -> Iterator[str | None]:
    spec, borders = plan.output, plan.source.borders or (0, 0, 0, 0)
    primaries = [
        frame.props.get("_Primaries", UNSPECIFIED)
        for frame in (plan.analysis.clip.get_frame(0), spec.encoder.template_frame)
    ]
    converts_gamut = primaries[0] not in (UNSPECIFIED, primaries[1])
    model = plan.job.filter.settings.model
    is_unknown_model = model and not is_model_name(model)
    max_error = MAX_UNKNOWN_ERROR if is_unknown_model or converts_gamut else MAX_MEAN_ERROR
    positions = np.linspace(0, len(ranges) - 1, SAMPLE_COUNT).round().astype(int)
    with path.open("rb") as file, av.open(file, "r") as container:
        stream = container.streams.video[0]
        origin = float((stream.start_time or 0) * to_fraction(stream.time_base))
        for frames in (ranges[position] for position in np.unique(positions)):
            index = frames[min(SAMPLE_OFFSET, len(frames) // 2)]
            offset = index - spec.frame_range.start
            if spec.container:
                start, end = spec.timeline.to_seconds()[offset : offset + 2]
                time = origin + (start + end) / 2 - float(spec.timeline.origin)
                decoded = decode_frames_at(container, stream, time, 0)
            else:
                decoded = list(islice(container.decode(stream), offset, offset + 1))
            if not decoded:
                yield f"frame {offset} cannot be decoded"
                continue
            references = _decode_references(plan, index) if is_plain_video else []
            references = [
                r.crop(*borders) for r in references or _read_clip_references(plan, index)
            ]
            comparator = _Comparator(references, _get_fit(plan), converts_gamut, max_error)
            mismatch = comparator.find_mismatch(decoded[0], stream)
            yield mismatch and f"frame {offset} {mismatch}"


def find_source_mismatch(plan: RenderPlan, path: Path, ranges: list[range]) -> str | None:
    """`path` is the output, or the first segment of a sequence. `ranges` are its segments'."""
    source, is_plain_video = plan.analysis.input, False
    if plan.output.source.is_video:
        totals = sum_source_packets(plan.output)
        if plan.output.container and (
            mismatch := next(iter_stream_mismatches(plan.output, totals, path), None)
        ):
            return mismatch
        # A warning tells of damage or of a conversion, and so of frames that differ from FFmpeg's.
        is_converted = source.is_converted or source.warnings or source.video_indexes[1:]
        is_plain_video = totals.is_continuous and not (is_converted or plan.job.tracks_from)
    if source.is_upscaled or plan.job.is_comparison:
        return None  # There is no source frame to resize.
    results = list(_iter_frame_results(plan, path, ranges, is_plain_video))
    # One sample can fall on damage, which no two decodes conceal alike.
    mismatches = [result for result in results if result]
    return mismatches[0] if 2 * len(mismatches) > len(results) else None
