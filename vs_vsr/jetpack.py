"""The filters as vs-jetpack scalers, for `Rescale(upscaler=...)` and all else that takes one."""

try:
    from vskernels import Scaler
except ModuleNotFoundError as error:
    error.add_note("vs_vsr.jetpack needs vs-jetpack; install vs_vsr with the extra jetpack")
    raise

from vs_vsr import api

__all__ = ["OVSR", "TDAN"]

# Callers pad by the radius. The networks pad for themselves, so it is that of their last resize.
RADIUS = 2


class OVSR(Scaler):
    """`vs_vsr.OVSR`. Give its keyword arguments here, or to `scale` and `supersample`."""

    scale_function = staticmethod(api.OVSR)
    _static_kernel_radius = RADIUS


class TDAN(Scaler):
    """`vs_vsr.TDAN`. Give its keyword arguments here, or to `scale` and `supersample`."""

    scale_function = staticmethod(api.TDAN)
    _static_kernel_radius = RADIUS
