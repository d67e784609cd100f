"""OVSR, TDAN and their parts, in plain torch."""

from .detail import SCALE
from .layers import set_precision
from .ovsr import OVSR, OvsrConfig
from .tdan import TDAN, TdanConfig

Network = OVSR | TDAN
ArchitectureConfig = OvsrConfig | TdanConfig


def build_network(sizes: ArchitectureConfig) -> Network:
    return OVSR(sizes) if isinstance(sizes, OvsrConfig) else TDAN(sizes)


__all__ = [
    "OVSR",
    "SCALE",
    "TDAN",
    "ArchitectureConfig",
    "Network",
    "OvsrConfig",
    "TdanConfig",
    "build_network",
    "set_precision",
]
