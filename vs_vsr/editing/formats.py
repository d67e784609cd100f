"""Open a timeline file by its extension."""

from collections.abc import Callable
from pathlib import Path

from vs_vsr.utils.errors import VsrError

from .edl import EdlDocument
from .model import Document
from .otio import OtioDocument
from .xmeml import XmlDocument

READERS: dict[str, Callable[[Path], Document]] = {
    ".otio": OtioDocument,
    ".edl": EdlDocument,
    ".xml": XmlDocument,
}


def read_document(path: Path) -> Document:
    if not (read := READERS.get(path.suffix.lower())):
        raise VsrError(
            f"{path.name} is not a timeline; export OpenTimelineIO (.otio), a CMX 3600 EDL (.edl) "
            "or Final Cut Pro 7 XML (.xml)"
        )
    try:
        document = read(path)
    except VsrError as error:
        raise VsrError(f"cannot read {path}: {error}") from None
    if not any(event.is_visible for event in document.events):
        raise VsrError(f"{path} has no video clips; export a timeline with a video track")
    return document
