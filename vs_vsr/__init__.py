"""Multi-frame video super-resolution for VapourSynth. These are `core.vsr`'s filters, typed."""

from vs_vsr.api import OVSR, TDAN, Model, Stabilize

__all__ = ["OVSR", "TDAN", "Model", "Stabilize"]
