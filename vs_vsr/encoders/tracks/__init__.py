"""Write the input's audio, subtitles, attachments and metadata to the output."""

from .mapping import StreamMapping, get_lead_in, map_streams
from .writer import TrackMuxer

__all__ = ["StreamMapping", "TrackMuxer", "get_lead_in", "map_streams"]
