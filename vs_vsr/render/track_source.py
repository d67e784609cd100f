"""Take the audio, subtitles, chapters and tags from another file than the input."""

from dataclasses import replace
from pathlib import Path

from vs_vsr.decoders import open_input
from vs_vsr.media.timeline import Timeline, format_duration
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressFactory

from .source_analysis import SourceAnalysis

MAX_DURATION_DIFFERENCE = 0.25  # seconds; undoing telecine drops up to four frames at the end


def _get_duration(timeline: Timeline) -> float:
    return float(timeline.get_time(len(timeline)) - timeline.origin)


def attach_track_source(
    analysis: SourceAnalysis, path: Path, progress: ProgressFactory
) -> SourceAnalysis:
    """The input's first frame is aligned with the first frame of the video at `path`."""
    source = open_input(path, progress=progress)
    if not source.is_video:
        raise VsrError(f"--tracks-from needs a video file, not {path}")
    actual, expected = _get_duration(analysis.timeline), _get_duration(source.timeline)
    if abs(actual - expected) > MAX_DURATION_DIFFERENCE:
        raise VsrError(
            f"the input lasts {format_duration(actual)} and {path.name} lasts "
            f"{format_duration(expected)}, so its tracks would be out of sync; keep the duration, "
            "and trim with --start and --end"
        )
    return replace(
        analysis,
        timeline=replace(analysis.timeline, origin=source.timeline.origin),
        track_source=replace(source, audio_nodes=analysis.input.audio_nodes),
    )
