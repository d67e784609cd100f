from vapoursynth import core

clip = core.bs.VideoSource("city.mp4")
core.vsr.OVSR(clip, mode="global").set_output()
