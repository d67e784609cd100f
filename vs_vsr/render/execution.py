"""Where segments are rendered: in this process, on local workers, or on a Dask cluster."""

from dataclasses import dataclass
from importlib import util

from vs_vsr.utils.errors import VsrError

from .job import FilterSpec


@dataclass(frozen=True)
class Execution:
    devices: tuple[str, ...] = ("auto",)
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.devices[1:]:
            raise VsrError("give --scheduler or several --device, not both")
        if self.is_distributed and not util.find_spec("distributed"):
            raise VsrError(
                "several devices or machines need Dask; install vs_vsr with the extra cluster"
            )

    @property
    def is_distributed(self) -> bool:
        return bool(self.scheduler or self.devices[1:])

    def localize_filter(self, filter: FilterSpec) -> FilterSpec:
        """With workers, this process runs no network, and need not have their devices."""
        if self.is_distributed:
            return filter.override(device="cpu", backend="torch")
        return filter.override(device=self.devices[0])
