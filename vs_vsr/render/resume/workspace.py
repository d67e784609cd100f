"""The directory beside the output that holds an unfinished render."""

import shutil
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from vs_vsr.encoders.segments import Segment
from vs_vsr.render.output_paths import get_workspace_directory
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import atomic_write

from .manifest import COMPARISON_IDENTITY, FORMAT_VERSION, Identity, Manifest


class Workspace:
    """As a context manager, it holds the directory's lock from the moment that it exists."""

    def __init__(self, output: Path) -> None:
        self.directory = get_workspace_directory(output)
        # Exists once the first image of a sequence has been written to its final name.
        self.publishing_marker = self.directory / "publishing"
        # Exists from just before the output takes its final name.
        self.published_marker = self.directory / "published"
        self._manifest_path = self.directory / "manifest.json"
        self._lock = FileLock(self.directory / "lock", timeout=0)

    def __enter__(self) -> Self:
        if self.directory.is_dir():
            self._acquire_lock()
            self._delete_files(".*.partial")
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _make_busy_error(self) -> VsrError:
        return VsrError(f"another render is working in {self.directory}; wait or stop it")

    def _acquire_lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise self._make_busy_error() from None

    def _delete_files(self, *patterns: str) -> None:
        for pattern in patterns:
            for path in self.directory.glob(pattern):
                path.unlink()

    def list_segments(self, frame_ranges: list[range]) -> list[Segment]:
        return [Segment(r, self.directory / f"{r.start}-{r.stop}.segment") for r in frame_ranges]

    def count_segment_files(self) -> int:
        return len(list(self.directory.glob("*.segment")))

    def read_manifest(self) -> Manifest | None:
        """The manifest of an earlier run that can be resumed and wrote at least one segment."""
        if not (
            self._lock.is_locked and self._manifest_path.exists() and self.count_segment_files()
        ):
            return None
        try:
            manifest = Manifest.model_validate_json(self._manifest_path.read_bytes())
        except ValidationError:
            raise VsrError(
                f"{self._manifest_path} is corrupt; pass --restart to start over"
            ) from None
        if manifest.version > FORMAT_VERSION:
            raise VsrError(f"{self.directory} is from a newer vs_vsr; upgrade, or pass --restart")
        return None if manifest.identity.items() >= COMPARISON_IDENTITY.items() else manifest

    def may_be_published(self) -> bool:
        """Whether a run may have been killed between writing the output and its own cleanup."""
        is_partly_removed = self.directory.is_dir() and not self._manifest_path.exists()
        return is_partly_removed or self.published_marker.exists()

    def delete_segments(self) -> None:
        self._delete_files("*.segment", "*-*.json")

    def write_manifest(self, identity: Identity, stored: Manifest | None) -> None:
        """Start a render, or with `stored` continue one."""
        if not self._lock.is_locked:
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            try:
                self.directory.mkdir()
            except FileExistsError:  # It was created after `__enter__`.
                raise self._make_busy_error() from None
            self._acquire_lock()
        self.published_marker.unlink(missing_ok=True)
        if not stored:
            self.delete_segments()
            self.publishing_marker.unlink(missing_ok=True)
        began_in = stored and (stored.began_in or stored.version)
        manifest = Manifest(version=FORMAT_VERSION, identity=identity, began_in=began_in)
        with atomic_write(self._manifest_path) as temporary_path:
            temporary_path.write_text(manifest.model_dump_json())

    def remove(self) -> None:
        self._manifest_path.unlink(missing_ok=True)
        self._lock.release()  # Windows cannot delete a file that is open.
        shutil.rmtree(self.directory)
